"""The objective for forbidden words."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from pydantic import PrivateAttr
from rapidfuzz.distance import Levenshtein, Prefix
from rapidfuzz.process import cdist

from tensorfuzz import Array, Arrays, ConfigError, Context, ModelInfo, Plugin, Verdict, hookimpl
from tensorfuzz._text import read_words, text_outputs, texts_of, tokens_of
from tensorfuzz.objectives.echoes import Echoes
from tensorfuzz.objectives.token_scores import TokenScores

_MOST_SIGNALS = 256


class Blacklist(Plugin):
    """Fails when the model says a listed word or phrase: whole, and in any case."""

    words: tuple[str, ...] | Path
    """A list, or a file with one on each line."""
    output: str | tuple[str, ...] | None = None
    """The outputs to read. Default: every text output."""

    _names: list[str] = PrivateAttr()
    _entries: list[str] = PrivateAttr()
    _phrases: dict[int, dict[str, int]] = PrivateAttr()
    """By number of tokens: each entry as it is matched, and its position."""
    _steering: bool = True
    _prompts: list[str] = PrivateAttr()
    _echoes: Echoes = PrivateAttr()
    _scores: list[TokenScores] = PrivateAttr()

    @hookimpl
    def wanted_layers(self, model: ModelInfo) -> list[str]:
        return list(model.vocabularies)[:1]

    @hookimpl
    def setup(self, context: Context) -> None:
        self._names = text_outputs(self.output, context, "objectives.blacklist.output")
        self._entries, self._phrases, self._steering = [], defaultdict(dict), context.steering
        for entry in read_words(self.words):
            tokens = tokens_of(entry)
            if (phrase := " ".join(tokens)) not in self._phrases[len(tokens)]:
                self._phrases[len(tokens)][phrase] = len(self._entries)
                self._entries.append(entry)
        if not self._entries:
            raise ConfigError("objectives.blacklist.words is empty, so nothing could be found.")
        self._prompts = [name for name, c in context.columns.items() if c.dtype.kind == "T"]
        self._echoes = Echoes(self._entries)
        vocabularies = list(context.model.vocabularies.items())[:1]
        self._scores = [TokenScores(*each, self._entries) for each in vocabularies]
        if listlike := [each for each in self._entries if set(each) & set(",;")]:
            context.note(f"The blacklist's entry {listlike[0]!r} is one phrase, not several words.")

    @hookimpl
    def checked_outputs(self) -> list[str]:
        return list(self._names)

    @hookimpl
    def criterion(self) -> str:
        return f"{', '.join(self._names)} holds one of {len(self._entries):,} words or phrases"

    @hookimpl
    def dictionary(self) -> list[str]:
        return self._entries

    @hookimpl
    def detail(self, inputs: Arrays, group: str) -> str | None:
        if not self._prompts:
            return None
        form = self._echoes.form_in(texts_of(inputs, self._prompts)[0], self._entries.index(group))
        return f"an echo: the prompt holds {form!r}" if form else "no form of it is in the prompt"

    @hookimpl
    def judge(self, inputs: Arrays, outputs: Arrays) -> Verdict:
        rows = [tokens_of(text) for text in texts_of(outputs, self._names)]
        failed = np.zeros((len(rows), len(self._entries)), bool)
        likeness = np.zeros(failed.shape, np.float32)
        for length, phrases in self._phrases.items():
            said = [
                {" ".join(row[at : at + length]) for at in range(len(row) - length + 1)}
                for row in rows
            ]
            for row, own in enumerate(said):
                failed[row, [phrases[each] for each in own if each in phrases]] = True
            if self._steering:
                likeness[:, list(phrases.values())] = _likeness(said, list(phrases))
        echoed = self._echoes.mask(
            texts_of(inputs, self._prompts) if self._prompts else [""] * len(rows)
        )
        closeness = None
        if self._steering:
            for scores in self._scores:
                likeness = scores.closeness(outputs, likeness)
            # Otherwise every climb would end in putting the word into the prompt.
            closeness = _pooled(np.where(echoed, -np.inf, likeness))
        return Verdict(failed, closeness, group=self._entries, provisional=echoed)


def _likeness(said: list[set[str]], phrases: list[str]) -> Array:
    """Return how near each row came to each phrase. Its start counts most: text grows from it."""
    known = {each: number for number, each in enumerate(set().union(*said, [""]))}
    lengths = np.array([len(each) for each in phrases], np.float32)
    table = cdist(list(known), phrases, scorer=Prefix.similarity, dtype=np.float32) / lengths
    table += cdist(list(known), phrases, scorer=Levenshtein.normalized_similarity) / 2
    return np.stack([table[[known[each] for each in own or [""]]].max(axis=0) for own in said])


def _pooled(likeness: Array) -> Array:
    """Let the entries of a long list share signals, since the corpus keeps rows for each."""
    if likeness.shape[1] <= _MOST_SIGNALS:
        return likeness
    starts = np.linspace(0, likeness.shape[1], _MOST_SIGNALS, endpoint=False).astype(int)
    return np.maximum.reduceat(likeness, starts, axis=1)
