"""Says whether an export of the zoo is sound, from the plain libraries alone."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays
from zoo_networks import MOST_TOKENS, Architecture, sentences, tokens
from zoo_tools import SEED_COUNT, Tool, of_onnx, plain_outputs

LEAST_DEFECT = 0.01
# For a tool that rounds, and one that does not: sound up to the first, and broken from the second.
LIMITS = {True: (0.2, 0.6), False: (1e-4, 0.01)}
# Kernels that saturate take a result so many times as far off as exact ones do.
_SATURATED, _HARMFUL_SATURATION = 2, 0.15


def _batches(architecture: Architecture) -> Iterator[Arrays]:
    """Yield the seeds, and then rows of other sizes, since a tracer may have fixed one."""
    yield (seeds := architecture.rows(SEED_COUNT, 0))
    if not architecture.shape:
        yield from (tokens(sentences(2, 5, most)) for most in (1, MOST_TOKENS - 2))
    elif 1 in architecture.free_axes:
        yield {name: rows[:2, : rows.shape[1] // 2] for name, rows in seeds.items()}


def unpadded(output: Array, rows: Arrays) -> Array:
    mask = rows.get("attention_mask")
    if mask is not None and output.shape[:2] == mask.shape:
        output = output * mask.reshape(*mask.shape, *[1] * (output.ndim - 2))
    return np.ascontiguousarray(output).reshape(len(output), -1)


def worst_error(export: Any, source: Any, architecture: Architecture, is_exact: bool) -> float:
    """Return the worst row's distance from the source's result, over the size of that.

    Only an export that rounds nothing is tried at other sizes, for which none is calibrated.
    """
    errors = []
    for number, rows in enumerate(_batches(architecture)):
        if number and (not is_exact or _has_one_size(export)):
            break
        theirs = plain_outputs(source, architecture, rows)
        try:
            ours = plain_outputs(export, architecture, rows)
        except Exception:
            if not number:  # The tool's result is unusable, which its user sees unaided.
                raise
            return np.inf
        errors.append(error_of(ours, theirs, rows))
    return max(errors)


def _has_one_size(export: Any) -> bool:
    """`torch.export` may fix an axis that it was asked to leave free, and then declares that."""
    return hasattr(export, "range_constraints") and len(export.range_constraints) < 2


def error_of(ours: list[Array], theirs: list[Array], rows: Arrays) -> float:
    errors = []
    for one, other in zip(ours, theirs, strict=True):
        one, other = unpadded(one, rows), unpadded(other, rows)
        size = np.median(np.linalg.norm(other - other.mean(), axis=1))
        errors.append(np.linalg.norm(one - other, axis=1).max() / size)
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def truth_of(export: Any, error: float, source: Any, architecture: Architecture, tool: Tool) -> str:
    """For the export of a sound model. A tool may break it, or round too much to say."""
    sound, broken = LIMITS[tool.rounds]
    # The runtime has no exact kernels for the signed activations of the QOperator form.
    if tool.rounds and str(tool.file).endswith(".onnx") and tool.file != "qop.onnx":
        rows = architecture.rows(SEED_COUNT, 0)
        exact = of_onnx(export, rows, saturating=False)
        if error > _SATURATED * error_of(exact, plain_outputs(source, architecture, rows), rows):
            return "broken" if error >= _HARMFUL_SATURATION else "unclear"
    return "sound" if error <= sound else "broken" if error >= broken else "unclear"


def polygraphy_passes(export: Any, source: Any, architecture: Architecture) -> bool | None:
    """Its default comparison of the two models' outputs on the seeds, if it is installed."""
    if not find_spec("polygraphy"):
        return None
    from polygraphy.comparator import CompareFunc, IterationResult
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    rows = architecture.rows(SEED_COUNT, 0)
    results = (
        IterationResult({str(at): unpadded(each, rows) for at, each in enumerate(outputs)})
        for outputs in (plain_outputs(model, architecture, rows) for model in (export, source))
    )
    return all(CompareFunc.simple()(*results).values())
