"""The budget for a language model's rounding. Another objective reads it too."""

from typing import Annotated

from pydantic import Field

from tensorfuzz import Plugin


class DecoderBudgetOptions(Plugin):
    max_kl: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """The most KL divergence of the next token from the source's, in nats, on average over the
    seeds' positions. Default: 0.2, unless `min_agreement` is set."""
    min_agreement: Annotated[float, Field(ge=0, le=1)] | None = None
    """The least share of the seeds' positions at which the two have the same top token."""

    @property
    def is_set(self) -> bool:
        return self.max_kl is not None or self.min_agreement is not None
