"""JAX's `logsumexp(a, b=weights)` gives a gradient of 0 for a weight that is exactly 0. The value
is right and the true gradient is positive, so a mixture's dead component never comes back.

https://github.com/jax-ml/jax/issues/37633
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def broken(log_density: Any, weights: Any) -> Any:
    return jax.scipy.special.logsumexp(log_density, b=weights + jnp.array([0.1, 0, 0, 0]), axis=1)


def repaired(log_density: Any, weights: Any) -> Any:
    peak = jax.lax.stop_gradient(log_density.max(1))
    terms = (weights + jnp.array([0.1, 0, 0, 0])) * jnp.exp(log_density - peak[:, None])
    return peak + jnp.log(terms.sum(1))


def _mixtures() -> Any:
    rng = np.random.default_rng(0)
    return {
        "log_density": rng.uniform(-3, 0, (16, 4)).astype(np.float32),
        "weights": rng.uniform(0.1, 0.4, (16, 4)).astype(np.float32),
    }


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": {"use": "jax", "function": repaired if fixed else broken, "watch_gradients": True},
        "seeds": _mixtures(),
        "inputs": {"log_density": {"range": (-5, 0)}, "weights": {"range": (0, 1)}},
        "objectives": ["gradient_check"],
    }


def witness() -> dict[str, Any]:
    row = {name: column[0] for name, column in _mixtures().items()}
    row["weights"][1] = 0
    return row


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    function = repaired if fixed else broken
    a, b = row["log_density"][None], row["weights"][None]
    gradient = jax.grad(lambda b: function(a, b).sum())(b)
    true = np.exp(a - np.asarray(function(a, b))[:, None])
    return not np.allclose(gradient, true, rtol=1e-3, atol=1e-5)
