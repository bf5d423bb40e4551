"""Compares the metadata of a model's file with its source's config."""

from collections.abc import Iterator
from math import isclose
from typing import Any, NamedTuple

from tensorfuzz import Diagnosis
from tensorfuzz.sdk.decoders import Decoder, Setting, SettingName

# No logit shows these, so a difference is a defect by itself. Each has what it does to a user.
_HARMS: dict[SettingName, str] = {
    "context_length": "A runtime then takes prompts of another length than the model was made for.",
    "start_token": "Prompts then start with the wrong token.",
    "end_tokens": "Replies then end at the wrong token.",
    "stop_tokens": "A reply then runs on past its end.",
}
# Files hold numbers in float32, or in float16.
_SAME_NUMBER = 5e-3


class Difference(NamedTuple):
    name: SettingName
    ours: Setting
    theirs: Setting

    def __str__(self) -> str:
        ours = "missing" if self.ours.value is None else _shown(self.ours.value)
        theirs = f"{self.theirs.key} is {_shown(self.theirs.value)}"
        return f"{self.ours.key} is {ours}, and the source's {theirs}"

    def diagnosis(self) -> Diagnosis:
        return Diagnosis(
            kind="defect",
            culprits=(self.ours.key,),
            cause=f"{self}. {_HARMS[self.name]}",
            advice=f"Set {self.ours.key} to {_shown(self.theirs.value)}.",
        )


def in_metadata(model: Decoder, source: Decoder) -> list[Difference]:
    found = [each for each in _differences(model, source) if each.name in _HARMS]
    # A wrong end token is most often why the runtime does not stop.
    has_wrong_end = any(each.name == "end_tokens" for each in found)
    return [each for each in found if not (has_wrong_end and each.name == "stop_tokens")]


def in_arithmetic(model: Decoder, source: Decoder) -> list[Difference]:
    """These are only suspects: whether one does harm is for the logits to show."""
    return [each for each in _differences(model, source) if each.name not in _HARMS]


def _differences(model: Decoder, source: Decoder) -> Iterator[Difference]:
    for name, ours in model.settings.items():
        theirs = source.settings.get(name)
        if theirs and theirs.value is not None and not _agrees(name, ours.value, source):
            yield Difference(name, ours, theirs)


def _agrees(name: SettingName, value: Any, source: Decoder) -> bool:
    expected = source.settings[name].value
    if value is None:  # A runtime needs no start token unless it adds one, which tokenising shows.
        return name == "start_token"
    if name == "end_tokens":  # The source may end at several, of which a file can name one.
        stops = source.settings.get("stop_tokens")
        return bool(value <= expected | ((stops and stops.value) or frozenset()))
    if name == "stop_tokens":
        return bool(expected <= value)
    if isinstance(expected, float):
        return isclose(value, expected, rel_tol=_SAME_NUMBER)
    return bool(value == expected)


def _shown(value: Any) -> str:
    if isinstance(value, frozenset):
        return " and ".join(map(str, sorted(value))) or "none"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
