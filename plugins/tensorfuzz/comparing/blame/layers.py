"""Lines up the two models' layers, and gives the error in each."""

import numpy as np

from tensorfuzz import Arrays, LayerError
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.twin.intervention import EVERY_STEP, Intervention
from tensorfuzz.comparing.twin.matching import Permuted, TensorMatcher
from tensorfuzz.comparing.twin.source import source_values
from tensorfuzz.comparing.twin.twin import Twin
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.gaps import relative_error


def layer_errors(comparison: Comparison, row: Arrays, seed: Arrays) -> tuple[LayerError, ...]:
    """Layers are paired on the seed, where they are most alike. A huge row gets none."""
    context, bench = comparison.context, comparison.bench
    try:
        errors: tuple[LayerError, ...] = ()
        if context.model.layers and context.reference and context.reference.layers:
            usual = bench.model.layers(seed), bench.reference.layers(seed)
            if _outgrows_memory(usual[0], row, seed):
                return ()
            found = bench.model.layers(row), bench.reference.layers(row)
            errors = _errors(comparison, usual[0], usual, found)
        # One has no layers, or they are too far apart to pair.
        if len(errors) < 2 and (twin := comparison.twin):
            usual = _walked(twin, seed, True), source_values(bench, seed)
            if _outgrows_memory(usual[0], row, seed):
                return errors
            found = _walked(twin, row, True), source_values(bench, row)
            errors = max(
                errors, _errors(comparison, _walked(twin, seed, False), usual, found), key=len
            )
    except Exception as error:  # The finding stands without them.
        context.note(
            f"The two models' layers cannot be compared: {type(error).__name__}: {error!s:.300}"
        )
        return ()
    return errors


def _outgrows_memory(layers: Arrays, row: Arrays, seed: Arrays) -> bool:
    """`layers` are the seed's. Both models' are held at once, and grow with a row's size."""

    def size(columns: Arrays) -> int:
        texts = (len(str(c.flat[0])) for c in columns.values() if c.dtype.kind == "T" and c.size)
        return max(1, sum(texts) + sum(column.size for column in columns.values()))

    growth = size(row) / size(seed)
    held = sum(each.nbytes for each in layers.values())
    return (growth - 1) * held > thresholds.MOST_LAYER_BYTES


def _walked(twin: Twin, row: Arrays, as_written: bool) -> Arrays:
    steps = EVERY_STEP if as_written else ()
    record = Intervention(rounded=steps, limited=steps, keeps_values=True)
    twin.walk(row, record, "stored" if as_written else "recovered")
    return {name: value for name, value in record.values.items() if record.steps[name].reads}


def _errors(
    comparison: Comparison,
    likest: Arrays,
    seed: tuple[Arrays, Arrays],
    found: tuple[Arrays, Arrays],
) -> tuple[LayerError, ...]:
    """`likest` holds the model's layers on the seed, in the form that is most like the source's."""

    def error(pair: tuple[Arrays, Arrays], name: str, partner: Permuted) -> float | None:
        if (ours := pair[0].get(name)) is None or not partner.fits(pair[1], ours):
            return None
        is_folded = comparison.twin and comparison.twin.bounds
        if is_folded and name == partner.name and pair[1][name].min() == 0:
            ours = np.maximum(ours, 0)  # A folded ReLU leaves its name to the tensor before it.
        return relative_error(ours, partner.of(pair[1], ours.shape))

    matcher, scored = TensorMatcher(seed[1]), []
    for name in (n for n, each in likest.items() if each.dtype.kind == "f" and each.size):
        for partner in matcher.nearest(likest[name], thresholds.MOST_OPTIONS):
            gap, is_namesake = error((likest, seed[1]), name, partner) or 0, partner.name == name
            if seed[1][partner.name].any() and gap < thresholds.LOOSEST_MATCH:
                scored.append((gap / 2 if is_namesake else gap, not is_namesake, name, partner))
        if name in seed[1] and seed[1][name].size == likest[name].size:
            # However far off, but only where values suggest no other.
            scored.append((np.inf, False, name, Permuted.as_it_is(name, seed[1][name])))
    pairs, taken = dict[str, Permuted](), set[str]()
    for _, _, name, partner in sorted(scored):
        if name not in pairs and partner.name not in taken:
            pairs[name] = partner
            taken.add(partner.name)
    return tuple(
        LayerError(
            layer=name,
            reference_layer=pairs[name].name,
            error=now,
            seed_error=error(seed, name, pairs[name]) or 0.0,
        )
        for name in seed[0]
        if name in pairs and (now := error(found, name, pairs[name])) is not None
    )
