"""What a comparison of language models did, and what it could not check."""

from typing import Any

import numpy as np

from tensorfuzz import Context
from tensorfuzz.language.options import DecoderBudgetOptions
from tensorfuzz.language.pair import Pair
from tensorfuzz.metrics.gaps import percent, rounded_up
from tensorfuzz.sdk.decoders.lengths import turning_points

_HEADROOM = 1.25


def mean_kl(pair: Pair) -> float:
    return _mean([each.rounding.kl for each in pair.on_seeds])


def agreement(pair: Pair) -> float:
    return _mean([each.rounding.agrees for each in pair.on_seeds])


def of_the_method(pair: Pair, tolerance: float) -> dict[str, Any]:
    if pair.twin is None:
        method = f"The logits are held to your budget alone, since {pair.obstacle}."
    else:
        subject = "logits, with its rounding taken out," if pair.model.rounds else "logits"
        method = (
            f"The model's {subject} are held to the source's at every position, to within "
            f"{percent(tolerance)} of their spread."
        )
        if pair.twin.doubtful and pair.survey:
            noise = percent(float(np.median(pair.noise_floor(pair.survey[0]))))
            method += f" Constants that stay rounded raise that to about {noise}."
    method += (
        f" The networks read {pair.tally.tokens:,} tokens in {pair.tally.rows:,} inputs, "
        f"the longest of {pair.tally.longest:,}. {_of_tokenisers(pair)}"
    )
    found = {"method": method, "is_black_box": pair.twin is None, "warnings": _warnings(pair)}
    errors = [each.errors.max() for each in pair.on_seeds if len(each.errors)]
    return found | ({"share_without_rounding": max(errors)} if errors else {})


def unchecked(pair: Pair, context: Context) -> list[str]:
    found = []
    budgets = (each for each in context.objectives if isinstance(each, DecoderBudgetOptions))
    if pair.twin is None and not any(each.is_set for each in budgets):
        found.append(
            f"Rounding cannot be told from a defect, since {pair.obstacle}. The KL divergence on "
            f"the seeds is {mean_kl(pair):.3g}. To accept that, set objectives.budget.max_kl = "
            f"{rounded_up(_HEADROOM * max(mean_kl(pair), 1e-6)):g}."
        )
    if pair.model.tokeniser and not pair.source.tokeniser and pair.prompts.are_texts:
        found.append(
            "The source has no tokeniser to check the model's against. Save one with it, or give "
            "token ids as the seeds."
        )
    if not pair.survey:
        found.append("No seed has any tokens, so the rounding was not measured.")
    return found


def _of_tokenisers(pair: Pair) -> str:
    if not pair.prompts.are_texts:
        return "The seeds are token ids, so no tokeniser was tested."
    if pair.model.tokeniser is None:
        return "The model has no tokeniser of its own."
    return "Every input went through both tokenisers."


def _warnings(pair: Pair) -> list[str]:
    ours, theirs, found = pair.model.tokeniser, pair.source.tokeniser, []
    if ours and theirs and ours.is_copy_of(theirs) and not theirs.is_copy_of(ours):
        found.append(
            "The model's tokenizer.json is what Transformers saves of the source's, and that has "
            "other steps. To be sure of the same tokens, copy the source's own file over it."
        )
    points = turning_points(pair.model, pair.source)
    if points and pair.tally.longest <= points[-1]:
        found.append(
            f"The model computes in another way past {points[-1]:,} tokens, and the limits on the "
            "inputs kept them shorter."
        )
    return found


def _mean(arrays: list[Any]) -> float:
    values = np.concatenate([np.zeros(0), *arrays])
    return float(values.mean()) if len(values) else float("nan")
