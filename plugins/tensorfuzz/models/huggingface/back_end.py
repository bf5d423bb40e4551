"""Options and hooks of a Hugging Face text model."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt, PrivateAttr

from tensorfuzz import Arrays, Context, InputSpec, ModelInfo, Plugin, hookimpl
from tensorfuzz.models.common.extras import require
from tensorfuzz.models.common.naming import choose_layers
from tensorfuzz.models.common.sources import path_or
from tensorfuzz.models.numerics.precision import Precision
from tensorfuzz.models.numerics.provenance import Provenance

if TYPE_CHECKING:
    from tensorfuzz.models.huggingface.tasks import TextModel

# Attention and logits take memory by the square of the length and by the vocabulary.
_ROWS_AT_ONCE = 64


class HuggingFace(Plugin):
    """A classifier, encoder or generator of text, by its name on the hub or from a folder."""

    name: str | None = None
    """Its name on the hub, in place of `path`."""
    path: Path | None = None
    task: Literal["classifier", "encoder", "causal", "seq2seq"] | None = None
    """Default: what the model's config says it is."""
    max_new_tokens: PositiveInt = 16
    """How much a generator writes. It always takes the likeliest token."""
    precision: Literal["float32", Precision] | None = None
    """Default: the type that the weights are stored in."""
    device: str = "cpu"
    """A PyTorch device, such as "cuda"."""
    layers: tuple[str, ...] = ()
    """Hidden states to add to the outputs: `hidden_0` and so on, or a pattern."""
    allow_code: bool = False
    """Run the code that comes with a model. Only for models that you trust."""

    _model: "TextModel" = PrivateAttr()
    _chosen: list[str] = PrivateAttr()

    _has_one_source = path_or("name")

    @hookimpl
    def setup(self, context: Context) -> None:
        require("huggingface", "transformers", "torch")
        from tensorfuzz.models.huggingface.loading import load
        from tensorfuzz.models.huggingface.tasks import TextModel

        source = self.name or str(self.path)
        loaded = load(source, self.task, self.precision, self.device, self.allow_code, context.note)
        self._model = TextModel(*loaded, self.max_new_tokens)
        self._chosen = choose_layers(self.layers, self._model.layers)

    @hookimpl
    def describe(self) -> ModelInfo:
        optional = InputSpec(required=False)
        return ModelInfo(
            inputs=dict.fromkeys(("text", "input_ids", "attention_mask"), optional),
            layers=tuple(name for name in self._model.layers if name not in self._chosen),
            max_batch_size=_ROWS_AT_ONCE,
            mode=self._model.mode,
        )

    @hookimpl
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        return self._model.predict(inputs, [*self._chosen, *layers])

    @hookimpl
    def explain(
        self, inputs: Arrays, layers: tuple[str, ...], outputs: tuple[str, ...]
    ) -> dict[str, str]:
        from tensorfuzz.models.torch.causes import Watcher

        provenance = Provenance()
        with Watcher(provenance, self._model.submodules):
            results = self.predict(inputs, layers)
        return provenance.causes(provenance.recognised(results), outputs)
