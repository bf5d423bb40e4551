"""Reads a Hugging Face tokeniser's tokens as the texts that give them."""

from typing import Any

from tensorfuzz import Vocabulary


def vocabulary_of(tokenizer: Any) -> Vocabulary | None:
    if not hasattr(tokenizer, "get_vocab"):
        return None
    special = dict.fromkeys([*tokenizer.all_special_tokens, *sorted(tokenizer.get_added_vocab())])
    ids = sorted(tokenizer.get_vocab().values())
    texts = (each.removeprefix("##").strip() for each in tokenizer.batch_decode([[n] for n in ids]))
    # A token that is part of a character has no text.
    words = (each for each in texts if each and each not in special and "\ufffd" not in each)
    return Vocabulary(words=tuple(dict.fromkeys(words)), special=tuple(special))
