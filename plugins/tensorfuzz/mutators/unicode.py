"""Mutators for the text that seeds seldom have, and on which two tokenisers tend to differ."""

import unicodedata
from random import Random

from numpy.random import Generator
from pydantic import PrivateAttr

from tensorfuzz import Arrays, Context, hookimpl
from tensorfuzz.mutators.text import TextMutator, put_word


def _between(*spans: tuple[int, int]) -> tuple[str, ...]:
    return tuple("".join(map(chr, range(first, last + 1))) for first, last in spans)


_ACCENTS = "\u0301\u0300\u0302\u0303\u0308\u030a\u030c\u0327\u0328\u0323"
_MARKS = _between((0x300, 0x36F), (0x64B, 0x652), (0x93E, 0x94D), (0x3099, 0x309A))
_SCRIPTS = _between(
    *((0xC0, 0xFF), (0x100, 0x17F), (0x1EA0, 0x1EF9)),  # Latin
    *((0x3B1, 0x3C9), (0x410, 0x44F), (0x561, 0x586), (0x10D0, 0x10F0)),  # Greek to Georgian
    *((0x5D0, 0x5EA), (0x627, 0x64A)),  # Hebrew and Arabic, which run from right to left
    *((0x915, 0x939), (0xE01, 0xE3A), (0x1200, 0x1248)),  # Devanagari, Thai, Ethiopic
    *((0x3041, 0x3096), (0x30A1, 0x30FA), (0xAC00, 0xD7A3), (0x4E00, 0x9FA5)),  # East Asian
    *((0x20000, 0x200FF), (0x1D400, 0x1D433)),  # Han and bold letters that take four bytes
    *((0x660, 0x669), (0x966, 0x96F), (0xFF10, 0xFF19), (0xFF21, 0xFF3A)),  # Digits; full width
)
# From the symbols of Unicode 1 to the block in which the latest releases put theirs.
_EMOJI = _between(
    *((0x2600, 0x27BF), (0x1F300, 0x1F5FF), (0x1F600, 0x1F64F), (0x1F680, 0x1F6C5)),
    *((0x1F90C, 0x1F9FF), (0x1FA70, 0x1FAF8)),
)
_SKIN_TONES, _FLAG_LETTERS = _between((0x1F3FB, 0x1F3FF), (0x1F1E6, 0x1F1FF))
_JOINER, _AS_EMOJI, _KEYCAP = "\u200d", "\ufe0f", "\u20e3"
_SPACES = (
    *("  ", "    ", "\t", "\n", "\n\n", "\r\n", " \n"),
    *"\r\x0b\x0c\x1c\x85\xa0\u1680\u2002\u2009\u2028\u2029\u202f\u3000",
    *"\xad\u200b\u200c\u200d\u200e\u202e\u2060\ufeff\x01\x7f",  # These show nothing.
)
# Letters whose case or normal form has another length, and marks that tokenisers treat apart.
_ODDITIES = (
    "\xdf\u1e9e\u0130\u0131\u017f\u03c2\u03a3\u01c5\ufb01\u212a\u212b\xb5\xb2\xbd\u2167\u2122",
    "\u2018\u2019\u201c\u201d\u2013\u2014\u2026\xab\xbf\u3002\uff0c\u20ac\u2581\u0120\ufffd\ue000",
    "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~0123456789",
)


def _inserted(piece: str, text: str, random: Random) -> str:
    """Put a piece in as a word, inside a word, or at either end."""
    if random.random() < 0.4:
        return put_word(piece, text, random)
    at = random.choice([0, len(text), *(random.randint(0, len(text)) for _ in range(3))])
    return text[:at] + piece + text[at:]


def _accent(text: str, random: Random) -> str:
    """Give a letter an accent, as one character or as two."""
    at = random.choice([at for at, each in enumerate(text) if each.isalpha()] or [0])
    letter = (text[at : at + 1] or "e") + random.choice(_ACCENTS)
    if random.random() < 0.7:
        letter = unicodedata.normalize("NFC", letter)
    return text[:at] + letter + text[at + 1 :]


def _marks(text: str, random: Random) -> str:
    marks = random.choices(random.choice(_MARKS), k=random.choice([1, 1, 2, 5]))
    return _inserted("".join(marks), text, random)


def _script(text: str, random: Random) -> str:
    letters = random.choices(random.choice(_SCRIPTS), k=random.randint(1, 5))
    return _inserted("".join(letters), text, random)


def _emoji(text: str, random: Random) -> str:
    one, other = (random.choice(random.choice(_EMOJI)) for _ in range(2))
    sequences = [
        one + _AS_EMOJI,
        one + random.choice(_SKIN_TONES),
        one + _JOINER + other,
        "".join(random.choices(_FLAG_LETTERS, k=2)),
        random.choice("0123456789#") + _AS_EMOJI + _KEYCAP,
    ]
    return _inserted(one if random.random() < 0.6 else random.choice(sequences), text, random)


def _space(text: str, random: Random) -> str:
    space, places = random.choice(_SPACES), [at for at, each in enumerate(text) if each == " "]
    if not places or random.random() < 0.5:
        return _inserted(space, text, random)
    at = random.choice(places)
    return text[:at] + space + text[at + 1 :]


def _oddity(text: str, random: Random) -> str:
    piece = random.choice(random.choice(_ODDITIES)) * random.choice([1, 1, 1, 4])
    return _inserted(piece, text, random)


class Unicode(TextMutator):
    """Puts in accents, combining marks, other scripts, emoji, odd white space or punctuation."""

    @hookimpl
    def setup(self, context: Context) -> None:
        super().setup(context)
        # The other mutators reach all of an alphabet that is stated.
        self._max_lengths = {
            n: m for n, m in self._max_lengths.items() if not context.columns[n].alphabet
        }

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        edits = (_accent, _marks, _script, _emoji, _space, _oddity)
        return self._apply(lambda _, text, random: random.choice(edits)(text, random), inputs, rng)


class Tokens(TextMutator):
    """Puts in a word of the model's own vocabulary, or one of its special tokens."""

    _kinds: dict[str, list[list[str]]] = PrivateAttr()
    """By column. The special tokens are few, so they are drawn apart from the words."""

    @hookimpl
    def setup(self, context: Context) -> None:
        super().setup(context)
        self._kinds = {}
        for name in self._max_lengths:
            alphabet = set(context.columns[name].alphabet or "")
            kinds = (
                [each for each in tokens if not alphabet or alphabet.issuperset(each)]
                for tokens in (context.vocabulary.words, context.vocabulary.special)
            )
            self._kinds[name] = [each for each in kinds if each]
        self._max_lengths = {n: m for n, m in self._max_lengths.items() if self._kinds[n]}

    @hookimpl
    def mutate(self, inputs: Arrays, rng: Generator) -> Arrays:
        def edit(name: str, text: str, random: Random) -> str:
            return _inserted(random.choice(random.choice(self._kinds[name])), text, random)

        return self._apply(edit, inputs, rng)
