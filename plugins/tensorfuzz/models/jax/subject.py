"""A function or a Flax module, as a pure function of its weights and its named inputs."""

import copy
import inspect
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from tensorfuzz import ConfigError
from tensorfuzz.models.common.incoming_gradients import incoming_gradient
from tensorfuzz.models.common.weight_gradients import WEIGHT_GRADIENTS
from tensorfuzz.models.jax.taps import is_float
from tensorfuzz.sdk import Signature, name_outputs, row_count, without_batch_axis

Tensors = Mapping[str, Any]


class Subject:
    def __init__(self, model: Any, training: bool, eager: bool, batched: bool) -> None:
        self.batched, self.maps = batched, not batched
        """If it `maps`, each row of a batch has a call to itself, under vmap."""
        nnx, linen = (sys.modules.get(f"flax.{name}") for name in ("nnx", "linen"))
        self.is_jitted, self.eager = isinstance(model, jax.stages.Wrapped), eager
        self.weights: Any = {}
        self.made: Callable[[Any], Callable[..., Any]] = lambda weights: model
        is_module, self.shares_statistics = True, False
        if nnx and isinstance(model, nnx.Module):
            # A copy for each call, so that no row affects a later one, or the user's own module.
            model = nnx.clone(model)
            (model.train if training else model.eval)()
            self.shares_statistics = training and any(
                isinstance(each, nnx.BatchNorm) for _, each in nnx.iter_graph(model)
            )
            graph, self.weights, rest = nnx.split(model, nnx.Param, ...)
            self.made = lambda weights: nnx.merge(graph, weights, rest, copy=True)
        elif linen and isinstance(model, linen.Module):
            if model.scope is None:
                raise ConfigError(
                    "A flax.linen module has no weights of its own. Give module.bind(variables)."
                )
            module, variables = model.unbind()
            self.weights = variables.get("params", {})
            self.made = lambda weights: module.bind({**variables, "params": weights})
        else:
            is_module = False
        if training and not (nnx and isinstance(model, nnx.Module)):
            raise ConfigError("`training` needs a flax.nnx module. Others take it as an argument.")
        self.signature = Signature(model.__call__ if is_module else inspect.unwrap(model))

    def mapping(self) -> "Subject":
        other = copy.copy(self)
        other.maps = True
        return other

    def forward(self, inputs: Tensors, weights: Any = None) -> dict[str, Any]:
        def call(columns: Tensors) -> dict[str, Any]:
            model = self.made(self.weights if weights is None else weights)
            return name_outputs(self.signature.call(model, columns))

        def call_on(row: Tensors) -> dict[str, Any]:
            if not self.batched:
                return call(row)
            outputs = call({name: each[None] for name, each in row.items()})
            return {n: o[0] if jnp.shape(o)[:1] == (1,) else o for n, o in outputs.items()}

        if not self.maps or row_count(inputs) == 1:
            return call(without_batch_axis(inputs, () if self.batched else inputs))
        # JAX sorts a plain mapping, and the order of the columns and of the outputs matters.
        return dict(jax.vmap(lambda row: OrderedDict(call_on(row)))(OrderedDict(inputs)))

    def with_gradients(self, inputs: Tensors) -> dict[str, Any]:
        """Add `gradient/INPUT` for each float input, and `gradient/weights`, which is 0 or NaN."""

        def total(floats: Tensors, weights: Any) -> tuple[Any, list[Any]]:
            outputs = self.forward({**inputs, **floats}, weights)
            names[:] = outputs
            sums = [
                jnp.sum(each * incoming_gradient(each.shape, count).astype(each.dtype))
                for each in map(jnp.asarray, outputs.values())
                if is_float(each)
            ]
            if not sums:
                raise ConfigError(
                    "watch_gradients is set, but no output of the model has a gradient."
                )
            return sum(sums[1:], sums[0]), list(outputs.values())

        count = len(next(iter(inputs.values())))
        names, floats = list[str](), {name: each for name, each in inputs.items() if is_float(each)}
        (by_input, by_weight), values = jax.grad(total, (0, 1), has_aux=True)(floats, self.weights)
        outputs = dict(zip(names, values, strict=True)) | {
            f"gradient/{n}": by_input[n] for n in floats
        }
        if slopes := jax.tree.leaves(by_weight):
            # Not a constant NaN, which could not be followed back to the operation at fault.
            verdict = sum(
                jnp.sum(jnp.where(jnp.isfinite(each), 0, jnp.sin(each))) for each in slopes
            )
            outputs[WEIGHT_GRADIENTS] = jnp.full(count, verdict)
        return outputs
