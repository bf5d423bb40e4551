"""Words a runtime's departure from its own graph."""

from tensorfuzz import Arrays, Diagnosis
from tensorfuzz.comparing.blame.machine import machine
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.metrics.gaps import percent

_SATURATION = (
    "On a CPU with AVX2 and no VNNI, products of 8-bit numbers saturate. Quantise with "
    "reduce_range=True or with unsigned weights, or check on the CPU that you will deploy on."
)
_OPTIMISER = "Lower the runtime's optimisation level, or try another version of it."
_KERNEL = "Try another version of the runtime, or keep the sensitive layers in float32."


def departure(comparison: Comparison, row: Arrays) -> Diagnosis:
    twin = comparison.twin
    assert twin is not None
    metric, model, written = comparison.metric, comparison.bench.model, twin.as_written(row)
    facts, error = machine(), metric.error_or_mismatch(model.predict(row), written)[0]
    cause = f"The runtime's result is {percent(error)} off what the model's own graph specifies"
    advice = _OPTIMISER if twin.is_exact else _KERNEL
    if (plain := model.unoptimised(row)) is not None:
        cause += (
            f", and {percent(metric.error_or_mismatch(plain, written)[0])} with its optimiser off"
        )
        advice = _OPTIMISER
    features = facts["features"]
    if twin.quantisers and "avx2" in features and not any("vnni" in each for each in features):
        advice = _SATURATION
    return Diagnosis(kind="runtime", cause=f"{cause}. The CPU is {facts['cpu']}.", advice=advice)
