"""Helpers for the plugins that read text."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import regex

from tensorfuzz import Arrays, ConfigError, Context
from tensorfuzz._outputs import choose_outputs

ATTENTION_MASK = "attention_mask"

# These scripts put no spaces between words, so each of their characters counts as one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = regex.compile(rf"{_UNSPACED}|[\w--{_UNSPACED}]+", regex.VERSION1)
_TOKEN = regex.compile(rf"{_WORD.pattern}|\S", regex.VERSION1)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")


def words_of(text: str) -> list[str]:
    """Return the words, with case and Unicode's ways of spelling one character folded away."""
    return _WORD.findall(_folded(text))


def tokens_of(text: str) -> list[str]:
    """Likewise, with each mark of punctuation as a word of its own."""
    return _TOKEN.findall(_folded(text))


def text_outputs(option: str | Sequence[str] | None, context: Context, key: str) -> list[str]:
    names = choose_outputs(option, context, key, "T")
    if not names:
        raise ConfigError(f"{key}: none of the outputs {list(context.seed_outputs)} is text.")
    return names


def texts_of(outputs: Arrays, names: Sequence[str]) -> list[str]:
    """Return one string for each row: all that it has in these outputs, line by line."""
    columns = [outputs[name].reshape(len(outputs[name]), -1).tolist() for name in names]
    return ["\n".join(text for part in row for text in part) for row in zip(*columns, strict=True)]


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text. Save it with that encoding.") from error


def read_lines(path: Path) -> dict[int, str]:
    """Return the lines that are not blank, by their number."""
    lines = enumerate(read_text(path).split("\n"), 1)
    return {number: line for number, line in lines if line.strip()}


def read_words(words: Sequence[str] | Path) -> list[str]:
    """Return the entries of a list, or of a file with one on each line."""
    entries = read_lines(words).values() if isinstance(words, Path) else words
    return list(dict.fromkeys(filter(None, (" ".join(entry.split()) for entry in entries))))
