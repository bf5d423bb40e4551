"""Ready-made pipelines, written as config tables. They name plugins and import none."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

Table: TypeAlias = Mapping[str, Any]

DEFAULT_SEARCH = "guided"
DEFAULT_OBJECTIVES = ("nonfinite", "crash")
REFERENCE_OBJECTIVE = "disagreement"
DEFAULT_REPORTERS = ("html", "console")
DEFAULT_COVERAGE = "outputs"
DEFAULT_INDEX = "hnsw"


@dataclass(frozen=True, kw_only=True)
class Preset:
    sampler: str
    mutators: Mapping[str, Table]
    coverage: str | None = DEFAULT_COVERAGE
    index: str | None = DEFAULT_INDEX
    text_coverage: str | None = None
    """Takes the place of `coverage` for a model that generates text."""
    batch_size: int | None = 100
    """None: it grows as the run goes on."""


_GUIDED_MUTATORS = (
    *("jitter", "sparse", "fill", "copy", "push", "rescale", "splice", "momentum", "integer"),
    *("gradient", "warp", "tone", "blur", "patch"),
    *("characters", "scramble", "words", "dictionary"),
)
# Each sits out where there is no column of its kind.
_PAPER_MUTATORS: Mapping[str, Table] = {"noise": {}, "characters": {}}

PRESETS = {
    "guided": Preset(
        sampler="promising",
        text_coverage="words",
        mutators={name: {} for name in _GUIDED_MUTATORS},
        batch_size=None,
    ),
    "paper": Preset(sampler="recent", mutators=_PAPER_MUTATORS),
    "random": Preset(sampler="uniform", mutators=_PAPER_MUTATORS, coverage=None, index=None),
    "walk": Preset(sampler="recent", mutators=_PAPER_MUTATORS, index="blind"),
}
