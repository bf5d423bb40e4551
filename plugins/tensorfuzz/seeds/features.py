"""Chooses the columns of a table that make up the input vector."""

from collections.abc import Collection, Mapping, Sequence
from itertools import product

import numpy as np

from tensorfuzz import Array, ConfigError
from tensorfuzz.seeds.identifiers import is_id_name, may_be_id
from tensorfuzz.seeds.labels import listing
from tensorfuzz.seeds.numerals import ANSWERS, TRUTHS, all_among

_PICK = "List the model's inputs in the seeds' `columns`"
_WORDS_IN_PROSE = 3
_TEXT_NAMES = {"text", "prompt", "sentence", "question", "query", "review", "message"}
_Cells = Mapping[str, Sequence[str]]


def choose_features(
    numbers: Mapping[str, Array],
    cells: _Cells,
    named: Collection[str],
    width: int | None,
    path: object,
) -> list[str]:
    """Return those of `numbers` that the model takes, and ask where that is unclear.

    Columns that are `named` as inputs are taken. The model may have declared the vector's `width`.
    """
    free = [name for name in numbers if name not in named]
    truths = [name for name in free if all_among(cells[name], TRUTHS)]
    answers = [name for name in free if all_among(cells[name], ANSWERS)]
    whole = [n for n in free if n not in (*truths, *answers) and not (numbers[n] % 1).any()]
    ids = [name for name in whole if is_id_name(name)]
    first = next(iter(cells), None)
    suspects = [n for n in whole if n not in ids and may_be_id(n, numbers[n], n == first)]
    if len(ids) + len(suspects) == len(cells):
        suspects = []  # There is nothing else to feed, as for a recommender.

    def without(*groups: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in numbers if not any(name in group for group in groups))

    usual = without(ids, suspects, answers)
    if len(usual) == width:
        return list(usual)
    choices = product(*(([], group) for group in (ids, suspects, answers, truths)))
    if len(fitting := {each for out in choices if len(each := without(*out)) == width}) == 1:
        return list(fitting.pop())
    if suspects:
        raise ConfigError(
            f"The column {suspects[0]!r} of {path} could be an id or an input: it holds "
            f"{listing(cells[suspects[0]], 3)}. {_PICK}."
        )
    if answers:
        raise ConfigError(
            f"The column {answers[0]!r} of {path} holds yes and no, and could be an input or the "
            f"label. {_PICK}, or make this one their `label`."
        )
    return list(usual)


def refuse_text_or_numbers(texts: _Cells, vector: Sequence[str], path: object) -> None:
    """A model that declares nothing gets the numbers, unless the text is as likely meant."""
    for name, cells in texts.items():
        is_prose = np.median([len(cell.split()) for cell in cells]) >= _WORDS_IN_PROSE
        if len(vector) == 1 or is_prose or name.casefold() in _TEXT_NAMES:
            raise ConfigError(
                f"The model's input could be the text in the column {name!r} of {path}, or the "
                f"numbers in {listing(list(map(repr, vector)))}. {_PICK}."
            )
