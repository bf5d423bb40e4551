"""A regression tree and its ONNX export, in which the deepest leaf has the wrong sign. Reaching it
takes sixteen comparisons on eight features."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

_CENTRES = np.random.default_rng(7).uniform(0.15, 0.85, 8).round(2)
_TESTS = [(f, side, c + side * 0.05) for f, c in enumerate(_CENTRES) for side in (-1, 1)]
_VALUES = np.random.default_rng(8).choice([1.0, 2.0], 17)


def _export(broken: Any) -> Any:
    nodes, last = [], 2 * len(_TESTS)
    for depth, (feature, side, threshold) in enumerate(_TESTS):
        leaf, deeper = 2 * depth + 1, 2 * depth + 2
        first, second = (deeper, leaf) if side > 0 else (leaf, deeper)
        nodes += [
            (2 * depth, feature, "BRANCH_LEQ", threshold, first, second),
            (leaf, 0, "LEAF", 0.0, 0, 0),
        ]
    ids, features, modes, thresholds, below, above = zip(
        *nodes, (last, 0, "LEAF", 0.0, 0, 0), strict=False
    )
    leaves = [*range(1, last, 2), last]
    tree = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["price"],
        "tree",
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=[0] * len(ids),
        nodes_nodeids=ids,
        nodes_featureids=features,
        nodes_modes=modes,
        nodes_values=thresholds,
        nodes_truenodeids=below,
        nodes_falsenodeids=above,
        target_treeids=[0] * 17,
        target_nodeids=leaves,
        target_ids=[0] * 17,
        target_weights=[*_VALUES[:-1], -_VALUES[-1] if broken else _VALUES[-1]],
    )
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", w])]
        for n, w in (("x", 8), ("price", 1))
    ]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    path = Path(tempfile.mkdtemp()) / "tree.onnx"
    onnx.save(
        helper.make_model(
            helper.make_graph([tree], "tree", *ends), opset_imports=opsets, ir_version=9
        ),
        path,
    )
    return path


def price(x: Any) -> Any:
    leaves = np.stack([(x[:, f] <= np.float32(t)) != (side > 0) for f, side, t in _TESTS], axis=1)
    return _VALUES[np.where(leaves.any(axis=1), leaves.argmax(axis=1), 16), None].astype("float32")


def settings(fixed: bool = False) -> dict[str, Any]:
    seeds = np.random.default_rng(0).random((8, 8), dtype="float32")
    return {
        "model": _export(not fixed),
        "reference": price,
        "seeds": {"x": seeds},
        "inputs": {"x": {"range": (0, 1)}},
    }


def witness() -> dict[str, Any]:
    return {"x": _CENTRES.astype("float32")}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    x = row["x"][None]
    return bool(onnxruntime.InferenceSession(_export(not fixed)).run(None, {"x": x})[0] != price(x))
