"""Bugs in PyTorch and JAX are found as unstable, for as long as the plain library has them."""

import jax
import numpy as np
import pytest
import torch
from jax.scipy.spatial.transform import Rotation
from torch.distributions import Bernoulli, Poisson, kl_divergence

from support import fuzz


def kinds(model, inputs):
    return {each.kind for each in fuzz(model, None, inputs=inputs, executions=300).findings}


@pytest.mark.parametrize(
    ("divergence", "ranges", "witness"),
    [
        (lambda a, b: kl_divergence(Poisson(a), Poisson(b)), [(0, 10), (1, 10)], [0.0, 1.0]),
        (
            lambda a, b: kl_divergence(Bernoulli(logits=a), Bernoulli(logits=b)),
            [(-30, 30), (-30, 30)],
            [0.0, 17.0],
        ),
    ],
)
def test_a_divergence_that_should_be_finite_is_unstable(divergence, ranges, witness):
    inputs = {name: {"range": ends, "shape": [1]} for name, ends in zip("ab", ranges, strict=True)}
    has_the_bug = not divergence(*torch.tensor(witness)).isfinite()
    found = kinds({"use": "torch", "module": divergence}, inputs)
    assert found == {"unstable"} or not has_the_bug


def test_the_gradient_of_a_rotation_by_nothing_is_unstable():
    def quaternion(x):
        return Rotation.from_rotvec(x).as_quat()

    has_the_bug = np.isnan(jax.jacrev(quaternion)(np.zeros(3, np.float32))).any()
    model = {"use": "jax", "function": quaternion, "watch_gradients": True}
    found = kinds(model, {"x": {"range": (-3, 3), "shape": [3]}})
    assert found == {"unstable"} or not has_the_bug
