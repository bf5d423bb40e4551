"""A back end whose taps or gradients fail goes on with less, and says so."""

import numpy as np
import pytest

from support import fuzz
from tensorfuzz import Plugin, Risk, Trace, hookimpl
from tensorfuzz.sdk import Ladder


class Frail(Plugin):
    fails: object

    _ladder: Ladder | None = None

    @hookimpl
    def setup(self, context):
        self._ladder = Ladder(context.note)

    @hookimpl
    def predict(self, inputs):
        return {"y": np.where(inputs["x"][:, 0] > 0.9, np.nan, 0)}

    @hookimpl
    def trace(self, inputs, watch):
        def tapped(allowed):
            if self.fails(allowed, inputs["x"]):
                raise RuntimeError("no such tap")
            headroom = 0.9 - inputs["x"][:, 0]
            risk = Risk(headroom=headroom, reached=headroom < 0, measure="argument")
            return Trace(self.predict(inputs), {"edge": risk} if "risks" in allowed else {})

        return self._ladder.trace(inputs, watch, tapped, lambda: self.predict(inputs))

    @hookimpl
    def gradient(self):
        return self._ladder.gradient(lambda: 1 / 0)


@pytest.mark.parametrize(
    ("fails", "lost"),
    [
        (lambda watch, x: False, []),
        (lambda watch, x: "decisions" in watch, ["decisions"]),
        (lambda watch, x: True, ["decisions", "risky operations"]),
    ],
)
def test_a_fault_in_the_taps_hides_no_finding_and_makes_none(fails, lost):
    result = fuzz(Frail(fails=fails), executions=3000)
    assert [each.objective for each in result.findings] == ["nonfinite"]
    notes = [each for each in result.notes if each.startswith("The search goes on without")]
    given_up = [
        each.removeprefix("The search goes on without ").partition(" (")[0] for each in notes
    ]
    assert sorted(given_up) == sorted([*lost, "gradients"])


def test_rows_on_which_the_taps_fail_are_still_judged():
    frail = Frail(fails=lambda watch, x: (x[:, 0] > 0.9).any())
    result = fuzz(frail, executions=3000, decisions=False)
    assert [each.objective for each in result.findings] == ["nonfinite"]
    assert "On some rows, risky operations cannot be watched (RuntimeError)." in result.notes
    assert not any("without risky" in each for each in result.notes)
