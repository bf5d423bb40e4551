"""For back ends of language models. docs/language-models.md says how to write one."""

from tensorfuzz.sdk.decoders.interface import (
    ChatTemplate,
    Decoder,
    Setting,
    SettingName,
    Tokeniser,
    TokeniserStep,
    Tokens,
)

__all__ = [
    "ChatTemplate",
    "Decoder",
    "Setting",
    "SettingName",
    "Tokeniser",
    "TokeniserStep",
    "Tokens",
]
