"""What the objectives of a comparison have in common."""

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Arrays, Context, Plugin, hookimpl
from tensorfuzz.comparing.study import Study, study_of


class Check(Plugin):
    _study: Study = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        self._study = study_of(context)
        with np.errstate(all="ignore"):
            self._survey()

    @hookimpl
    def detail(self, outputs: Arrays, reference: Arrays) -> str:
        return self._study.ruler.account(outputs, reference)

    def _survey(self) -> None:
        """Learn what the seeds show."""
