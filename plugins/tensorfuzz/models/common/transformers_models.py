"""What exports of a Transformers model keep of it, whether it is live or loaded from files."""

from dataclasses import replace
from typing import Any

from tensorfuzz import ModelInfo
from tensorfuzz.models.common.tokenising import token_inputs

_MEDIA_INPUTS = {"input_features", "input_values", "pixel_values"}
_SIDE_OUTPUTS = ("*hidden_state*", "*attentions*", "pooler_output", "*_embeds", "extract_features")
_ALIASES = {
    "token_embeddings": "last_hidden_state",
    "last_hidden_state": "encoder_last_hidden_state",
}
# These feed their decoder the input itself, if it is given nothing else.
_SELF_FEEDING = ("bart", "bigbird_pegasus", "fsmt", "led", "mbart", "mvp", "plbart")


def is_transformer(model: Any) -> bool:
    return any(each.__name__ == "PreTrainedModel" for each in type(model).__mro__)


def takes_tensors(model: ModelInfo | None) -> bool:
    """Then it stands for one pass of its source, and neither tokenises nor generates."""
    if not (model and model.inputs):
        return False
    types = [spec.dtype for spec in model.inputs.values()]
    is_typed = all(each is not None and each.kind != "T" for each in types)
    return bool(is_typed or token_inputs(model) or _MEDIA_INPUTS & model.inputs.keys())


def wants_the_encoder(config: Any, export: ModelInfo | None) -> bool:
    """An encoder and its decoder are usually exported apart."""
    if not (getattr(config, "is_encoder_decoder", False) and takes_tensors(export)):
        return False
    has_decoder = any("decoder" in name for name in (export and export.inputs) or ())
    return not (has_decoder or config.model_type in _SELF_FEEDING)


def with_side_outputs(info: ModelInfo, config: Any, more: tuple[str, ...] = ()) -> ModelInfo:
    """Say which outputs an export may leave out, and what else it may call them."""
    optional = (*_SIDE_OUTPUTS, *more, *(["logits"] if config.model_type in _SELF_FEEDING else []))
    return replace(info, optional_outputs=optional, aliases=_ALIASES)
