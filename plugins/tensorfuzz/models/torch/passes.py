"""Runs a PyTorch model: plainly, with its risky operations watched, or backwards."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from tensorfuzz import Array, Arrays, ConfigError, Context, Risk
from tensorfuzz.models.common.batching import (
    WEIGHT_GRADIENTS,
    Batcher,
    attribute_weight_gradients,
    join,
    row_count,
    single_rows,
)
from tensorfuzz.models.numerics.provenance import Provenance
from tensorfuzz.models.numerics.walks import Visit
from tensorfuzz.models.torch.causes import Watcher
from tensorfuzz.models.torch.subject import Subject
from tensorfuzz.models.torch.taps import Taps
from tensorfuzz.models.torch.tensors import to_numpy, to_output
from tensorfuzz.models.torch.walk import Walker


class Passes:
    def __init__(
        self, subject: Subject, context: Context, risky_operations: bool, watch_gradients: bool
    ) -> None:
        self._subject, self._note, self._watch_gradients = subject, context.note, watch_gradients
        self._measures: dict[str, str] | None = None if risky_operations else {}
        """The risks of the first pass. The engine needs the same ones from every later pass."""
        self._layers: tuple[str, ...] = ()
        self._fixed_size = subject.describe().batch_size
        self._batcher = Batcher(self._run, context.note, self._fixed_size)
        self._has_gradients: bool | None = None
        self._needs_gradients: bool | None = None
        """Whether the forward pass itself takes gradients, and so cannot run without them."""
        self._randomness = (
            torch.Generator().manual_seed(int(context.rng.integers(2**63))).get_state()
        )

    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        self._layers = layers
        return self._batcher(inputs)

    def risks(self, inputs: Arrays) -> dict[str, Risk]:
        if self._measures == {}:
            return {}
        count, tensors = row_count(inputs), self._subject.tensors(inputs)
        try:
            with (
                self._pass(backward=False),
                Taps(tensors.values(), count, self._measures, self._subject.submodules) as taps,
            ):
                self._subject(tensors)
        except Exception as error:
            if self._measures is not None:
                raise
            self._note(f"The model cannot be tapped, so the search steers by outputs: {error}")
            self._measures = {}
            return {}
        self._measures = self._measures or taps.measures()
        unvisited = np.full(count, np.inf), np.zeros(count, bool)
        seen = {n: (to_numpy(t.headroom), to_numpy(t.reached)) for n, t in taps.found.items()}
        return {
            name: Risk(headroom=headroom, reached=reached, measure=measure)
            for name, measure in self._measures.items()
            for headroom, reached in [seen.get(name, unvisited)]
        }

    def gradient(
        self, inputs: Arrays, layers: tuple[str, ...], by_output: Arrays, by_risk: Arrays
    ) -> Arrays | None:
        if self._has_gradients is False:
            return None
        try:
            if self._batcher.one_at_a_time:
                rows = (
                    single_rows(each, row_count(inputs)) for each in (inputs, by_output, by_risk)
                )
                slopes = join([self._slopes(layers, *row) for row in zip(*rows, strict=True)])
            else:
                slopes = self._slopes(layers, inputs, by_output, by_risk)
        except RuntimeError as error:
            if self._has_gradients:
                raise
            self._note(f"The model has no gradients: {str(error).splitlines()[0]}")
            slopes = {}
        self._has_gradients = bool(slopes)
        return slopes or None

    def explain(
        self, inputs: Arrays, layers: tuple[str, ...], wanted: Collection[str]
    ) -> dict[str, str]:
        provenance = Provenance()
        watcher = Watcher(provenance, self._subject.submodules)
        outputs = self._outputs(inputs, layers, watcher)
        values = {
            name: watcher.value(each) for name, each in outputs.items() if torch.is_tensor(each)
        }
        return provenance.causes(values, wanted) if values.keys() & set(wanted) else {}

    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        def run(rows: Arrays) -> Arrays:
            subject, tensors = self._subject, self._subject.tensors(rows)
            walker = Walker(subject.model, subject.submodules, weights, visit)
            for name, tensor in tensors.items():
                walker.begin(tensor, rows[name])
            with self._pass(backward=False), walker:
                outputs = subject(tensors)
            return {name: to_numpy(walker.wide(each)) for name, each in outputs.items()}

        return self._batcher.through(run, inputs)

    def _slopes(
        self, layers: tuple[str, ...], inputs: Arrays, by_output: Arrays, by_risk: Arrays
    ) -> dict[str, Array]:
        tensors = self._subject.tensors(inputs)
        floats = _differentiated(tensors)
        taps = Taps(tensors.values(), row_count(inputs), by_risk, self._subject.submodules)
        with self._pass(backward=True), taps if by_risk else nullcontext():
            outputs = self._subject(tensors, layers)
        if not floats or not any(map(_has_gradient, outputs.values())):
            return {}
        pairs = [(outputs[name], w) for name, w in by_output.items() if name in outputs]
        pairs += [
            (taps.found[name].headroom, w) for name, w in by_risk.items() if name in taps.found
        ]
        pairs = [(target, weight) for target, weight in pairs if _has_gradient(target)]
        if not pairs:
            return {name: np.zeros(inputs[name].shape) for name in floats}
        weights = [torch.tensor(w).to(target).reshape(target.shape) for target, w in pairs]
        targets = [target for target, _ in pairs]
        slopes = torch.autograd.grad(
            targets, list(floats.values()), weights, materialize_grads=True
        )
        return {name: to_numpy(slope) for name, slope in zip(floats, slopes, strict=True)}

    def _outputs(self, inputs: Arrays, layers: tuple[str, ...], watcher: Any) -> dict[str, Any]:
        """With gradients on, PyTorch takes other kernels. So those are a pass of their own."""
        tensors, randomness, plain = self._subject.tensors(inputs), self._randomness, {}
        try:
            with self._pass(backward=False), watcher:
                plain = {} if self._needs_gradients else self._subject(tensors, layers)
            self._needs_gradients = bool(self._needs_gradients)
        except RuntimeError:
            if not self._watch_gradients or self._needs_gradients is False:
                raise
        if not self._watch_gradients:
            return plain
        floats, self._randomness = _differentiated(tensors), randomness
        with self._pass(backward=True), watcher:
            outputs = self._subject(tensors, layers)
            outputs |= self._gradients(outputs, floats, row_count(inputs))
        self._needs_gradients = not plain
        with watcher:
            return outputs | {name: _worse(each, outputs[name]) for name, each in plain.items()}

    def _run(self, inputs: Arrays) -> Arrays:
        arrays = {
            n: to_output(o) for n, o in self._outputs(inputs, self._layers, nullcontext()).items()
        }
        # Halves of a fixed batch would be refused. Confirming a row alone clears the others.
        return arrays if self._fixed_size else attribute_weight_gradients(arrays, inputs, self._run)

    def _gradients(
        self, outputs: Mapping[str, Any], floats: Mapping[str, Any], count: int
    ) -> dict[str, Any]:
        """Return `gradient/INPUT` for each float input, and 0 or NaN for the weights."""
        targets = [
            o.sum() for n, o in outputs.items() if _has_gradient(o) and n not in self._layers
        ]
        weights = [each for each in self._subject.weights if each.requires_grad]
        if not targets:
            raise ConfigError("watch_gradients is set, but no output of the model has a gradient.")
        slopes = torch.autograd.grad(targets, [*floats.values(), *weights], materialize_grads=True)
        added = {f"gradient/{name}": slope for name, slope in zip(floats, slopes, strict=False)}
        if weights:
            dense = [each.to_dense() for each in slopes[len(floats) :]]
            finite = all(bool(each.isfinite().all()) for each in dense)
            # Not a constant NaN, which could not be followed back to the operation at fault.
            verdict = torch.zeros(()) if finite else 0 * torch.stack([d.sum() for d in dense]).sum()
            added[WEIGHT_GRADIENTS] = verdict.float().repeat(count)
        return added

    @contextmanager
    def _pass(self, backward: bool) -> Iterator[None]:
        """The model's random draws follow the run's seed, and leave the user's own untouched."""
        self._subject.restore()
        with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(backward):
            torch.set_rng_state(self._randomness)
            yield
            self._randomness = torch.get_rng_state()


def _differentiated(tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: each.requires_grad_() for name, each in tensors.items() if each.is_floating_point()
    }


def _has_gradient(output: Any) -> bool:
    return bool(getattr(output, "requires_grad", False))


def _worse(plain: Any, watched: Any) -> Any:
    """Return the plain pass's values, but for any that are finite only there."""
    if not _has_gradient(watched) or plain.shape != watched.shape:
        return plain
    return torch.where(plain.isfinite() & ~watched.isfinite(), watched.detach(), plain)
