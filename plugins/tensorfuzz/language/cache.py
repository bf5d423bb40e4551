"""The objective for a decoder whose cache or mask changes its logits."""

from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import Arrays, ConfigError, Context, Diagnosis, Plugin, Verdict, hookimpl
from tensorfuzz.language import examples, thresholds
from tensorfuzz.language.feeding import PADDING, STEPS, Feeding
from tensorfuzz.language.least import least_row
from tensorfuzz.language.pair import pair_of
from tensorfuzz.language.prompts import Prompts
from tensorfuzz.language.ration import Ration
from tensorfuzz.sdk.decoders import Decoder
from tensorfuzz.sdk.decoders.lengths import affordable_length, turning_points
from tensorfuzz.sdk.decoders.runner import EXPORTED_DECODER

_PASSES = 8  # What a row costs, beside one pass. It takes four, and gets half of the attention.
_WEIGHTS_IF_PAID_FOR = 2_000_000  # That checks about one short row in sixteen.
_SEEDS_TO_CHECK = 2
_DIAGNOSES = {
    STEPS: (
        "The logits depend on how the tokens are fed. The cache, or the positions that go with it, "
        "are wrong from the second call on.",
        "Check that each layer gets back its own keys and values, and that positions go on from "
        "the cache's length.",
    ),
    PADDING: (
        "Padding on the left changes the logits, so a prompt gets another reply in a batch.",
        "Check that attention reads the mask, and that positions count only the real tokens.",
    ),
}


class Cache(Plugin):
    """Fails when a decoder's logits in steps, or after padding, are not those of one pass."""

    tolerance: Annotated[float, Field(gt=0, allow_inf_nan=False)] = thresholds.CACHE
    """How far a position's logits may be off, as a share of their spread."""

    _context: Context = PrivateAttr()
    _model: Decoder = PrivateAttr()
    _prompts: Prompts = PrivateAttr()
    _feeding: Feeding = PrivateAttr()
    _ration: Ration = PrivateAttr()
    _seeds: list[list[int]] = PrivateAttr()
    _longest: int = 0
    """The most tokens that a row of the search has been checked with."""

    @hookimpl
    def setup(self, context: Context) -> None:
        model, source = context.decoders()
        if model is None:
            raise ConfigError(
                "objectives.cache needs a decoder that keeps a cache: a language model of "
                "Transformers, an ONNX file with `past_key_values`, or a GGUF file."
            )
        self._context, self._model = context, model
        self._prompts = Prompts(context, (source and source.tokeniser) or model.tokeniser)
        twin = None
        if context.comparing and EXPORTED_DECODER in context.model.traits:
            twin = pair_of(context).twin
        self._feeding = Feeding(model, twin.decoder if twin else None, self.tolerance)
        # Under `run` each row goes through the model anyway, and costs a pass or more.
        is_paid_for = not (context.comparing and EXPORTED_DECODER in context.model.traits)
        self._ration = Ration(_WEIGHTS_IF_PAID_FOR if is_paid_for else model.weight_count, _PASSES)
        self._longest = 0
        seeds = self._prompts.tokens(context.seeds)
        self._seeds = [each for each in seeds if len(each) > 1][:_SEEDS_TO_CHECK]

    @hookimpl
    def criterion(self) -> str:
        padded = ", or after padding on the left," if self._model.takes_padding else ""
        return f"the logits in steps{padded} are not those of one pass"

    @hookimpl
    def examples(self) -> list[Arrays]:
        """Return a row that passes every window and rope limit."""
        lengths = [each + examples.PAST_A_LIMIT for each in turning_points(self._model)[-1:]]
        return examples.of_lengths(self._context, self._prompts, lengths)

    @hookimpl
    def judge(self, inputs: Arrays, may_sample: bool) -> Verdict:
        rows = self._prompts.tokens(inputs)
        chosen = self._sample(rows) if may_sample else dict(enumerate(map(tuple, rows)))
        failed = np.zeros((len(rows), len(_DIAGNOSES)), bool)
        for at, tokens in chosen.items():
            failed[at] = [self._feeding.fails(way, tokens) for way in _DIAGNOSES]
        return Verdict(failed, group=list(_DIAGNOSES))

    @hookimpl
    def simplify(self, inputs: Arrays, group: str) -> Arrays | None:
        tokens = self._feeding.failing_start(group, self._tokens(inputs)) or ()
        fails = partial(self._feeding.fails, group)
        return least_row(inputs, tokens, self._prompts, 2 * self._model.weight_count, fails)

    @hookimpl
    def detail(self, inputs: Arrays, group: str) -> str:
        return self._feeding.detail(group, self._tokens(inputs), self._prompts.tokeniser)

    @hookimpl
    def diagnose(self, inputs: Arrays, group: str) -> list[Diagnosis]:
        cause, advice = _DIAGNOSES[group]
        length, rope = len(self._tokens(inputs)), self._model.settings.get("rope_original_length")
        if group == STEPS and rope and rope.value and length > rope.value:
            cause = (
                f"Past {rope.value:,} tokens ({rope.key}) the model takes other rotary "
                "frequencies, and the keys in its cache keep the old ones."
            )
            advice = "Fill the cache again when a sequence passes that length."
            return [Diagnosis(kind="defect", culprits=(rope.key,), cause=cause, advice=advice)]
        return [Diagnosis(kind="defect", cause=cause, advice=advice)]

    @hookimpl
    def unchecked(self) -> list[str]:
        feeding, accept = self._feeding, "To do without, set objectives.cache.enabled = false."
        if feeding.obstacle:
            return [f"The cache cannot be checked, since {feeding.obstacle}. {accept}"]
        if feeding.raised:
            return [f"The cache was not checked on some rows: one pass raised {feeding.raised}"]
        return []

    @hookimpl
    def save_state(self) -> Arrays:
        return {**self._ration.save_state(), "longest": np.array(self._longest)}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._ration.load_state(state)
        self._longest = int(state["longest"])

    @hookimpl
    def close(self) -> None:
        self._feeding.close()

    def _sample(self, rows: list[list[int]]) -> dict[int, tuple[int, ...]]:
        """A few seeds, and the first row to pass each limit, are checked whatever they cost."""
        chosen = self._ration.choose(rows, affordable_length(self._model))
        points = turning_points(self._model)
        for at, tokens in enumerate(rows):
            if tokens in self._seeds or any(self._longest <= each < len(tokens) for each in points):
                chosen[at] = tuple(tokens)
            self._longest = max(self._longest, len(chosen.get(at, ())))
        return chosen

    def _tokens(self, row: Arrays) -> list[int]:
        return self._prompts.tokens(row)[0]
