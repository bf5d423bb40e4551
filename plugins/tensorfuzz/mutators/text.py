"""Mutators for columns of text."""

import re
import string
from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np
from numpy.random import Generator
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Context, Corpus, Plugin, hookimpl
from tensorfuzz._text import read_words
from tensorfuzz.mutators.sizes import telling_size

_CLASSES = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
_WORD = re.compile(r"\w+|[^\w\s]")

# Makes a child from a parent, given its column's name.
_Edit = Callable[[str, str, Random], str]


def _random(rng: Generator) -> Random:
    """Python's generator draws one number at a time ten times as fast as NumPy's."""
    return Random(int(rng.integers(2**63)))


def splice_text(parents: Array, partners: Array, rng: Generator) -> Array:
    """Join the start of one text to the end of the other."""
    random, children = _random(rng), []
    for pair in zip(parents.tolist(), partners.tolist(), strict=True):
        head, tail = pair if random.random() < 0.5 else pair[::-1]
        share = random.random()
        cut = share if random.random() < 0.5 else random.random()
        children.append(head[: round(share * len(head))] + tail[round(cut * len(tail)) :])
    return np.array(children, "T")


class TextMutator(Plugin):
    _max_lengths: dict[str, int] = PrivateAttr()
    _alphabets: dict[str, str] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        columns = context.columns
        self._max_lengths = {n: c.max_length for n, c in columns.items() if c.max_length}
        self._alphabets = {
            name: columns[name].alphabet or _usual_characters(context.seeds[name])
            for name in self._max_lengths
        }

    @hookimpl
    def targets(self) -> list[str]:
        return list(self._max_lengths)

    def _apply(self, edit: _Edit, inputs: Arrays, rng: Generator) -> Arrays:
        random = _random(rng)
        name = random.choice(list(self._max_lengths))
        children, most = [], self._max_lengths[name]
        for parent in inputs[name].tolist():
            child = edit(name, parent, random)
            # The engine would always cut the end, and with it any edit there.
            children.append(child[-most:] if len(child) > most and random.random() < 0.5 else child)
        return {name: np.array(children, "T")}


def _usual_characters(seeds: Array) -> str:
    """Return the seeds' characters, and the rest of each ASCII class that they use."""
    used = set("".join(seeds.tolist())) or set(string.ascii_lowercase)
    return "".join(sorted(used.union(*(each for each in _CLASSES if used.intersection(each)))))


def _edit_character(text: str, alphabet: str, random: Random, near_end: bool = False) -> str:
    # The only character is never deleted, since few models take an empty text.
    kind = random.choice(("insert", "substitute", "delete")[: len(text) + 1])
    places = len(text) + (kind == "insert")
    at = places - int((places + 1) ** random.random()) if near_end else random.randrange(places)
    new = "" if kind == "delete" else random.choice(alphabet)
    return text[:at] + new + text[at + (kind != "insert") :]


class Characters(TextMutator):
    """Deletes, inserts or substitutes one character, as in the paper."""

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        def edit(name: str, text: str, random: Random) -> str:
            return _edit_character(text, self._alphabets[name], random)

        return self._apply(edit, inputs, rng)


class Scramble(TextMutator):
    """Edits several characters: anywhere, or near the end, which counts most for what follows."""

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        def edit(name: str, text: str, random: Random) -> str:
            near_end = random.random() < 0.5
            for _ in range(random.choice((2, 4, 8))):
                text = _edit_character(text, self._alphabets[name], random, near_end)
            return text

        return self._apply(edit, inputs, rng)


def put_word(word: str, text: str, random: Random) -> str:
    """Put a word in place of another, before one, or at the end."""
    spans, kind = [each.span() for each in _WORD.finditer(text)], random.randrange(3)
    if not spans or kind == 0:
        return f"{text} {word}" if text else word
    start, end = random.choice(spans)
    return text[:start] + word + (text[end:] if kind == 1 else " " + text[start:])


class Words(TextMutator):
    """Deletes, repeats, swaps or recases words, or brings one in from another row."""

    @hookimpl
    def mutate(self, inputs: Arrays, corpus: Corpus, rng: Generator) -> Arrays:
        def edit(name: str, text: str, random: Random) -> str:
            spans, kind = [each.span() for each in _WORD.finditer(text)], random.randrange(7)
            if len(spans) < 2 or kind > 4:
                donor = str(corpus.inputs[name][random.randrange(len(corpus))])
                return put_word(random.choice(_WORD.findall(donor) or [text]), text, random)
            (start, end), (later, last) = sorted(random.sample(spans, 2))
            if kind == 0:
                return (
                    text[:start]
                    + text[later:last]
                    + text[end:later]
                    + text[start:end]
                    + text[last:]
                )
            if kind == 1:
                return random.choice([text[:end], text[later:]])
            start, end = random.choice(spans)
            word = text[start:end]
            if kind == 2:
                return text[:start] + text[end:].removeprefix(" ")
            if kind == 3:
                return text[:end] + f" {word}" * random.randint(1, 4) + text[end:]
            recased = {word.lower(), word.upper(), word.title()} - {word}
            return text[:start] + random.choice(sorted(recased) or [word * 2]) + text[end:]

        return self._apply(edit, inputs, rng)


class Length(TextMutator):
    """Makes a text empty, one word long, or up to `max_length` by repeating and joining seeds."""

    _seeds: Arrays = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        super().setup(context)
        # A few edits cannot change a length by much.
        self._max_lengths = {
            n: m for n, m in self._max_lengths.items() if not context.columns[n].max_change
        }
        self._seeds = context.seeds

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        def edit(name: str, text: str, random: Random) -> str:
            kind, seeds, most = random.random(), self._seeds[name], self._max_lengths[name]
            if kind < 0.2:
                return "" if kind < 0.07 else random.choice(_WORD.findall(text) or [text])
            length = min(telling_size(min(len(text), most), most, len(text), rng), most)
            parts, repeats = [text], random.random() < 0.4
            joined = len(text)
            while joined < length:
                parts.append(text if repeats and text else str(seeds[random.randrange(len(seeds))]))
                joined += 1 + len(parts[-1])
            return " ".join(parts)[:length]

        return self._apply(edit, inputs, rng)


class Dictionary(TextMutator):
    """Puts in a word from a list, or one that an objective suggests."""

    words: tuple[str, ...] | Path = ()
    """A list, or a file with one on each line."""

    _words: list[str] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        super().setup(context)
        self._words = [*read_words(self.words), *context.dictionary]
        if not self._words:
            self._max_lengths = {}

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        return self._apply(
            lambda _, text, random: put_word(random.choice(self._words), text, random), inputs, rng
        )
