"""Plain functions of PyTorch and JAX, as a library's maintainer gives them."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch

from support import fuzz
from tensorfuzz import ConfigError

VECTOR = {"range": (-1, 1), "shape": [3]}
NUMBER = {"range": (-1, 1), "shape": []}


def run(model, executions=200, **inputs):
    return fuzz(model, None, inputs=inputs or {"x": VECTOR}, executions=executions)


def annotated(x: torch.Tensor):
    return 1 / x


def positional(x, /):
    return torch.log(x)


@pytest.mark.parametrize("function", [torch.log, annotated, positional, lambda x: x.log(), jnp.log])
def test_a_function_needs_no_back_end_named(function):
    result = run(function, x={"range": (0, 1), "shape": [3]})
    assert not result.findings[0].inputs["x"].all()
    assert result.approaches  # Its operations were watched, so it was given tensors.


def test_a_function_that_converts_its_own_arrays_still_gets_arrays():
    assert run(lambda x: torch.from_numpy(x).tanh().numpy()).clean


@pytest.mark.parametrize("divide", [torch.div, jnp.divide])
def test_a_built_in_takes_the_columns_in_their_order(divide):
    above_zero = {"range": (1, 2), "shape": []}
    assert run(divide, x1=NUMBER, x2=above_zero).clean
    assert run(divide, x1=above_zero, x2=NUMBER).findings


@pytest.mark.filterwarnings("ignore:var")
def test_a_statistic_of_the_batch_needs_a_whole_batch_as_its_input():
    with pytest.raises(ConfigError, match="batched = false"):
        run(lambda x: torch.var(x), x=NUMBER)
    assert run({"function": lambda x: torch.var(x), "batched": False}).clean


@pytest.mark.parametrize("library", [torch, jnp])
def test_a_function_of_one_example_is_vectorised_and_still_steered(library):
    calls = []

    def needle(x):
        calls.append(x.shape)
        return library.sqrt(library.abs(x @ x - 0.7312) - 1e-4)

    result = run({"function": needle, "batched": False, "watch_gradients": True}, 1500)
    finding = result.findings[0]
    assert finding.outputs["gradient/x"].shape == (3,)
    assert abs(np.sum(finding.inputs["x"] ** 2) - 0.7312) < 1.01e-4
    assert set(calls) == {(3,)}
    assert len(calls) - result.extra_executions < result.executions  # Alone, each row takes three.


def test_a_jax_loss_that_is_a_mean_is_vectorised_and_its_row_is_found():
    result = run(lambda x: jnp.mean(jnp.log(jnp.abs(x[:, 0] - 0.7312) - 1e-3)), 1000)
    assert abs(result.findings[0].inputs["x"][0] - 0.7312) < 1.01e-3
    assert not any("ectoris" in note for note in result.notes)


def test_a_function_that_branches_on_its_values_runs_a_row_at_a_time():
    def branching(x):
        return torch.log(x[0] - 2) if x[0] > 0.5 > x[1] > 0.4 else x.sum()

    result = run({"function": branching, "batched": False}, 400)
    assert 0.4 < result.findings[0].inputs["x"][1] < 0.5
    assert any("cannot be vectorised" in note for note in result.notes)


def test_a_function_whose_result_vmap_changes_runs_a_row_at_a_time():
    def hiding(x):
        return x * (np.nan if torch._C._functorch.is_batchedtensor(x) else 1.0)

    result = run({"function": hiding, "batched": False})
    assert result.clean
    assert any("changes its results" in note for note in result.notes)


def test_a_constant_result_for_one_input_does_not_end_the_run():
    def guarded(x):
        return x * 2 if x.any() else torch.tensor(float("nan"))

    result = run({"function": guarded, "batched": False, "watch_gradients": True})
    assert [finding.objective for finding in result.findings] == ["nonfinite"]
    assert not result.findings[0].inputs["x"].any()
