"""Options and hooks of a PyTorch model."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pydantic import PrivateAttr

from tensorfuzz import Arrays, Context, ModelInfo, Plugin, Processor, Trace, Visit, Weight, hookimpl
from tensorfuzz.models.common.extras import require
from tensorfuzz.models.common.processors import beside, of_a_live_model, tokeniser_of_a_live_model
from tensorfuzz.models.common.transformers_models import (
    is_transformer,
    wants_the_encoder,
    with_side_outputs,
)
from tensorfuzz.models.numerics.compilers import EAGER_SELF
from tensorfuzz.sdk import low_precision_format, path_or
from tensorfuzz.sdk.copies import Precision, SourceOfCopy, keeping_needs_precision, verify_copy
from tensorfuzz.sdk.decoders import Decoder
from tensorfuzz.sdk.decoders.runner import DECODER, MAX_NEW_TOKENS, DecoderRunner
from tensorfuzz.sdk.inspection import Inspector

if TYPE_CHECKING:
    from tensorfuzz.models.torch.passes import Passes
    from tensorfuzz.models.torch.subject import Subject


class Torch(Plugin):
    """A PyTorch module, an exported program, or a function of tensors."""

    path: Path | None = None
    module: Callable[..., Any] | None = None
    """A live one or `file.py:name`, in place of `path`."""
    batched: bool = True
    """False: a call takes one example, with no batch axis, and may return any shapes."""
    training: bool = False
    """Run a copy in training mode. Otherwise the module is in eval mode until the run ends."""
    eager: bool = False
    """Run it as if `torch.compile` had not been called."""
    precision: Precision | None = None
    """Run a copy whose weights and inputs have this type."""
    keep_float32: tuple[str, ...] = ()
    """Submodules, or "inputs", that the copy leaves in float32, by name or pattern."""
    device: str | None = None
    """Run a copy on this device. Default: where the weights are."""
    layers: tuple[str, ...] = ()
    """Submodules whose results to add to the outputs, by name or pattern."""
    risky_operations: bool = True
    """Watch the operations that have a limited domain or range, and steer towards their edges."""
    watch_gradients: bool = False
    """Add the gradients of the inputs and weights to the outputs, for `nonfinite` to check."""
    allow_code: bool = False
    """Load pickles and TorchScript, which run code from the file. Only for files that you trust."""

    _subject: "Subject | None" = None
    _passes: "Passes" = PrivateAttr()
    _info: ModelInfo = PrivateAttr()
    _model: Any = None
    _source_of_copy: SourceOfCopy | None = None
    _context: Context = PrivateAttr()
    _is_decoder: bool = False
    _text: DecoderRunner | None = None

    _has_one_source = path_or("module")
    _keeps_in_a_copy = keeping_needs_precision()

    @hookimpl
    def eager_options(self) -> dict[str, bool] | None:
        if self.eager or "torch._dynamo" not in sys.modules:  # Then nothing has been compiled.
            return None
        from tensorfuzz.models.torch.compiled import uses_dynamo

        return EAGER_SELF if uses_dynamo(self.module) else None

    @hookimpl
    def setup(self, context: Context) -> None:
        require("torch", "torch")
        from tensorfuzz.models.torch.decoder import beside_an_export, is_decoder
        from tensorfuzz.models.torch.files import load
        from tensorfuzz.models.torch.passes import Passes
        from tensorfuzz.models.torch.subject import Subject

        model: Any = load(self.path, self.allow_code) if self.path else self.module
        if (
            is_transformer(model)
            and _has_decoder(model)
            and wants_the_encoder(model.config, context.partner)
        ):
            model = model.get_encoder()
        self._model = model
        self._subject = Subject(
            model,
            self.training,
            self.precision,
            self.device,
            self.layers,
            self.keep_float32,
            self.eager,
            self.batched,
        )
        self._info = self._subject.describe()
        if is_transformer(model):
            self._info = with_side_outputs(self._info, model.config)
        self._passes = Passes(self._subject, context, self.risky_operations, self.watch_gradients)
        self._context = context
        self._source_of_copy = (
            SourceOfCopy(self, context, self._as_source)
            if low_precision_format(self.precision)
            else None
        )
        self._subject.enter()
        self._is_decoder, self._text = is_decoder(model) and not self.training, None
        self._text = beside_an_export(self.decoder, context, MAX_NEW_TOKENS)
        if self._subject.couples_rows:
            context.note(
                "The model takes quantisation scales from its batch, so it runs a row at a time."
            )

    @hookimpl
    def verify(self, batches: Sequence[Arrays]) -> None:
        from tensorfuzz.models.torch.subject import deep_copy

        if not self._text:
            self._passes.verify(batches)
        if self.precision:
            verify_copy(
                self, batches, self._context, lambda source: {"module": deep_copy(source._model)}
            )

    @hookimpl
    def processor(self, model: ModelInfo) -> Processor | None:
        if is_transformer(self._model) and not self.path:
            return of_a_live_model(self._model, model, self._context.note)
        return beside(self.path, model, self._context.note) if self.path else None

    @hookimpl
    def describe(self) -> ModelInfo:
        if self._text:
            return self._text.describe()
        traits = (DECODER,) if self._is_decoder else ()
        return replace(self._info, takes_one_row=self._passes.takes_one_row, traits=traits)

    @hookimpl
    def decoder(self) -> Decoder | None:
        from tensorfuzz.models.torch.decoder import TransformersDecoder

        if self._text:
            return self._text.decoder
        if not (self._is_decoder and self._subject):
            return None
        return TransformersDecoder(self._subject.model, tokeniser_of_a_live_model(self._model))

    @hookimpl
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        return (self._text or self._passes).predict(inputs, layers)

    @hookimpl
    def trace(self, inputs: Arrays, layers: tuple[str, ...], watch: frozenset[str]) -> Trace:
        if self._text:
            return Trace(self._text.predict(inputs, layers), {})
        return self._passes.trace(inputs, layers, watch)

    @hookimpl
    def gradient(
        self,
        inputs: Arrays,
        layers: tuple[str, ...],
        output_weights: Arrays,
        risk_weights: Arrays,
        decision_weights: Arrays,
    ) -> Arrays | None:
        return self._passes.gradient(inputs, layers, output_weights, risk_weights, decision_weights)

    @hookimpl
    def explain(
        self, inputs: Arrays, layers: tuple[str, ...], outputs: tuple[str, ...]
    ) -> Mapping[str, str] | None:
        return self._passes.explain(inputs, layers, outputs)

    @hookimpl
    def in_float64(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        if self._text:
            raise NotImplementedError("the model writes text")
        return self._passes.in_float64(inputs, layers)

    @hookimpl
    def weights(self) -> dict[str, Weight]:
        from tensorfuzz.models.torch.weights import weights_of

        return {} if self._source_of_copy or not self._subject else weights_of(self._subject.model)

    @hookimpl
    def inspector(self) -> Inspector | None:
        from tensorfuzz.models.torch.inspector import TorchInspector

        return TorchInspector(self._subject) if self._subject and not self._text else None

    @hookimpl
    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        if self._source_of_copy and weights is not None:
            return self._source_of_copy.walk(inputs, visit)
        return self._passes.walk(inputs, weights, visit)

    @hookimpl
    def run_code(self, code: ModuleType, batches: Sequence[Arrays]) -> list[Arrays]:
        from tensorfuzz.models.torch.passes import Passes

        assert self._subject is not None
        subject = self._subject.with_module(code.convert(self._model))
        passes = Passes(subject, self._context, False, self.watch_gradients)
        return [passes.predict(batch, ()) for batch in batches]

    def _as_source(self) -> dict[str, Any]:
        from tensorfuzz.models.torch.subject import deep_copy

        return {"precision": None, "path": None, "module": deep_copy(self._model)}

    @hookimpl
    def close(self) -> None:
        if self._source_of_copy:
            self._source_of_copy.close()
        if self._subject:
            self._subject.leave()


def _has_decoder(model: Any) -> bool:
    """Whisper's classifier has the config of a model with one, and takes no input for it."""
    return "decoder_input_ids" in inspect.signature(model.forward).parameters
