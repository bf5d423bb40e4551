"""Runs a PyTorch model: plainly, with its risky operations watched, or backwards."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from tensorfuzz import Array, Arrays, ConfigError, Context, Risk, Trace, Visit
from tensorfuzz.models.common.incoming_gradients import incoming_gradient
from tensorfuzz.models.common.label_names import names_a_label
from tensorfuzz.models.common.weight_gradients import WEIGHT_GRADIENTS, attribute_weight_gradients
from tensorfuzz.models.numerics.branches import Branches
from tensorfuzz.models.numerics.decision_log import as_arrays, weighed
from tensorfuzz.models.numerics.decisions import with_cancellation
from tensorfuzz.models.numerics.edges import Tap
from tensorfuzz.models.numerics.epsilons import own_type
from tensorfuzz.models.numerics.provenance import Provenance
from tensorfuzz.models.torch.causes import Watcher
from tensorfuzz.models.torch.doubling import Doubling
from tensorfuzz.models.torch.mapping import Watched, map_over_rows
from tensorfuzz.models.torch.subject import Subject
from tensorfuzz.models.torch.taps import Taps
from tensorfuzz.models.torch.tensors import to_numpy, to_output
from tensorfuzz.models.torch.walk import Memory, Walker
from tensorfuzz.sdk import Batcher, Ladder, join_traces, row_count, single_rows


class Passes:
    def __init__(
        self, subject: Subject, context: Context, risky_operations: bool, watch_gradients: bool
    ) -> None:
        self._subject, self._note, self._watch_gradients = subject, context.note, watch_gradients
        self._ladder = Ladder(context.note, enabled=risky_operations)
        self._measures: dict[str, str] | None = None
        """The risks of the first pass. Later passes tap only those."""
        self._layers: tuple[str, ...] = ()
        self._fixed_size = subject.describe().batch_size
        mapped = self._run if subject.can_map else None
        self._batcher = Batcher(self._run, context.note, self._fixed_size, subject.batched, mapped)
        self._has_run = self._has_had_gradients = False
        self._constant: str | None = None
        """An input that the model refuses to be differentiated by."""
        self._needs_gradients: bool | None = None
        """Whether the forward pass itself takes gradients, and so cannot run without them."""
        self._randomness = (
            torch.Generator().manual_seed(int(context.rng.integers(2**63))).get_state()
        )

    @property
    def takes_one_row(self) -> bool:
        return self._batcher.takes_one_row

    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        self._layers = layers
        run = partial(self._batcher, inputs)
        outputs = run() if self._has_run else self._first_run(run, inputs)
        self._has_run = True
        return outputs

    def _first_run(self, run: Callable[[], Arrays], inputs: Arrays) -> Arrays:
        """Some losses refuse a label that asks for a gradient. Find out which input that is."""
        try:
            return self._subject.first_run(run)
        except RuntimeError as error:
            # Any other error, such as a write in place, would be a real fault in another input.
            is_refusal = "is not differentiable with respect to argument" in str(error)
            suspects = [name for name in inputs if is_refusal or names_a_label(name)]
            for name in reversed(suspects) if self._watch_gradients else ():
                self._constant = name
                with suppress(RuntimeError):
                    outputs = run()
                    self._note(f"PyTorch has no gradient for {name!r}, so none is taken.")
                    return outputs
            self._constant = None
            raise

    def trace(self, inputs: Arrays, layers: tuple[str, ...], watch: Collection[str]) -> Trace:
        # Watching turns off fused kernels, so the outputs come from a pass of their own.
        outputs = self.predict(inputs, layers)
        count = row_count(inputs)

        def tapped(allowed: frozenset[str]) -> Trace:
            if self._measures == {} and allowed == {"risks"}:
                return Trace(outputs, {})
            is_apart = self._subject.can_map and self._batcher.one_at_a_time
            batches = list(single_rows(inputs, count)) if is_apart else [inputs]
            traces = [self._trace(each, allowed) for each in batches]
            return join_traces(traces, list(map(row_count, batches)), outputs)

        watch = with_cancellation(watch, self._subject.precision)
        return self._ladder.trace(inputs, watch, tapped, lambda: outputs)

    def verify(self, batches: Iterable[Arrays]) -> None:
        """One row may give a constant, but gradients cannot be watched if all of them do."""
        for batch in batches:
            if self._watch_gradients and not self._has_had_gradients:
                self.predict(batch, self._layers)
        if self._watch_gradients and not self._has_had_gradients:
            raise ConfigError("watch_gradients is set, but no output of the model has a gradient.")

    def _trace(self, inputs: Arrays, watch: frozenset[str]) -> Trace:
        with self._pass(backward=False):
            seen = self._watched(self._subject.tensors(inputs), (), watch)
        if self._measures is None:
            self._measures = seen.measures
        risks = _risks(self._measures, seen.taps, row_count(inputs))
        return Trace({}, risks, as_arrays(seen.decisions, to_numpy))

    def _watched(
        self, tensors: Mapping[str, Any], layers: tuple[str, ...], watch: Collection[str]
    ) -> Watched:
        if not watch:
            return Watched(self._subject(tensors, layers), {}, {}, {})
        if self._subject.maps_over(tensors):
            return map_over_rows(lambda row: self._watched(row, layers, watch), tensors)
        with self._tapped(tensors, row_count(tensors), watch) as taps:
            outputs = self._subject(tensors, layers)
        decisions = taps.decisions.decider.log.decisions()
        return Watched(outputs, taps.found, decisions, taps.measures())

    @contextmanager
    def _tapped(
        self, tensors: Mapping[str, Any], count: int, watch: Collection[str]
    ) -> Iterator[Taps]:
        taps = Taps(tensors.values(), count, self._measures, self._subject.submodules, watch)
        is_probed = "decisions" in watch
        with taps, self._branches.watched(taps.decisions.decider) if is_probed else nullcontext():
            yield taps

    @cached_property
    def _branches(self) -> Branches:
        return Branches(
            [self._subject.model, *self._subject.submodules.values()], self._note, floats_only=True
        )

    def gradient(self, inputs: Arrays, layers: tuple[str, ...], *weights: Arrays) -> Arrays | None:
        """The weights are for the outputs, the risks and the decisions."""
        slopes = partial(self._slopes, layers)
        return self._ladder.gradient(lambda: self._batcher.slopes(slopes, inputs, *weights))

    def explain(
        self, inputs: Arrays, layers: tuple[str, ...], wanted: Collection[str]
    ) -> dict[str, str]:
        if self._subject.can_map and (count := row_count(inputs)) > 1:
            each_rows = [self.explain(row, layers, wanted) for row in single_rows(inputs, count)]
            return {place: text for causes in each_rows for place, text in causes.items()}
        provenance = Provenance()
        watcher = Watcher(provenance, self._subject.submodules)
        outputs = self._outputs(inputs, layers, watcher)
        values = {
            name: watcher.value(each) for name, each in outputs.items() if torch.is_tensor(each)
        }
        return provenance.causes(values, wanted) if values.keys() & set(wanted) else {}

    def in_float64(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        def run(rows: Arrays) -> Arrays:
            with self._subject.fed_as(torch.float64):
                outputs = self._outputs(rows, layers, doubling)
            return {name: to_numpy(each) for name, each in outputs.items()}

        doubling = Doubling(own_type(inputs, self._subject.precision))
        randomness = self._randomness
        try:
            return self._batcher.through(run, inputs)
        finally:
            self._randomness = randomness

    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        def run(rows: Arrays) -> Arrays:
            subject, tensors = self._subject, self._subject.tensors(rows)
            walker = Walker(subject.model, subject.submodules, weights, visit, self._memory)
            for name, tensor in tensors.items():
                walker.begin(tensor, rows[name])
            with self._pass(backward=False), walker:
                outputs = subject(tensors)
            return {name: to_numpy(walker.in_float32(each)) for name, each in outputs.items()}

        return self._batcher.through(run, inputs)

    @cached_property
    def _memory(self) -> Memory:
        return Memory(self._subject.model)

    def _slopes(
        self,
        layers: tuple[str, ...],
        inputs: Arrays,
        by_output: Arrays,
        by_risk: Arrays,
        by_decision: Arrays,
    ) -> dict[str, Array]:
        tensors = self._subject.tensors(inputs)
        floats = _differentiated(tensors, self._constant)
        # The first call asks whether there are gradients, and a decision's may be all there is.
        if by_decision or self._ladder.has_gradients is None:
            watch = self._ladder.watched
        else:
            watch = self._ladder.watched & {"risks"} if by_risk else frozenset()
        with self._pass(backward=True):
            outputs, found, decisions, _ = self._watched(tensors, layers, watch)
        reached = [*outputs.values(), *(each.distances for each in decisions.values())]
        if not floats or not (self._ladder.has_gradients or any(map(_has_gradient, reached))):
            return {}
        pairs = [(outputs[name], w) for name, w in by_output.items() if name in outputs]
        pairs += [(found[name].headroom, w) for name, w in by_risk.items() if name in found]
        pairs += list(weighed(decisions, by_decision))
        pairs = [(target, weight) for target, weight in pairs if _has_gradient(target)]
        if not pairs:
            return {name: np.zeros(inputs[name].shape) for name in floats}
        weights = [torch.tensor(w).to(target).reshape(target.shape) for target, w in pairs]
        targets = [target for target, _ in pairs]
        slopes = torch.autograd.grad(
            targets, list(floats.values()), weights, materialize_grads=True
        )
        return {name: to_numpy(slope) for name, slope in zip(floats, slopes, strict=True)}

    def _outputs(
        self, inputs: Arrays, layers: tuple[str, ...], watcher: Any = None
    ) -> dict[str, Any]:
        """With gradients on, PyTorch takes other kernels. So those are a pass of their own."""
        run = self._subject if watcher else self._subject.as_deployed
        watcher = watcher or nullcontext()
        tensors, randomness, plain = self._subject.tensors(inputs), self._randomness, {}
        try:
            with self._pass(backward=False), watcher:
                plain = {} if self._needs_gradients else run(tensors, layers)
            self._needs_gradients = bool(self._needs_gradients)
        except RuntimeError:
            if not self._watch_gradients or self._needs_gradients is False:
                raise
        if not self._watch_gradients:
            return plain
        floats, self._randomness = _differentiated(tensors, self._constant), randomness
        with self._pass(backward=True), watcher:
            outputs = run(tensors, layers)
            outputs |= self._gradients(outputs, floats, row_count(inputs))
        self._needs_gradients = not plain
        with watcher:
            return outputs | {name: _worse(each, outputs[name]) for name, each in plain.items()}

    def _run(self, inputs: Arrays) -> Arrays:
        arrays = {n: to_output(o) for n, o in self._outputs(inputs, self._layers).items()}
        # Halves of a fixed batch would be refused. Confirming a row alone clears the others.
        return arrays if self._fixed_size else attribute_weight_gradients(arrays, inputs, self._run)

    def _gradients(
        self, outputs: Mapping[str, Any], floats: Mapping[str, Any], count: int
    ) -> dict[str, Any]:
        """Return `gradient/INPUT` for each float input, and 0 or NaN for the weights."""
        targets = [o for n, o in outputs.items() if _has_gradient(o) and n not in self._layers]
        incoming = [torch.from_numpy(incoming_gradient(o.shape, count)).to(o) for o in targets]
        weights = [each for each in self._subject.weights if each.requires_grad]
        sources = [*floats.values(), *weights]
        if targets:
            slopes = torch.autograd.grad(targets, sources, incoming, materialize_grads=True)
            self._has_had_gradients = True
        else:  # A guard has returned a constant.
            slopes = [torch.zeros_like(each) for each in sources]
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


def _risks(measures: Mapping[str, str], taps: Mapping[str, Tap], count: int) -> dict[str, Risk]:
    unvisited = Tap("", np.full(count, np.inf), np.zeros(count, bool))
    return {
        name: Risk(headroom=to_numpy(tap.headroom), reached=to_numpy(tap.reached), measure=measure)
        for name, measure in measures.items()
        for tap in [taps.get(name, unvisited)]
    }


def _differentiated(tensors: Mapping[str, Any], constant: str | None) -> dict[str, Any]:
    return {
        name: each.requires_grad_()
        for name, each in tensors.items()
        if each.is_floating_point() and name != constant
    }


def _has_gradient(output: Any) -> bool:
    return bool(getattr(output, "requires_grad", False))


def _worse(plain: Any, watched: Any) -> Any:
    """Return the plain pass's values, but for any that are finite only there."""
    if not _has_gradient(watched) or plain.shape != watched.shape:
        return plain
    return torch.where(plain.isfinite() & ~watched.isfinite(), watched.detach(), plain)
