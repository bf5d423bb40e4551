"""The objective for a language model whose narrow floats run out of range."""

from functools import partial

import numpy as np

from tensorfuzz import Arrays, Diagnosis, Verdict, hookimpl
from tensorfuzz.language import thresholds
from tensorfuzz.language.least import least_row
from tensorfuzz.language.network import expectations
from tensorfuzz.language.objective import PairObjective
from tensorfuzz.language.pair import Pair
from tensorfuzz.language.wording import place
from tensorfuzz.sdk.decoders import Tokens


class DecoderOverflow(PairObjective):
    """`overflow` for a language model: its rounding gives NaN, or an overflow ruins its logits."""

    @hookimpl
    def criterion(self) -> str:
        return "the logits are not finite, or a narrow float runs out of range and ruins them"

    @hookimpl
    def judge(self, inputs: Arrays, reference: Arrays, may_sample: bool) -> Verdict:
        failed = np.zeros(len(reference["tokens"]), bool)
        for at, tokens in self._to_measure(inputs, may_sample):
            failed[at] = self.explains(self._pair, tokens)
        return Verdict(failed)

    @hookimpl
    def simplify(self, inputs: Arrays) -> Arrays | None:
        pair, fails = self._pair, partial(self.explains, self._pair)
        tokens = self._until_ruined(inputs)
        return least_row(inputs, tokens, pair.prompts, pair.model.weight_count, fails)

    @hookimpl
    def detail(self, inputs: Arrays) -> str:
        pair, tokens = self._pair, self._until_ruined(inputs)
        where = place(pair.tokeniser, self._tokens(inputs), len(tokens) - 1)
        sides = {"The model": pair.model, "The source": pair.source}
        return f"the logits part at {where}. " + ". ".join(expectations(pair, sides, tokens))

    @hookimpl
    def diagnose(self, inputs: Arrays) -> list[Diagnosis]:
        node = self._pair.first_overflow(tuple(self._until_ruined(inputs)))
        if node is None:
            cause = "The model's logits are not finite, and the source's are."
            return [Diagnosis(kind="overflow", cause=cause, advice="Convert it to a wider type.")]
        return [
            Diagnosis(
                kind="overflow",
                culprits=(node,),
                cause=f"The result of {node} is too large for its float type.",
                advice="Keep that node, and those that read it, in float32.",
            )
        ]

    def explains(self, pair: Pair, tokens: Tokens) -> bool:
        return _ruined_at(pair, tokens) is not None

    def _until_ruined(self, inputs: Arrays) -> Tokens:
        tokens = self._tokens(inputs)
        return tokens[: (_ruined_at(self._pair, tokens) or 0) + 1]


def _ruined_at(pair: Pair, tokens: Tokens) -> int | None:
    if not (tokens := pair.fitted(tokens)):
        return None
    measured = pair.measure(tokens)
    is_broken, is_ruined = measured.rounding.is_broken, measured.rounding.kl > thresholds.RUINED_KL
    if len(measured.errors):  # Where the twin is as far off, it is a defect.
        is_broken = is_broken & np.isfinite(measured.errors)
        is_ruined = is_ruined & (measured.errors < thresholds.BEYOND_DOUBT)
    if is_broken.any():
        return int(is_broken.argmax())
    if not is_ruined.any():
        return None
    # An infinity may leave no NaN behind: a norm that divides by it gives zeros.
    position = int(is_ruined.argmax())
    return position if pair.first_overflow(tokens[: position + 1]) else None
