"""What the user can set for a comparison. Each table belongs to one objective, and all read it."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from tensorfuzz import Plugin
from tensorfuzz.metrics.errors import Metric

_Share = Annotated[float, Field(ge=0, le=1)]
_Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class DefectOptions(Plugin):
    output: str | tuple[str, ...] | None = None
    """The outputs that `compare` reads. Default: all, and then both models must have the same."""
    tolerance: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Accepts a known approximation: how far an element may be off with the rounding taken out,
    as a share of its usual size. Default: 0.001."""


class BudgetOptions(Plugin):
    min_agreement: _Share | None = None
    """The least share of the seeds on which the two models must give the same label."""
    confidence: _Share | None = None
    """No label may change where the source gives it at least this probability."""
    min_cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    """The least cosine between the two models' outputs, for embeddings."""
    atol: _Tolerance | None = None
    """Every value must be within atol + rtol * |source's|."""
    rtol: _Tolerance | None = None
    """See `atol`."""
    seeds_only: bool = False
    """Hold only the seeds to `confidence`, `min_cosine`, `atol` and `rtol`, and no mutant."""

    @property
    def limits_labels(self) -> bool:
        return self.min_agreement is not None or self.confidence is not None

    @property
    def limits_values(self) -> bool:
        return self.atol is not None or self.rtol is not None

    def covers(self, metric: Metric) -> Iterable[str]:
        """Return the outputs that these limits hold. Labels go with the scores that they are of."""
        if self.limits_values or self.min_cosine is not None:
            return metric.names
        return (*metric.scores, *metric.discrete) if self.limits_labels else ()
