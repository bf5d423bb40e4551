"""What the objectives of a comparison have in common."""

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Arrays, Context, Plugin, hookimpl
from tensorfuzz.comparing.comparison import Comparison, comparison_of
from tensorfuzz.comparing.options import BudgetOptions
from tensorfuzz.comparing.summary import no_verdict


class ComparisonObjective(Plugin):
    _comparison: Comparison = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        self._comparison = comparison_of(context)
        with np.errstate(all="ignore"), context.on_the_clock():
            self._prepare()

    @hookimpl
    def detail(self, outputs: Arrays, reference: Arrays) -> str:
        return self._comparison.metric.account(outputs, reference)

    @hookimpl
    def unchecked(self) -> list[str]:
        """Any one of the objectives withholds a pass. `budget` has more to say, if it is on."""
        comparison = self._comparison
        has_budget = any(isinstance(e, BudgetOptions) for e in comparison.context.objectives)
        return [] if has_budget else no_verdict(comparison, {})

    def _prepare(self) -> None:
        """Reset the state, and learn what the seeds show."""
