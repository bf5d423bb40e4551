"""Compares two tokenisers, and names the step at which they part."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice, product

from rapidfuzz.distance import Prefix

from tensorfuzz import Diagnosis
from tensorfuzz.language.wording import quoted_tokens
from tensorfuzz.sdk.decoders import Tokeniser, TokeniserStep

STEPS: tuple[TokeniserStep, ...] = (
    "start and end tokens",
    "special tokens",
    "normaliser",
    "pre-tokeniser",
    "vocabulary",
    "merges",
)
_CAUSES = {
    "start and end tokens": "The model puts other tokens around a text than the source does",
    "special tokens": "The two do not take the same parts of a text for special tokens",
    "normaliser": "The two change a text in different ways before they split it",
    "pre-tokeniser": "The two have the same pieces, and split a text into other words first",
    "vocabulary": "A token is spelt otherwise than in the source, or is missing",
    "merges": "The two join a word's pieces in another way",
}
_MOST_EXAMPLES = 8
# One of each class of character that pre-tokenisers and normalisers are known to tell apart.
_CLASSES = (
    *("a", "A", "the", "1", "1234", " ", "  ", "\n", "\t", "\r", ".", "/", "_", "'s", "'S"),
    *("\xe9", "e\u0301", "\xa0", "\xb2", "\u0663", "\u0416", "\u4e2d", "\U0001f600"),
)


class TokeniserCheck:
    def __init__(self, ours: Tokeniser, theirs: Tokeniser) -> None:
        self._ours, self._theirs = ours, theirs
        self._special = {*ours.special, *theirs.special}
        self._frames_differ = ours.encode("") != theirs.encode("")

    def steps_at_fault(self, text: str) -> list[TokeniserStep]:
        ours, theirs = (each.encode(text, framed=False) for each in (self._ours, self._theirs))
        steps: list[TokeniserStep] = ["start and end tokens"] if self._frames_differ else []
        return steps if ours == theirs else [*steps, self._step(ours, theirs)]

    def examples(self) -> list[str]:
        """Return some texts that the two read differently, from a sweep of likely ones."""
        theirs = self._theirs
        special = (each.pieces[n] for each in (theirs, self._ours) for n in each.special)
        borders = ("".join(each) for n in (1, 2, 3) for each in product(_CLASSES, repeat=n))
        texts = chain(special, borders, (theirs.decode([n]) for n in self._suspects()))
        differing = (text for text in texts if len(self.steps_at_fault(text)) > self._frames_differ)
        return list(islice(differing, _MOST_EXAMPLES))

    def detail(self, text: str, step: TokeniserStep) -> str:
        framed = step == "start and end tokens"
        ours, theirs = self._ours.encode(text, framed), self._theirs.encode(text, framed)
        same = Prefix.similarity(ours, theirs)
        read = quoted_tokens(self._ours, ours[same:])
        expected = quoted_tokens(self._theirs, theirs[same:])
        return f"from token {same + 1:,} on, the model reads {read}, and the source {expected}"

    def diagnosis(self, step: TokeniserStep) -> Diagnosis:
        key = self._ours.keys.get(step)
        return Diagnosis(
            kind="defect",
            culprits=(key or step,),
            cause=f"{_CAUSES[step]}. The tokeniser's step at fault: {step}.",
            advice=f"Set {key or 'that step'} as the source's tokenizer.json has it.",
        )

    def _suspects(self) -> Iterator[int]:
        """With the same pieces and merges, no single word can tell the two apart."""
        if not self._have_same_merges:
            yield from range(len(self._theirs.pieces))
        yield from self._respelt

    @cached_property
    def _respelt(self) -> list[int]:
        ours, theirs = self._ours.pieces, self._theirs.pieces
        return [
            n for n, piece in enumerate(theirs) if piece and (n >= len(ours) or ours[n] != piece)
        ]

    @cached_property
    def _have_same_merges(self) -> bool:
        ours, theirs = self._ours.merges, self._theirs.merges
        return ours is not None and theirs is not None and list(ours) == list(theirs)

    def _step(self, ours: list[int], theirs: list[int]) -> TokeniserStep:
        if [n for n in ours if n in self._special] != [n for n in theirs if n in self._special]:
            return "special tokens"
        if not set(self._respelt).isdisjoint({*ours} ^ {*theirs}):
            return "vocabulary"
        if self._theirs.decode(ours) != self._theirs.decode(theirs):
            return "normaliser"
        return "pre-tokeniser" if self._have_same_merges else "merges"
