"""Further numerical faults of well-known kinds, as a check against tuning to the main cases."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from casework import Case, Computation, compile_pair

CASES: dict[str, Case] = {}


def _weights(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(0, shape[0] ** -0.5, shape).astype(np.float32)


def _case(
    shape: tuple[int, ...], low: float, high: float, spread: float, with_gradient: bool = False
) -> Callable[[Computation], None]:
    """Seeds are normal around the middle of the range."""

    def register(compute: Computation) -> None:
        seeds = np.random.default_rng(1).normal((low + high) / 2, spread, (8, *shape))
        buggy, fixed = compile_pair(compute, shape, with_gradient)
        seeds = seeds.clip(low, high).astype(np.float32)
        CASES[compute.__name__] = Case(buggy, fixed, low, high, seeds)

    return register


def _network(x: tf.Tensor, hidden: int, width: int) -> tf.Tensor:
    return tf.nn.relu(x @ _weights(x.shape[1], hidden)) @ _weights(hidden, width)


@_case((24,), -5, 5, 1)
def tanh_squash_log_jacobian(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    action = tf.tanh(0.8 * _network(x, 48, 4))
    slope = tf.maximum(1 - action**2, 1e-6) if repaired else 1 - action**2
    return [tf.reduce_sum(tf.math.log(slope), axis=1), action]


@_case((32,), -4, 4, 1, with_gradient=True)
def focal_loss_power_gradient(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    logits = 1.5 * _network(x, 64, 8)
    miss = 1 - tf.sigmoid(logits)
    miss = tf.maximum(miss, 1e-6) if repaired else miss
    return [-tf.reduce_sum(miss**0.5 * tf.math.log_sigmoid(logits), axis=1)]


@_case((200,), -10, 10, 1)
def naive_log_sum_exp(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    scores = 1.7 * _network(x, 64, 12)
    if repaired:
        return [tf.reduce_logsumexp(scores, axis=1)]
    return [tf.math.log(tf.reduce_sum(tf.exp(scores), axis=1))]


@_case((128,), -20, 20, 2)
def half_precision_layer_norm(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    hidden = tf.cast(0.9 * x @ _weights(128, 128), tf.float32 if repaired else tf.float16)
    energy = tf.reduce_sum(tf.square(hidden), axis=1, keepdims=True)
    return [tf.cast(hidden * tf.sqrt(energy + 1) / (energy + 1), tf.float32)]


@_case((16, 16, 3), 0, 1, 0.15)
def min_max_scaling_of_a_flat_channel(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    low, high = (f(x, axis=(1, 2), keepdims=True) for f in (tf.reduce_min, tf.reduce_max))
    return [(x - low) / (tf.maximum(high - low, 1e-6) if repaired else high - low)]


@_case((2, 12), -1, 1, 0.3)
def angle_between_parallel_vectors(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    unit = tf.math.l2_normalize(x, axis=2)
    cosine = tf.reduce_sum(unit[:, 0] * unit[:, 1], axis=1)
    return [tf.acos(tf.clip_by_value(cosine, -1, 1) if repaired else cosine)]


@_case((4,), -90, 90, 20)
def haversine_at_the_antipode(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    lat1, lon1, lat2, lon2 = tf.unstack(
        x * np.array([1, 2, 1, 2], np.float32) * (np.pi / 180), axis=1
    )
    across = tf.cos(lat1) * tf.cos(lat2) * tf.sin((lon2 - lon1) / 2) ** 2
    half = tf.sin((lat2 - lat1) / 2) ** 2 + across
    half = tf.clip_by_value(half, 0, 1) if repaired else half
    return [2 * tf.atan2(tf.sqrt(half), tf.sqrt(1 - half))]


@_case((6, 2), -3, 3, 1.5)
def cholesky_of_close_points(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    kernel = tf.exp(-2 * tf.reduce_sum((x[:, :, None] - x[:, None]) ** 2, axis=3))
    factor = tf.linalg.cholesky(kernel + (1e-3 if repaired else 0) * tf.eye(6))
    return [tf.reduce_sum(tf.math.log(tf.linalg.diag_part(factor)), axis=1)]


@_case((10,), -1, 1, 0.3)
def signal_to_noise_of_a_perfect_match(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    """The error is taken in float16, so a match to three digits is exact."""
    target = np.linspace(-0.83, 0.71, 10).astype(np.float16)
    error = tf.reduce_mean(tf.cast(tf.cast(x, tf.float16) - target, tf.float32) ** 2, axis=1)
    return [-10 * tf.math.log(tf.maximum(error, 1e-10) if repaired else error)]


@_case((20,), -3, 3, 1, with_gradient=True)
def norm_of_a_dead_layer(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    hidden = tf.nn.relu(x @ _weights(20, 16) + 0.5)
    norm = tf.sqrt(tf.reduce_sum(hidden**2, axis=1, keepdims=True) + (1e-6 if repaired else 0))
    return [tf.reduce_sum(hidden / norm, axis=1)]


@_case((40,), 0, 1, 0.1)
def product_of_probabilities(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    probability = tf.sigmoid(2.2 * (x - 0.5) @ _weights(40, 80))
    if repaired:
        return [tf.reduce_sum(tf.math.log(probability), axis=1)]
    return [tf.math.log(tf.reduce_prod(probability, axis=1))]


@_case((12,), -30, 30, 3, with_gradient=True)
def softplus_in_an_unused_branch(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    z = 1.1 * x @ _weights(12, 3)
    safe = tf.minimum(z, 20) if repaired else z
    return [tf.reduce_sum(tf.where(z > 20, z, tf.math.log1p(tf.exp(safe))), axis=1)]
