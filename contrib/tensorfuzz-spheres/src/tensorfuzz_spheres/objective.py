"""The objective."""

import numpy as np

from tensorfuzz import Arrays, ConfigError, Context, Plugin, Verdict, hookimpl
from tensorfuzz_spheres.task import COLUMN, RADII

_ON_SPHERE = 1e-6
_NAMES = np.array(["inner", "outer"])


class WrongSphere(Plugin):
    """A point that lies on one sphere is classified as the other."""

    output: str = "logits"
    """Two logits: for the inner sphere, and for the outer."""

    @hookimpl
    def setup(self, context: Context) -> None:
        logits = context.seed_outputs.get(self.output)
        if COLUMN not in context.columns or logits is None or logits.shape[1:] != (2,):
            raise ConfigError(f"It needs the column {COLUMN!r}, and two logits in {self.output!r}.")

    @hookimpl
    def judge(self, inputs: Arrays, outputs: Arrays) -> Verdict:
        gaps = np.abs(np.linalg.norm(inputs[COLUMN].astype(float), axis=1)[:, None] - RADII)
        labels, logits = gaps.argmin(axis=1), outputs[self.output]
        error = np.where(labels == 0, 1, -1) * (logits[:, 1] - logits[:, 0])
        # Off the spheres there is no right answer, and so no wrong one.
        error = np.where(gaps.min(axis=1) < _ON_SPHERE, error, -np.inf)
        return Verdict(error > 0, closeness=error, severity=error, group=_NAMES[labels])
