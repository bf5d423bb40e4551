"""The objective for an exported language model that is not its source, rounding aside."""

from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import Array, Arrays, Diagnosis, Verdict, hookimpl
from tensorfuzz.language import blame, chat, examples, settings, summary, tokenising
from tensorfuzz.language.least import least_row, least_text
from tensorfuzz.language.network import NetworkCheck
from tensorfuzz.language.objective import PairObjective
from tensorfuzz.language.pair import Pair
from tensorfuzz.sdk.decoders import Tokens

_LOGITS, _WEIGHTS, _RAISES = "logits", "weights", "the runtime raises"
_STEPS = {f"tokeniser: {step}": step for step in tokenising.STEPS}


class DecoderDefect(PairObjective):
    """`defect` for a language model: its logits, weights, tokeniser, chat template or metadata."""

    tolerance: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Accepts a known approximation: how far a position's logits may be off with the rounding
    taken out, as a share of their spread. Default: 0.0001."""

    _network: NetworkCheck = PrivateAttr()
    _tokenisers: tokenising.TokeniserCheck | None = None
    _chat: chat.ChatCheck | None = None
    _settings: dict[str, settings.Difference] = PrivateAttr()
    _damaged: dict[str, str] = PrivateAttr()
    """The tensors at fault, if no seed's logits show them."""
    _groups: list[str] = PrivateAttr()

    def _prepare(self) -> None:
        pair = self._pair
        self._network = NetworkCheck(pair, self.tolerance)
        ours, theirs = pair.model.tokeniser, pair.source.tokeniser
        self._tokenisers = self._chat = None
        if ours and theirs and not ours.is_copy_of(theirs):
            self._tokenisers = tokenising.TokeniserCheck(ours, theirs)
        if ours and theirs and theirs.chat_template:
            self._chat = chat.ChatCheck(ours, theirs.chat_template)
        differences = settings.in_metadata(pair.model, pair.source)
        self._settings = {f"metadata: {each.ours.key}": each for each in differences}
        self._damaged = blame.surely_damaged(pair.twin) if pair.twin else {}
        if self._damaged and any(map(self._network.fails, pair.survey)):
            self._damaged = {}
        self._groups = [_LOGITS, _WEIGHTS, _RAISES, chat.GROUP, *_STEPS, *self._settings]

    @hookimpl
    def criterion(self) -> str:
        return "the logits without rounding, the tokens, the chat template or the metadata differ"

    @hookimpl
    def examples(self) -> list[Arrays]:
        texts = self._tokenisers.examples() if self._tokenisers else []
        texts += self._chat.examples() if self._chat else []
        rows = examples.of_texts(self._pair.prompts, texts)
        return rows + examples.for_networks(self._context, self._pair)

    @hookimpl
    def judge(self, inputs: Arrays, reference: Arrays, may_sample: bool) -> Verdict:
        # What is wrong with the file as a whole is wrong for every row.
        always = [*self._settings, *([_WEIGHTS] if self._damaged else [])]
        failed = np.zeros((len(reference["tokens"]), len(self._groups)), bool)
        self._mark(failed, slice(None), always)
        for at, text in enumerate(self._texts(inputs)):
            self._mark(failed, at, self._faults_of_text(text))
        for at, tokens in self._to_measure(inputs, may_sample):
            self._mark(failed, at, self._faults_of_tokens(tokens))
        return Verdict(failed, group=self._groups)

    @hookimpl
    def simplify(self, inputs: Arrays, group: str) -> Arrays | None:
        pair = self._pair
        if group in (_LOGITS, _RAISES):
            tokens = self._until_parting(inputs) if group == _LOGITS else self._tokens(inputs)
            fails = partial(self._fails_in, group)
            return least_row(inputs, tokens, pair.prompts, pair.model.weight_count, fails)
        if not pair.prompts.are_texts:
            return None
        text = ""
        if group not in (_WEIGHTS, *self._settings, *self._faults_of_text("")):
            text = least_text(self._texts(inputs)[0], lambda t: group in self._faults_of_text(t))
        return pair.prompts.row(text)

    @hookimpl
    def detail(self, inputs: Arrays, group: str) -> str:
        if group == _LOGITS:
            return self._network.detail(self._tokens(inputs))
        if group == _RAISES:
            return f"the source reads these {len(self._tokens(inputs)):,} tokens"
        if self._chat and group == chat.GROUP:
            return self._chat.detail(self._texts(inputs)[0])
        if self._tokenisers and group in _STEPS:
            return self._tokenisers.detail(self._texts(inputs)[0], _STEPS[group])
        return "this is in the file itself, whatever the input"

    @hookimpl
    def diagnose(self, inputs: Arrays, group: str) -> list[Diagnosis]:
        if group == _LOGITS:
            return [blame.of_logits(self._pair, self._network, self._until_parting(inputs))]
        if group == _WEIGHTS:
            return [blame.of_weights(self._damaged)]
        if group == _RAISES:
            raised = self._pair.measure(self._tokens(inputs)).raised
            advice = "Check the sizes that were fixed when the model was exported."
            return [Diagnosis(kind="defect", cause=f"The model raised {raised}", advice=advice)]
        if self._chat and group == chat.GROUP:
            return [self._chat.diagnosis()]
        if self._tokenisers and group in _STEPS:
            return [self._tokenisers.diagnosis(_STEPS[group])]
        return [self._settings[group].diagnosis()]

    @hookimpl
    def measurements(self) -> dict[str, Any]:
        return summary.of_the_method(self._pair, self._network.tolerance)

    @hookimpl
    def unchecked(self) -> list[str]:
        return summary.unchecked(self._pair, self._context)

    def explains(self, pair: Pair, tokens: Tokens) -> bool:
        return NetworkCheck(pair, self.tolerance).fails(tokens)

    def _texts(self, inputs: Arrays) -> list[str]:
        return self._pair.prompts.texts(inputs)

    def _faults_of_text(self, text: str) -> list[str]:
        steps = self._tokenisers.steps_at_fault(text) if self._tokenisers else []
        groups = [group for group, step in _STEPS.items() if step in steps]
        return [*groups, chat.GROUP] if self._chat and self._chat.fails(text) else groups

    def _faults_of_tokens(self, tokens: tuple[int, ...]) -> list[str]:
        if self._pair.measure(tokens).raised:
            return [_RAISES]
        return [_LOGITS] if self._network.fails(tokens) else []

    def _fails_in(self, group: str, tokens: Tokens) -> bool:
        return bool(tokens) and group in self._faults_of_tokens(self._pair.fitted(tokens))

    def _until_parting(self, inputs: Arrays) -> Tokens:
        tokens = self._tokens(inputs)
        start = tokens[: (self._network.parts_at(tokens) or 0) + 1]
        # With LongRoPE, an input's length changes even its first positions.
        return tokens if self._network.parts_at(start) is None else start

    def _mark(self, failed: Array, rows: int | slice, groups: list[str]) -> None:
        for group in groups:
            failed[rows, self._groups.index(group)] = True
