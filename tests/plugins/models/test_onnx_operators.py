"""ONNX's own tests of its operators, run through the walk and through a float64 copy.

A case counts if its inputs and outputs are tensors of NumPy's floats, integers or booleans, and
ONNX Runtime passes it. Most have no batch axis, so they go to the walk and not to `compare`.
"""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases

from tensorfuzz.comparing.twin.intervention import limited, rounded
from tensorfuzz.models.onnx.float64 import has_own_kernel
from tensorfuzz.models.onnx.graph import Graph
from tensorfuzz.models.onnx.session import quiet_options
from tensorfuzz.models.onnx.stepwise import Stepwise
from tensorfuzz.models.onnx.walk import Walk

NOT_WALKED = {"test_linear_attention_fp16_expanded": "It rounds to float16 inside a Scan."}


def arrays(values):
    read = [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]
    are_plain = all(isinstance(v, np.ndarray | np.generic) and v.dtype.isbuiltin == 1 for v in read)
    return (
        [*map(np.asarray, read)]
        if are_plain and all(v.dtype.kind in "fiub" for v in read)
        else None
    )


def agree(given, expected, case):
    def is_close(ours, theirs):
        rtol = max(case.rtol, 4e-3 * (theirs.dtype == np.float16))  # The walk adds up in float32.
        if theirs.dtype.kind != "f":  # Levels come as floats.
            return np.allclose(ours, theirs, 0, 0.01)
        return np.allclose(ours, theirs, rtol, max(case.atol, 1e-6), equal_nan=True)

    pairs = zip(given, expected, strict=True)
    return all(ours.shape == theirs.shape and is_close(ours, theirs) for ours, theirs in pairs)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        every = collect_testcases(None)
    passed = []
    for case in every:
        inputs, expected = map(arrays, case.data_sets[0])
        graph = case.model.graph
        is_tensor = [each.type.HasField("tensor_type") for each in (*graph.input, *graph.output)]
        if inputs is None or expected is None or not all(is_tensor):
            continue
        fed = {each.name: value for each, value in zip(graph.input, inputs, strict=True)}
        try:
            session = onnxruntime.InferenceSession(
                case.model.SerializeToString(), quiet_options(False)
            )
            if agree(session.run(None, fed), expected, case):
                passed.append((case, fed, expected))
        except Exception:
            continue
    return passed


def opened(case, fed, precision=None):
    """Scalars are stored, and one more input stands in if that leaves none."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    scalars = {name: value for name, value in fed.items() if not value.ndim}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, n) for n, v in scalars.items())
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("unused", onnx.TensorProto.INT64, [1])
    )
    onnx.save(model, "case.onnx")
    rows = {n: v for n, v in fed.items() if n not in scalars} | {"unused": np.zeros(1, np.int64)}
    return Graph(Path("case.onnx"), precision, on_cpu=False), rows


def quantising(step, value):
    """Chains of float16 nodes are left in float32, as ONNX Runtime leaves them."""
    return value if step.spacing is None else limited(step, rounded(step, value))


def failures(cases, run):
    found = {}
    for case, fed, expected in cases:
        try:
            with np.errstate(all="ignore"):
                if not agree(run(case, fed).values(), expected, case):
                    found[case.name] = "another result"
        except Exception as error:
            found[case.name] = f"{type(error).__name__}: {error!s:.200}"
    return found


def test_the_walk_passes_what_the_runtime_passes(cases):
    def walked(case, fed):
        graph, rows = opened(case, fed)
        return Walk(graph).run(rows, None, quantising)

    failed = failures(cases, walked)
    print(f"The walk passes {len(cases) - len(failed)} of {len(cases)} cases.")
    assert len(cases) > 800
    assert [f"{name}: {why}" for name, why in failed.items() if name not in NOT_WALKED] == []


def test_our_float64_kernels_pass_what_the_runtime_passes_in_float32(cases):
    def doubled(case, fed):
        graph, rows = opened(case, fed, "float64")
        assert not graph.left_in_float32
        outputs = Stepwise(graph.model.SerializeToString(), Path(), {}).run(graph.typed(rows))
        assert all(each.dtype != np.float32 for each in outputs.values())
        return outputs

    ours = [
        (case, fed, expected)
        for case, fed, expected in cases
        if all(map(has_own_kernel, case.model.graph.node))
        and {"float32"} == {each.dtype.name for each in [*fed.values()][:1]}
        and "castlike" not in case.name
    ]
    assert len(ours) > 100
    assert failures(ours, doubled) == {}
