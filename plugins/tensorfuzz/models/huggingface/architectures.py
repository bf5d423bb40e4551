"""Reads from a model's config what it is for, and which class loads it."""

import re
from typing import Any, NamedTuple

import transformers
from transformers.models.auto import modeling_auto

from tensorfuzz import ModelInfo
from tensorfuzz.models.common.transformers_models import takes_tensors, wants_the_encoder

_CLASSES = {
    "classifier": "AutoModelForSequenceClassification",
    "encoder": "AutoModel",
    "causal": "AutoModelForCausalLM",
    "seq2seq": "AutoModelForSeq2SeqLM",
}
_AUTO_HEADS = ("ForTokenClassification", "ForQuestionAnswering", "ForMaskedLM")
_HAS_A_HEAD = re.compile("For[A-Z]|Head")


class Architecture(NamedTuple):
    name: str
    kind: Any
    """The class that loads it."""
    task: str
    main_input: str

    @property
    def has_a_head(self) -> bool:
        return bool(_HAS_A_HEAD.search(self.name))


def architecture_of(config: Any, task: str | None, export: ModelInfo | None) -> Architecture:
    """`task` is the user's own. `export` is the model that this one is the source of, if any."""
    name = (config.architectures or [""])[0]
    own = getattr(transformers, name, None) if name else None
    main_input = getattr(own, "main_input_name", "input_ids")
    usual = _text_task(config, name, own) if main_input == "input_ids" else _media_task(name, own)
    if task is None and usual in ("causal", "seq2seq", "ctc") and takes_tensors(export):
        task = "encoder" if wants_the_encoder(config, export) else "forward"
    task = task or usual
    if task == "encoder":
        has_decoder = config.is_encoder_decoder or name.endswith("EncoderModel")
        is_separate = has_decoder and type(config) in modeling_auto.MODEL_FOR_TEXT_ENCODING_MAPPING
        kind = transformers.AutoModelForTextEncoding if is_separate else transformers.AutoModel
    elif task == "forward" or main_input != "input_ids":
        head = next((each for each in _AUTO_HEADS if name.endswith(each)), None)
        kind = own or getattr(transformers, f"AutoModel{head}" if head else _CLASSES[usual])
        task = task if task == "forward" else usual
    else:
        kind = getattr(transformers, _CLASSES[task])
    return Architecture(name, kind, task, main_input)


def _text_task(config: Any, name: str, own: Any) -> str:
    if name.endswith("ForSequenceClassification"):
        return "classifier"
    if name.endswith(_AUTO_HEADS):
        return "forward"
    if config.is_encoder_decoder and not name.endswith("EncoderModel"):
        return "seq2seq"
    if name in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values() or "CausalLM" in name:
        return "causal"
    return "forward" if own and _HAS_A_HEAD.search(name) else "encoder"


def _media_task(name: str, own: Any) -> str:
    if name.endswith("Classification"):
        return "classifier"
    if name.endswith("ForCTC"):
        return "ctc"
    if own.can_generate():
        return "seq2seq"
    if _HAS_A_HEAD.search(name):
        return "forward"
    return "encoder"
