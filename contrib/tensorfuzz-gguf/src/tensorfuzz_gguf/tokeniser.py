"""llama.cpp's own tokeniser, with the file's vocabulary and chat template."""

import ctypes
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llama_cpp

from tensorfuzz.sdk.decoders import ChatTemplate, Tokeniser, Tokens
from tensorfuzz_gguf.runtime import Model, tokenise

_PREFIX = "tokenizer.ggml"
_SPECIAL = (
    llama_cpp.LLAMA_TOKEN_ATTR_CONTROL
    | llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED
    | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
)
_TEMPLATE_VARIABLES = {
    "bos_token": "bos_token_id",
    "eos_token": "eos_token_id",
    "unk_token": "unknown_token_id",
    "pad_token": "padding_token_id",
}
# C++'s regular expressions recurse for each character of a word, and a long one ends the process.
_SAFE_LENGTH = 2000
_STACK_FOR_A_CHARACTER = 4096


class GgufTokeniser(Tokeniser):
    def __init__(self, model: Model, metadata: Mapping[str, Any]) -> None:
        self._model, vocabulary = model, model.vocabulary
        self.pieces = metadata[f"{_PREFIX}.tokens"]
        every = range(model.vocabulary_size)
        self.special = [
            n for n in every if llama_cpp.llama_vocab_get_attr(vocabulary, n) & _SPECIAL
        ]
        self.merges = metadata.get(f"{_PREFIX}.merges")
        adds_an_end = llama_cpp.llama_vocab_get_add_eos(vocabulary)
        self.keys = {
            "start and end tokens": f"{_PREFIX}.add_{'eos' if adds_an_end else 'bos'}_token",
            "special tokens": f"{_PREFIX}.token_type",
            "normaliser": f"{_PREFIX}.{'model' if self.merges else 'add_space_prefix'}",
            "pre-tokeniser": f"{_PREFIX}.pre",
            "vocabulary": f"{_PREFIX}.tokens",
            "merges": f"{_PREFIX}.{'merges' if self.merges else 'scores'}",
            "chat template": "tokenizer.chat_template",
        }
        if jinja := metadata.get("tokenizer.chat_template"):
            ids = {name: metadata.get(f"{_PREFIX}.{k}") for name, k in _TEMPLATE_VARIABLES.items()}
            variables = {name: self.pieces[n] for name, n in ids.items() if n in every}
            self.chat_template = ChatTemplate(jinja=jinja, special_tokens=variables)
        self._known = set(self.pieces)
        self._missing_bytes = set[int]()
        if llama_cpp.llama_vocab_type(vocabulary) == llama_cpp.LLAMA_VOCAB_TYPE_SPM:
            self._missing_bytes = {n for n in range(256) if f"<0x{n:02X}>" not in self._known}

    def encode(self, text: str, framed: bool = True) -> list[int]:
        if self._missing_bytes:
            self._require_tokens_for(text)
        if len(text) <= _SAFE_LENGTH:
            return tokenise(self._model, text, framed)
        usual = threading.stack_size(_STACK_FOR_A_CHARACTER * len(text))
        try:
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(tokenise, self._model, text, framed).result()
        finally:
            threading.stack_size(usual)

    def decode(self, tokens: Tokens) -> str:
        # `llama_detokenize` would also take out the spaces before punctuation.
        return b"".join(map(self._spelt, tokens)).decode(errors="replace")

    def _spelt(self, token: int, size: int = 64) -> bytes:
        if not 0 <= token < len(self.pieces):
            raise ValueError(f"there is no token {token} in a vocabulary of {len(self.pieces):,}")
        text = ctypes.create_string_buffer(size)
        vocabulary = self._model.vocabulary
        length = llama_cpp.llama_token_to_piece(vocabulary, int(token), text, size, 0, True)
        return text.raw[:length] if length >= 0 else self._spelt(token, -length)

    def _require_tokens_for(self, text: str) -> None:
        """SentencePiece spells an unknown character in bytes, and llama.cpp aborts without them."""
        characters = set(text.replace(" ", "\u2581")) | ({"\u2581"} if text else set())
        for character in sorted(characters - self._known):
            if not self._missing_bytes.isdisjoint(character.encode()):
                raise ValueError(
                    f"llama.cpp would abort, since {_PREFIX}.tokens has neither {character!r} nor "
                    "its bytes"
                )
