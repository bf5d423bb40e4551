"""Run `gradient_check` on sound functions of PyTorch and JAX. Any finding is a false alarm.

Each function takes rows of eight numbers. Most have kinks or jumps, saturate, or cancel digits.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import click
import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional as f

import tensorfuzz

_TORCH: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: f.relu(x),
    "relu6": lambda x: f.relu6(x),
    "leaky_relu": lambda x: f.leaky_relu(x),
    "selu": lambda x: f.selu(x),
    "gelu": lambda x: f.gelu(x),
    "mish": lambda x: f.mish(x),
    "hardswish": lambda x: f.hardswish(x),
    "hardshrink": lambda x: f.hardshrink(x),
    "softshrink": lambda x: f.softshrink(x),
    "tanhshrink": lambda x: f.tanhshrink(x),
    "threshold": lambda x: f.threshold(x, 0.0, 2.0),
    "softplus": lambda x: f.softplus(x),
    "log_softmax": lambda x: f.log_softmax(x, 1),
    "layer_norm": lambda x: f.layer_norm(x, (8,)),
    "normalize": lambda x: f.normalize(x),
    "max_pool1d": lambda x: f.max_pool1d(x[:, None], 3, 1),
    "cross_entropy": lambda x: f.cross_entropy(x, torch.zeros(len(x)).long(), reduction="none"),
    "smooth_l1_loss": lambda x: f.smooth_l1_loss(x[:, :4], x[:, 4:], reduction="none"),
    "pairwise_distance": lambda x: f.pairwise_distance(x[:, :4], x[:, 4:]),
    "scaled_dot_product_attention": lambda x: f.scaled_dot_product_attention(
        *[x.reshape(-1, 4, 2)] * 3
    ),
}
_JAX: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: jax.nn.relu(x),
    "elu": lambda x: jax.nn.elu(x),
    "gelu": lambda x: jax.nn.gelu(x),
    "hard_tanh": lambda x: jax.nn.hard_tanh(x),
    "hard_silu": lambda x: jax.nn.hard_silu(x),
    "sparse_plus": lambda x: jax.nn.sparse_plus(x),
    "log_sigmoid": lambda x: jax.nn.log_sigmoid(x),
    "glu": lambda x: jax.nn.glu(x),
    "softmax": lambda x: jax.nn.softmax(x),
    "logsumexp": lambda x: jax.nn.logsumexp(jnp.abs(x), axis=1),
}
_MODELS = {
    **{f"torch {name}": {"use": "torch", "module": each} for name, each in _TORCH.items()},
    **{f"jax {name}": {"use": "jax", "function": each} for name, each in _JAX.items()},
}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("names", nargs=-1)
@click.option("--executions", default=2000, type=click.IntRange(1))
@click.option("--limit", default=30.0, help="The inputs lie within this of 0.")
def main(names: tuple[str, ...], executions: int, limit: float) -> None:
    seeds = np.random.default_rng(0).uniform(-1, 1, (8, 8)).astype(np.float32)
    chosen = {n: m for n, m in _MODELS.items() if not names or any(each in n for each in names)}
    clean = 0
    for name, model in chosen.items():
        started = time.process_time()
        result = tensorfuzz.fuzz(
            model,
            seeds,
            inputs={"x": {"range": (-limit, limit)}},
            objectives=["gradient_check"],
            executions=executions,
            max_findings=1,
            reporters={"console": {"enabled": False}},
        )
        alarms = [f"{each.detail} {each.inputs}" for each in (*result.findings, *result.flaky)]
        clean += result.clean and not alarms
        said = "; ".join([*alarms, *result.unchecked]) or "clean"
        click.echo(f"{name}: {said} ({time.process_time() - started:.1f} CPU-seconds)")
    click.echo(f"{clean} of {len(chosen)} are clean.")
    sys.exit(clean < len(chosen))


if __name__ == "__main__":
    main()
