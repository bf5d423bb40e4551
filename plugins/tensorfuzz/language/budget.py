"""The objective for how much rounding may harm a language model."""

from typing import Any
from zlib import crc32

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Arrays, ConfigError, Diagnosis, Verdict, hookimpl
from tensorfuzz.language import summary, thresholds
from tensorfuzz.language.network import expectations
from tensorfuzz.language.objective import PairObjective
from tensorfuzz.language.options import DecoderBudgetOptions
from tensorfuzz.language.wording import place

_NEGLIGIBLE_KL = 1e-6


class DecoderBudget(PairObjective, DecoderBudgetOptions):
    """`budget` for a language model: fails if its next tokens are too far from the source's."""

    _is_broken: dict[str, bool] = PrivateAttr()
    """For each limit, by what it is to break it."""
    _worst: tuple[int, ...] = ()
    """The seed that stands for them all."""

    def _prepare(self) -> None:
        pair, self._is_broken = self._pair, {}
        kl, agreement = summary.mean_kl(pair), summary.agreement(pair)
        if (most := self.max_kl if self.is_set else thresholds.DEFAULT_MAX_KL) is not None:
            is_over = kl > most and (self.is_set or not self._has_another_cause())
            self._is_broken[f"the seeds' KL divergence is over {most:g}"] = is_over
        if (least := self.min_agreement) is not None:
            name = f"top tokens agree at under {100 * least:g}% of the seeds' positions"
            self._is_broken[name] = agreement < least
        if not pair.is_surveyed:  # A mean over some of the seeds says nothing of them all.
            self._is_broken = dict.fromkeys(self._is_broken, False)
        elif baseline := (self._context.baseline or {}).get("budget"):
            if baseline["seeds_checksum"] != self._checksum:
                raise ConfigError("The baseline was run on other seeds, so it cannot be compared.")
            limit = thresholds.WORSE_THAN_BASELINE * float(baseline["kl"]) + _NEGLIGIBLE_KL
            self._is_broken["the KL divergence is a quarter above the baseline's"] = kl > limit
        harms = [each.rounding.kl.sum() for each in pair.on_seeds]
        self._worst = pair.survey[int(np.argmax(harms))] if harms else ()

    @hookimpl
    def criterion(self) -> str:
        return "; ".join(self._is_broken)

    @hookimpl
    def judge(self, inputs: Arrays, reference: Arrays, may_sample: bool) -> Verdict:
        for _, tokens in self._to_measure(inputs, may_sample):
            self._pair.measure(tokens)  # For the worst divergence that the search finds.
        is_worst = np.zeros(len(reference["tokens"]), bool)
        if any(self._is_broken.values()):
            rows = map(self._pair.fitted, self._pair.prompts.tokens(inputs))
            is_worst[:] = [row[: len(self._worst)] == self._worst for row in rows]
        failed = is_worst[:, None] & np.array([*self._is_broken.values()])
        return Verdict(failed, group=list(self._is_broken))

    @hookimpl
    def detail(self) -> str:
        pair, tokens = self._pair, self._worst
        position = int(pair.measure(tokens).rounding.kl.argmax())
        sides = {"The model": pair.model, "The source": pair.source}
        return (
            f"the KL divergence is {summary.mean_kl(pair):.3g}, and the top tokens agree at "
            f"{summary.agreement(pair):.1%} of the positions. The worst seed is furthest off at "
            f"{place(pair.tokeniser, tokens, position)}. "
            + ". ".join(expectations(pair, sides, tokens[: position + 1]))
        )

    @hookimpl
    def diagnose(self) -> list[Diagnosis]:
        cause = "Rounding: without it, the model's logits on the seeds are the source's."
        if self._pair.twin is None:
            cause = "Whether this is rounding or a defect is not known."
        elif self._has_another_cause():
            cause = "Another finding explains at least a part of it."
        advice = "Quantise to more bits, or set an objectives.budget.max_kl that you accept."
        return [Diagnosis(kind="budget", cause=cause, advice=advice)]

    @hookimpl
    def measurements(self) -> dict[str, Any]:
        pair = self._pair
        return {
            "kl": summary.mean_kl(pair),
            "top_token_agreement": summary.agreement(pair),
            "positions": sum(map(len, pair.survey)),
            "worst_kl": pair.tally.worst_kl,
            "seeds_checksum": self._checksum,
        }

    @hookimpl
    def unchecked(self) -> list[str]:
        return summary.unchecked(self._pair, self._context)

    @property
    def _checksum(self) -> int:
        return crc32(repr(self._pair.survey).encode())

    def _has_another_cause(self) -> bool:
        """What another objective reports is not said twice."""
        others = [each for each in self._context.objectives if isinstance(each, PairObjective)]
        pair = self._pair
        return any(each.explains(pair, tokens) for each in others for tokens in pair.survey)
