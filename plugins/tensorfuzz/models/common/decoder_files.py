"""A language model's tokeniser and settings, as Transformers saves them."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from tensorfuzz.sdk.decoders import ChatTemplate, Setting, SettingName, Tokeniser, Tokens

# Each setting's names in a config. The first that is there counts.
_KEYS: dict[SettingName, tuple[str, ...]] = {
    "context_length": ("max_position_embeddings", "n_positions"),
    "norm_epsilon": ("rms_norm_eps", "layer_norm_epsilon", "layer_norm_eps", "norm_eps"),
    "rope_base": ("rope_theta",),
    "rope_scale": ("factor",),
    "rope_original_length": ("original_max_position_embeddings",),
    "sliding_window": ("sliding_window",),
    "experts_used": ("num_experts_per_tok",),
    "attention_softcap": ("attn_logit_softcapping",),
    "logit_softcap": ("final_logit_softcapping",),
}
# These stretch the same way at every length, so their original length is no turning point.
_STEADY_ROPES = ("llama3", "yarn")


class SavedTokeniser(Tokeniser):
    """It tokenises as `tokenizer.json` says. Transformers may leave out steps of that file."""

    def __init__(self, loaded: Any, file: Path | None) -> None:
        """`loaded` is what Transformers makes of the folder."""
        import tokenizers

        self._as_loaded = loaded.backend_tokenizer.to_str()
        saved = file.read_text(encoding="utf-8") if file else self._as_loaded
        self._own = tokenizers.Tokenizer.from_str(saved)
        self._own.no_padding()
        self._own.no_truncation()
        self._definition = self._own.to_str()
        added = sorted(loaded.added_tokens_decoder.items())  # Some are only in the folder's config.
        self._own.add_tokens([t for _, t in added if self._own.token_to_id(t.content) is None])
        by_id = {number: piece for piece, number in self._own.get_vocab().items()}
        self.pieces = [by_id.get(number, "") for number in range(max(by_id) + 1)]
        self.special = sorted(self._own.get_added_tokens_decoder())
        merges = self._parts["model"].get("merges")
        self.merges = merges and [" ".join(each) for each in merges]
        self.keys = {
            "start and end tokens": "post_processor in tokenizer.json",
            "special tokens": "added_tokens in tokenizer.json",
            "normaliser": "normalizer in tokenizer.json",
            "pre-tokeniser": "pre_tokenizer in tokenizer.json",
            "vocabulary": "model.vocab in tokenizer.json",
            "merges": "model.merges in tokenizer.json",
            "chat template": "chat_template",
        }
        template = loaded.chat_template
        if template := template.get("default") if isinstance(template, Mapping) else template:
            self.chat_template = ChatTemplate(
                jinja=template, special_tokens=loaded.special_tokens_map
            )
        self.start_token, self.end_token = loaded.bos_token_id, loaded.eos_token_id

    @cached_property
    def _parts(self) -> dict[str, Any]:
        return dict(json.loads(self._definition))

    def encode(self, text: str, framed: bool = True) -> list[int]:
        return list(self._own.encode(text, add_special_tokens=framed).ids)

    def decode(self, tokens: Tokens) -> str:
        return str(self._own.decode(list(tokens), skip_special_tokens=False))

    def is_copy_of(self, other: Tokeniser) -> bool:
        if not isinstance(other, SavedTokeniser):
            return False
        return self._definition in (other._definition, other._as_loaded)


def settings_of(
    config: Mapping[str, Any], generation: Mapping[str, Any], tokeniser: SavedTokeniser | None
) -> dict[SettingName, Setting]:
    """Take what `config.json` and `generation_config.json` hold."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    rope = rope.get("full_attention", rope)
    known = {**config, **rope}
    if rope.get("rope_type", rope.get("type")) in _STEADY_ROPES:
        known.pop("original_max_position_embeddings", None)
    if config.get("use_sliding_window") is False:
        known.pop("sliding_window", None)
    settings = dict[SettingName, Setting]()
    for name, keys in _KEYS.items():
        if key := next((each for each in keys if known.get(each) is not None), None):
            settings[name] = Setting(key, known[key])
    start = tokeniser.start_token if tokeniser else config.get("bos_token_id")
    if start is not None:
        settings["start_token"] = Setting("bos_token", start)
    stops = _as_set(generation.get("eos_token_id")) or _as_set(config.get("eos_token_id"))
    if stops:
        settings["stop_tokens"] = Setting("eos_token_id", stops)
    if ends := _as_set(tokeniser and tokeniser.end_token) or stops:
        settings["end_tokens"] = Setting("eos_token", ends)
    return settings


def _as_set(ids: Any) -> frozenset[int]:
    return frozenset([ids] if isinstance(ids, int) else ids or ())
