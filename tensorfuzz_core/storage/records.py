"""Results as strict JSON, and back."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorfuzz_core.spec.arrays import TEXT, Array, Arrays, prefixed, under
from tensorfuzz_core.spec.descriptions import Axis, Column, Range
from tensorfuzz_core.spec.experiments import LayerError
from tensorfuzz_core.spec.results import (
    Approach,
    Finding,
    History,
    Plan,
    Reach,
    Result,
    Yield,
)

FORMAT_VERSION = 3
_ROWS = ("inputs", "seed", "outputs", "reference", "mates")


def plain(value: Any, without: tuple[str, ...] = ()) -> Any:
    """Return a value as strict JSON can hold it. A finding's arrays are left out."""
    if is_dataclass(value):
        without += _ROWS if isinstance(value, Finding) else ()
        value = {f.name: getattr(value, f.name) for f in fields(value) if f.name not in without}
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "Infinity", "-Infinity" or "NaN"
    if isinstance(value, np.dtype):
        return "text" if value.kind == "T" else value.name
    return str(value) if isinstance(value, Path) else value


def to_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def summary_json(result: Result) -> str:
    head = {"format_version": FORMAT_VERSION, "clean": result.clean}
    return to_json(head | plain(result, without=("history",)))


def finding_arrays(finding: Finding) -> dict[str, Array]:
    parts = (prefixed(part, getattr(finding, part) or {}) for part in _ROWS)
    return {name: row for part in parts for name, row in part.items()}


def finding_from(record: Mapping[str, Any], arrays: Arrays, path: Path) -> Finding:
    rows: dict[str, Any] = {part: under(part, arrays) for part in _ROWS}
    layers = (_with_floats(each, "error", "seed_error") for each in record["layers"])
    restored: dict[str, Any] = {
        "layers": tuple(LayerError(**each) for each in layers),
        "reference": rows["reference"] or None,
        "mates": rows["mates"] or None,
        "path": path,
    }
    return Finding(**_with_tuples(_with_floats(record, "severity")) | rows | restored)


def plan_from(record: Mapping[str, Any], folder: Path) -> Plan:
    restored: dict[str, Any] = {
        "columns": {name: _column_from(each) for name, each in record["columns"].items()},
        "pipeline": _with_tuples(record["pipeline"]),
        "run_dir": folder,
    }
    return Plan(**_with_tuples(record) | restored)


def result_from(record: Mapping[str, Any], **restored: Any) -> Result:
    history = dict(record["history"])
    closeness = {name: np.array(each, float) for name, each in history.pop("closeness").items()}
    approaches = (_with_floats(each, "headroom", "seed_headroom") for each in record["approaches"])
    restored |= {
        "history": History(
            **{n: np.array(v, float) for n, v in history.items()}, closeness=closeness
        ),
        "approaches": tuple(Approach(**each) for each in approaches),
        "yields": tuple(Yield(**each) for each in record["yields"]),
        "decisions": tuple(Reach(**_with_tuples(each)) for each in record.get("decisions", ())),
    }
    return Result(**_with_tuples(record) | restored)


def _column_from(record: Mapping[str, Any]) -> Column:
    ends = [np.array(end) if isinstance(end, list) else end for end in record["range"] or ()]
    restored = {
        "dtype": TEXT if record["dtype"] == "text" else np.dtype(record["dtype"]),
        "range": Range(*ends) if ends else None,
        "axes": tuple(each and Axis(**each) for each in record.get("axes", ())),
    }
    return Column(**_with_tuples(record) | restored)


def _with_tuples(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(each) if isinstance(each, list) else each for key, each in record.items()}


def _with_floats(record: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {**record, **{name: float(record[name]) for name in names if record[name] is not None}}
