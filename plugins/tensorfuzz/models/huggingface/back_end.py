"""Options and hooks of a Hugging Face model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PositiveInt, PrivateAttr

from tensorfuzz import (
    Arrays,
    Context,
    ModelInfo,
    Narrowing,
    Plugin,
    Processor,
    Trace,
    Visit,
    Vocabulary,
    Weight,
    hookimpl,
)
from tensorfuzz.models.common.extras import require
from tensorfuzz.models.common.processors import fitted_to
from tensorfuzz.models.common.transformers_models import takes_tensors, with_side_outputs
from tensorfuzz.models.common.vocabulary import vocabulary_of
from tensorfuzz.models.numerics.compilers import without_dynamo
from tensorfuzz.models.numerics.provenance import Provenance
from tensorfuzz.sdk import Ladder, choose_layers, low_precision_format, path_or
from tensorfuzz.sdk.copies import Precision, SourceOfCopy, keeping_needs_precision, verify_copy
from tensorfuzz.sdk.decoders import Decoder
from tensorfuzz.sdk.decoders.runner import DECODER, DecoderRunner

if TYPE_CHECKING:
    from tensorfuzz.models.huggingface.loading import Loaded
    from tensorfuzz.models.huggingface.media import MediaModel
    from tensorfuzz.models.huggingface.tasks import TextModel

# Attention and logits take memory by the square of the length and by the vocabulary.
_ROWS_AT_ONCE = 64


class HuggingFace(Plugin):
    """A model of text, images or speech, by its name on the hub or from a folder."""

    name: str | None = None
    """Its name on the hub, in place of `path`."""
    path: Path | None = None
    task: Literal["classifier", "encoder", "forward", "causal", "seq2seq"] | None = None
    """Default: what the model's config says it is."""
    max_new_tokens: PositiveInt = 16
    """How much a generator writes. It always takes the likeliest token."""
    precision: Literal["float32", Precision] | None = None
    """Default: the type that the weights are stored in, and float32 for a reference."""
    keep_float32: tuple[str, ...] = ()
    """Submodules that the copy leaves in float32, by name or pattern."""
    device: str = "cpu"
    """A PyTorch device, such as "cuda"."""
    layers: tuple[str, ...] = ()
    """Hidden states to add to the outputs: `hidden_0` and so on, or a pattern."""
    allow_code: bool = False
    """Run the code that comes with a model. Only for models that you trust."""

    _model: "TextModel | MediaModel" = PrivateAttr()
    _loaded: "Loaded" = PrivateAttr()
    _processor: Any = None
    _memory: Any = None
    _ladder: Ladder = PrivateAttr()
    _unchecked: tuple[str, ...] = ()
    _source_of_copy: SourceOfCopy | None = None
    _chosen: list[str] = PrivateAttr()
    _narrowing: Narrowing | None = None
    _context: Context = PrivateAttr()
    _is_decoder: bool = False
    _text: DecoderRunner | None = None

    _has_one_source = path_or("name")
    _keeps_in_a_copy = keeping_needs_precision()

    @hookimpl
    def setup(self, context: Context) -> None:
        require("huggingface", "transformers", "torch")
        from tensorfuzz.models.huggingface.loading import Request, load
        from tensorfuzz.models.huggingface.low_precision import keep_layers
        from tensorfuzz.models.huggingface.media import MediaModel
        from tensorfuzz.models.huggingface.tasks import TextModel
        from tensorfuzz.models.torch.decoder import beside_an_export, is_decoder

        source, self._context = self.name or str(self.path), context
        # A checkpoint that is stored in low precision would otherwise round as the export does.
        precision = self.precision or ("float32" if context.partner else None)
        request = Request(
            source, self.task, precision, self.device, self.allow_code, context.partner
        )
        self._loaded = loaded = load(request, context.note)
        kind = TextModel if loaded.model.main_input_name == "input_ids" else MediaModel
        self._model, self._processor = kind(loaded, self.max_new_tokens), loaded.processor
        self._is_decoder, self._text = is_decoder(loaded.model), None
        self._text = beside_an_export(self.decoder, context, self.max_new_tokens)
        self._chosen = choose_layers(self.layers, self._model.layers)
        self._unchecked, self._memory = loaded.unchecked, None
        is_copy, self._ladder = low_precision_format(self.precision), Ladder(context.note)
        self._narrowing = keep_layers(loaded, request, self.keep_float32) if is_copy else None
        self._source_of_copy = (
            SourceOfCopy(self, context, lambda: {"precision": "float32"}) if is_copy else None
        )

    @hookimpl
    def decoder(self) -> Decoder | None:
        from tensorfuzz.models.torch.decoder import TransformersDecoder

        if self._text:
            return self._text.decoder
        model = self._model.submodules[""]
        return TransformersDecoder(model, self._processor) if self._is_decoder else None

    @hookimpl
    def vocabulary(self) -> Vocabulary | None:
        return vocabulary_of(self._processor)

    @hookimpl
    def processor(self, model: ModelInfo) -> Processor | None:
        if model.inputs == self._model.takes.inputs and not takes_tensors(model):
            return None
        origin = f"of {self.name or Path(self.path or '').name}"
        return fitted_to(model, self._processor, origin, self._model.most_tokens)

    @hookimpl
    def describe(self) -> ModelInfo:
        if self._text:
            return self._text.describe()
        info = replace(
            self._model.takes,
            traits=(DECODER,) if self._is_decoder else (),
            layers=tuple(name for name in self._model.layers if name not in self._chosen)
            + tuple(self._model.vocabularies),
            vocabularies=self._model.vocabularies,
            weight_count=self._model.submodules[""].num_parameters(),
            max_batch_size=_ROWS_AT_ONCE,
            mode=self._model.mode,
            precision=self.precision or self._model.precision,
            diagnostics=self._model.diagnostics,
            summaries=self._model.summaries,
            values=self._model.values,
            narrowing=self._narrowing,
            unchecked=self._unchecked,
        )
        return with_side_outputs(info, self._model.submodules[""].config, ("sentence_embedding",))

    @hookimpl
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        from tensorfuzz.models.huggingface.outputs import joined
        from tensorfuzz.models.torch.tensors import to_numpy

        if self._text:
            return self._text.predict(inputs, layers)
        return joined(self._model.parts(inputs, [*self._chosen, *layers]), to_numpy)

    @hookimpl
    def trace(self, inputs: Arrays, layers: tuple[str, ...], watch: frozenset[str]) -> Trace:
        from tensorfuzz.models.huggingface.decisions import decisions_of

        outputs, model = self.predict(inputs, layers), self._model
        if "risks" in watch:
            self._context.note("This back end cannot watch risky operations.")
        if self._text or "decisions" not in watch:
            return Trace(outputs, {})

        def tapped(allowed: frozenset[str]) -> Trace:
            return Trace(outputs, {}, decisions_of(model.submodules, model.feeds(inputs), allowed))

        return self._ladder.trace(inputs, watch - {"risks"}, tapped, lambda: outputs)

    @hookimpl
    def verify(self, batches: Sequence[Arrays]) -> None:
        if self._source_of_copy:
            verify_copy(self, batches, self._context, source_precision="float32")

    @hookimpl
    def run_code(self, code: ModuleType, batches: Sequence[Arrays]) -> list[Arrays]:
        from tensorfuzz.models.huggingface.low_precision import made_by
        from tensorfuzz.models.huggingface.outputs import joined
        from tensorfuzz.models.torch.tensors import to_numpy

        plain = type(self._model)(made_by(code, self._loaded), self.max_new_tokens)
        return [joined(plain.parts(batch, self._chosen), to_numpy) for batch in batches]

    @hookimpl
    def explain(
        self, inputs: Arrays, layers: tuple[str, ...], outputs: tuple[str, ...]
    ) -> dict[str, str]:
        from tensorfuzz.models.torch.causes import Watcher

        provenance = Provenance()
        with (watcher := Watcher(provenance, self._model.submodules)):
            parts = list(self._model.parts(inputs, [*self._chosen, *layers]))
        causes = dict[str, str]()
        for _, results in parts:
            values = {name: watcher.value(each) for name, each in results.items() if name != "text"}
            causes |= provenance.causes(values, outputs)
        return causes

    @hookimpl
    def in_float64(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        from tensorfuzz.models.torch.doubling import Doubling

        with Doubling(self.precision or "float32"):
            return self.predict(inputs, layers)

    @hookimpl
    def weights(self) -> dict[str, Weight]:
        from tensorfuzz.models.torch.weights import weights_of

        return {} if self._source_of_copy else weights_of(self._model.submodules[""])

    @hookimpl
    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        from tensorfuzz.models.huggingface.outputs import joined
        from tensorfuzz.models.torch.tensors import to_numpy
        from tensorfuzz.models.torch.walk import Memory, Walker

        if self._source_of_copy and weights is not None:
            return self._source_of_copy.walk(inputs, visit)
        layers = self._model.submodules
        self._memory = self._memory or Memory(layers[""])
        with without_dynamo(), (walker := Walker(layers[""], layers, weights, visit, self._memory)):
            parts = list(self._model.parts(inputs, self._chosen))
        return joined(parts, lambda output: to_numpy(walker.in_float32(output)))

    @hookimpl
    def close(self) -> None:
        if self._source_of_copy:
            self._source_of_copy.close()
