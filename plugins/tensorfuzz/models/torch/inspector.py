"""Runs a PyTorch model for the checks of its backward pass and its whole numbers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.nn.utils.stateless import _reparametrize_module

from tensorfuzz import Arrays
from tensorfuzz.models.numerics.places import RunningPlaces
from tensorfuzz.models.torch.integers import IntegerWatcher
from tensorfuzz.models.torch.recording import Recorder
from tensorfuzz.models.torch.subject import Subject
from tensorfuzz.models.torch.tensors import to_numpy
from tensorfuzz.sdk.inspection import Inspector, Recorded, See, split_weights


class TorchInspector(Inspector):
    def __init__(self, subject: Subject) -> None:
        self._subject, self._places = subject, RunningPlaces()
        self.batched = subject.batched

    def parameters(self) -> Arrays:
        model = self._subject.model
        if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
            return {}
        return {name: to_numpy(w).copy() for name, w in model.named_parameters() if w.requires_grad}

    def forward(self, inputs: Arrays) -> Arrays:
        tensors = self._subject.tensors(inputs)
        with self._pass(backward=True):
            try:
                outputs = self._call(tensors)
            except RuntimeError:  # Perhaps the forward pass itself takes gradients.
                _differentiated(tensors, [n for n, t in tensors.items() if t.is_floating_point()])
                outputs = self._call(tensors)
        return {name: to_numpy(each) for name, each in outputs.items()}

    def backward(self, inputs: Arrays, wanted: Sequence[str], incoming: Arrays) -> Arrays:
        tensors = self._subject.tensors(inputs)
        sources = _differentiated(tensors, wanted)
        with self._pass(backward=True):
            targets, weights = _weighted(self._call(tensors), incoming)
        slopes = [torch.zeros_like(each) for each in sources.values()]
        if targets:
            slopes = torch.autograd.grad(
                targets, [*sources.values()], weights, materialize_grads=True
            )
        return dict(zip(wanted, map(to_numpy, slopes), strict=True))

    def record(self, inputs: Arrays, wanted: Sequence[str], incoming: Arrays) -> list[Recorded]:
        tensors = self._subject.tensors(inputs)
        recorder = Recorder(_differentiated(tensors, wanted), self._places)
        with self._pass(backward=True), recorder:
            outputs = self._call(tensors, is_watched=True)
        return recorder.results(outputs.values(), *_weighted(outputs, incoming))

    def watch_integers(self, inputs: Arrays, see: See) -> Arrays:
        tensors = self._subject.tensors(inputs)
        with self._pass(backward=False), IntegerWatcher(see, self._places):
            outputs = self._subject(tensors)
        return {name: to_numpy(each) for name, each in outputs.items()}

    def _call(self, tensors: Mapping[str, Any], is_watched: bool = False) -> dict[str, Any]:
        subject, (own, weights) = self._subject, split_weights(tensors)
        with (
            _reparametrize_module(subject.model, weights, tie_weights=True)
            if weights
            else nullcontext()
        ):
            return subject(own) if is_watched or weights else subject.as_deployed(own, ())

    @contextmanager
    def _pass(self, backward: bool) -> Iterator[None]:
        """Every pass makes the same random draws, so that two of them can be compared."""
        self._subject.restore()
        with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(backward):
            torch.default_generator.manual_seed(0)
            yield


def _differentiated(tensors: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: tensors[name].requires_grad_() for name in names}


def _weighted(outputs: Mapping[str, Any], incoming: Arrays) -> tuple[list[Any], list[Any]]:
    names = [name for name in incoming if getattr(outputs[name], "requires_grad", False)]
    return [outputs[n] for n in names], [torch.tensor(incoming[n]).to(outputs[n]) for n in names]
