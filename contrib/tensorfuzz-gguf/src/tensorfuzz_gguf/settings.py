"""The metadata that is compared with the source's config."""

import llama_cpp

from tensorfuzz.sdk.decoders import Setting, SettingName
from tensorfuzz_gguf.file import GgufFile
from tensorfuzz_gguf.runtime import Model

# Each key follows the architecture's name. llama.cpp takes an override only in the key's own type.
ARITHMETIC: dict[SettingName, tuple[str, type[int | float]]] = {
    "norm_epsilon": ("attention.layer_norm_rms_epsilon", float),
    "rope_base": ("rope.freq_base", float),
    "rope_scale": ("rope.scaling.factor", float),
    "rope_original_length": ("rope.scaling.original_context_length", int),
    "sliding_window": ("attention.sliding_window", int),
    "experts_used": ("expert_used_count", int),
    "attention_softcap": ("attn_logit_softcapping", float),
    "logit_softcap": ("final_logit_softcapping", float),
}
_START, _END = "tokenizer.ggml.bos_token_id", "tokenizer.ggml.eos_token_id"


def settings_of(file: GgufFile, model: Model) -> dict[SettingName, Setting]:
    def setting(suffix: str) -> Setting:
        key = f"{file.architecture}.{suffix}"
        return Setting(key, file.metadata.get(key))

    settings = {name: setting(suffix) for name, (suffix, _) in ARITHMETIC.items()}
    settings["context_length"] = setting("context_length")
    if settings["norm_epsilon"].value is None:
        settings["norm_epsilon"] = setting("attention.layer_norm_epsilon")
    if not setting("expert_count").value:
        del settings["experts_used"]
    if any(each.name.startswith("rope_f") for each in file.tensors):
        del settings["rope_scale"]  # The converter has worked it into a table.
    if "tokenizer.ggml.tokens" in file.metadata:
        end, vocabulary = file.metadata.get(_END), model.vocabulary
        # llama.cpp also stops at any token that is spelt like the end of a turn.
        every = range(model.vocabulary_size)
        stops = frozenset(n for n in every if llama_cpp.llama_vocab_is_eog(vocabulary, n))
        settings["start_token"] = Setting(_START, file.metadata.get(_START))
        settings["end_tokens"] = Setting(_END, None if end is None else frozenset({end}))
        settings["stop_tokens"] = Setting(_END, stops)
    # Some architectures give a value for each layer, which has no one counterpart.
    return {name: each for name, each in settings.items() if not isinstance(each.value, list)}
