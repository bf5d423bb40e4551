"""For back ends of language models. docs/language-models.md says how to write one."""

from tensorfuzz.sdk.decoders.back_end import DecoderBackEnd
from tensorfuzz.sdk.decoders.interface import (
    ChatTemplate,
    Decoder,
    Setting,
    SettingName,
    Tokeniser,
    TokeniserStep,
    Tokens,
)
from tensorfuzz.sdk.decoders.memory import require_memory

__all__ = [
    "ChatTemplate",
    "Decoder",
    "DecoderBackEnd",
    "Setting",
    "SettingName",
    "Tokeniser",
    "TokeniserStep",
    "Tokens",
    "require_memory",
]
