"""Nine bugs in public libraries, each found by a short test. So each of these tests fails.

    pytest contrib/benchmarks/known_bugs.py

It needs torchmetrics and kornia besides the project's own libraries. docs/real-bugs.md has the
versions.
"""

from collections.abc import Callable
from functools import partial

import keras
import kornia
import tensorflow as tf
import torchmetrics.functional as metrics
from jax.scipy.spatial.transform import Rotation
from torch.distributions import Bernoulli, ContinuousBernoulli, Poisson, kl_divergence

Fuzz = Callable[..., object]
TORCH = {"use": "torch", "batched": False}
GRADIENTS = {"watch_gradients": True}


def test_the_variance_of_a_continuous_bernoulli(fuzz: Fuzz) -> None:
    model = TORCH | {"module": lambda p: ContinuousBernoulli(p).variance, "precision": "float64"}
    fuzz(model, inputs={"p": {"range": (0, 1), "shape": []}}, executions=2000)


def test_the_divergence_of_two_poissons(fuzz: Fuzz) -> None:
    model = TORCH | {"module": lambda a, b: kl_divergence(Poisson(a), Poisson(b))}
    rates = {"a": {"range": (0, 10), "shape": []}, "b": {"range": (1, 10), "shape": []}}
    fuzz(model, inputs=rates, executions=500)


def test_the_divergence_of_two_bernoullis(fuzz: Fuzz) -> None:
    model = TORCH | {"module": lambda a, b: kl_divergence(Bernoulli(logits=a), Bernoulli(logits=b))}
    fuzz(model, inputs={"*": {"range": (-30, 30), "shape": []}}, executions=500)


def test_log_cosh_error(fuzz: Fuzz) -> None:
    model = TORCH | {"module": metrics.log_cosh_error}
    fuzz(model, inputs={"*": {"range": (-100, 100), "shape": [1]}}, executions=500)


def test_the_gradient_of_kl_divergence(fuzz: Fuzz) -> None:
    model = TORCH | GRADIENTS | {"module": lambda target, q: metrics.kl_divergence(target, q)}
    target, q = {"domain": "simplex", "shape": [1, 2]}, {"range": (0.1, 1), "shape": [1, 2]}
    fuzz(model, inputs={"target": target, "q": q}, executions=500)


def test_pairwise_euclidean_distance(fuzz: Fuzz) -> None:
    model = TORCH | {"module": lambda x: metrics.pairwise_euclidean_distance(x, x)}
    fuzz(model, inputs={"x": {"range": (-3, 3), "shape": [4, 16]}}, executions=2000)


def test_the_gradient_of_zca_whiten(fuzz: Fuzz) -> None:
    model = TORCH | GRADIENTS | {"module": lambda x: kornia.enhance.zca_whiten(x)}
    fuzz(model, inputs={"x": {"range": (-1, 1), "shape": [4, 2]}}, executions=2000)


def test_the_gradient_of_binary_focal_crossentropy(fuzz: Fuzz) -> None:
    loss = partial(keras.losses.binary_focal_crossentropy, gamma=0.5, from_logits=True)
    model = GRADIENTS | {"use": tf.function(lambda x: loss(tf.ones_like(x), x))}
    fuzz(model, inputs={"x": {"range": (-30, 30), "shape": [1]}}, executions=500)


def test_the_gradient_of_from_rotvec(fuzz: Fuzz) -> None:
    model = GRADIENTS | {"use": "jax", "function": lambda x: Rotation.from_rotvec(x).as_quat()}
    fuzz(model, inputs={"x": {"range": (-3, 3), "shape": [3]}}, executions=500)
