"""The objective for text that goes round in circles."""

from collections import Counter

import numpy as np
from pydantic import Field, PositiveInt, PrivateAttr

from tensorfuzz import Arrays, Context, Plugin, Verdict, hookimpl
from tensorfuzz._text import text_outputs, texts_of, words_of


class Repetition(Plugin):
    """Fails when the model says one word or phrase several times in a row."""

    times: int = Field(3, ge=2)
    """How many times in a row is a failure."""
    max_words: PositiveInt = 8
    """The longest phrase to look for."""
    output: str | tuple[str, ...] | None = None
    """The outputs to read. Default: every text output."""

    _names: list[str] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        self._names = text_outputs(self.output, context, "objectives.repetition.output")

    @hookimpl
    def checked_outputs(self) -> list[str]:
        return list(self._names)

    @hookimpl
    def criterion(self) -> str:
        return f"{', '.join(self._names)} has a word or phrase {self.times} times in a row"

    @hookimpl
    def judge(self, outputs: Arrays) -> Verdict:
        counts, commonest = [], []
        for name in self._names:
            rows = [words_of(text) for text in texts_of(outputs, [name])]
            counts.append([self._longest_run(words)[0] for words in rows])
            commonest.append([max(Counter(words).values(), default=0) for words in rows])
        count = np.max(counts, axis=0)
        # A word that is merely frequent is a step towards one that repeats.
        closeness = np.stack([count, np.max(commonest, axis=0)], axis=1)
        return Verdict(count >= self.times, closeness, severity=np.floor(count))

    @hookimpl
    def detail(self, outputs: Arrays) -> str:
        runs = [self._longest_run(words_of(texts_of(outputs, [name])[0])) for name in self._names]
        count, phrase = max(runs)
        return f"{' '.join(phrase)!r} {int(count)} times in a row"

    def _longest_run(self, words: list[str]) -> tuple[float, list[str]]:
        """Return the most times that a phrase repeats, counting a last part, and that phrase."""
        best = 1.0, words[:1]
        for length in range(1, self.max_words + 1):
            matched = 0
            for at in range(length, len(words)):
                matched = matched + 1 if words[at] == words[at - length] else 0
                if 1 + matched / length > best[0]:
                    start = at + 1 - matched - length
                    best = 1 + matched / length, words[start : start + length]
        return best
