"""Runs the engine's rows through a language model."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from tensorfuzz import Array, Arrays, ConfigError, InputSpec, ModelInfo, Vocabulary
from tensorfuzz.sdk.decoders.interface import Decoder, Tokeniser
from tensorfuzz.sdk.decoders.lengths import affordable_length, context_length, turning_points

DECODER, EXPORTED_DECODER = "decoder", "exported decoder"
STEP_LOGITS, TOKEN_SCORES = "step_logits", "token_log_probabilities"
MAX_NEW_TOKENS = 16
_MOST_CHARACTERS_IN_A_TOKEN = 8


def rows_as_tokens(inputs: Arrays, tokeniser: Tokeniser | None) -> list[list[int]]:
    """Take a column of text, or `input_ids` and perhaps the mask of their padding."""
    texts = [column for column in inputs.values() if column.dtype.kind == "T"]
    column = inputs.get("input_ids", texts[0] if texts else next(iter(inputs.values())))
    if column.dtype.kind == "T" and column.ndim == 1 and tokeniser:
        return [tokeniser.encode(text) for text in column.tolist()]
    if column.dtype.kind not in "iu" or column.ndim != 2:
        raise ConfigError(
            "A language model takes token ids in each row or, if it has a tokeniser, a text."
        )
    mask = inputs.get("attention_mask", np.ones_like(column)) != 0
    return [row[is_real].tolist() for row, is_real in zip(column, mask, strict=True)]


def logits_of(decoder: Decoder, tokens: list[int], last: int) -> Array:
    """Feed more tokens, and return the last few positions' logits as one array."""
    return np.concatenate([*decoder.feed(tokens, last)])[-last:]


class DecoderRunner:
    """Under `run` the model writes a reply to each row, always taking the likeliest token.

    Under `compare` a row is only tokenised. The networks cost a thousand times as much, so the
    objectives run those themselves, on as many rows as they can afford.
    """

    def __init__(self, decoder: Decoder, comparing: bool, max_new_tokens: int) -> None:
        self.decoder, self._comparing = decoder, comparing
        self._max_new_tokens = max_new_tokens
        self._room = context_length(decoder) - max_new_tokens
        if self._room < 1 and not comparing:
            raise ConfigError(
                f"max_new_tokens must be less than the model's {context_length(decoder)} positions."
            )
        stops = decoder.settings.get("stop_tokens") or decoder.settings.get("end_tokens")
        self._stops = (stops and stops.value) or frozenset[int]()

    def describe(self) -> ModelInfo:
        decoder, writes = self.decoder, not self._comparing
        has_text = decoder.tokeniser is not None
        ids = InputSpec(shape=(None,), dtype=np.dtype(np.int64), required=not has_text)
        inputs = {"text": InputSpec(required=False)} if has_text else {}
        longest = max([affordable_length(decoder), *(2 * each for each in turning_points(decoder))])
        return ModelInfo(
            inputs=inputs | {"input_ids": ids},
            mode=decoder.mode,
            traits=(DECODER, EXPORTED_DECODER),
            max_length=_MOST_CHARACTERS_IN_A_TOKEN * min(longest, context_length(decoder)),
            layers=tuple(self._vocabularies),
            vocabularies=self._vocabularies,
            max_batch_size=1 if writes else None,
            diagnostics=(STEP_LOGITS,) if writes else (),
            weight_count=decoder.weight_count if writes else 0,
        )

    def vocabulary(self) -> Vocabulary | None:
        if (tokeniser := self.decoder.tokeniser) is None:
            return None
        special = dict.fromkeys(tokeniser.pieces[each] for each in tokeniser.special)
        texts = (each.strip() for each in self._token_texts)
        # A token that is part of a character has no text.
        words = (each for each in texts if each and each not in special and "\ufffd" not in each)
        return Vocabulary(words=tuple(dict.fromkeys(words)), special=tuple(special))

    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        rows = rows_as_tokens(inputs, self.decoder.tokeniser)
        if self._comparing:
            return {"tokens": np.array([_spelt(row) for row in rows], "T")}
        replies = [self._reply(row, TOKEN_SCORES in layers) for row in rows]
        return {name: np.stack([each[name] for each in replies]) for name in replies[0]}

    @cached_property
    def _token_texts(self) -> list[str]:
        tokeniser = self.decoder.tokeniser
        return [tokeniser.decode([n]) for n in range(len(tokeniser.pieces))] if tokeniser else []

    @cached_property
    def _vocabularies(self) -> Mapping[str, list[str]]:
        return {} if self._comparing or not self._token_texts else {TOKEN_SCORES: self._token_texts}

    def _reply(self, prompt: list[int], with_scores: bool) -> Arrays:
        decoder, written = self.decoder, list[int]()
        start = decoder.settings.get("start_token")
        # A text of no tokens starts from the token that begins a text.
        fed = prompt[: self._room] or [(start and start.value) or 0]
        # Greedy decoding takes the argmax of NaN without a word, so the text does not show one.
        extremes = np.zeros((self._max_new_tokens, 2), np.float32)
        best_scores = np.full(1, -np.inf, np.float32)
        decoder.start(len(fed) + self._max_new_tokens)
        for step in range(self._max_new_tokens):
            logits = logits_of(decoder, fed, 1)[0]
            extremes[step] = logits.min(), logits.max()
            if with_scores:
                shifted = logits - logits.max()
                best_scores = np.fmax(best_scores, shifted - np.log(np.exp(shifted).sum()))
            fed = [int(logits.argmax())]
            if fed[0] in self._stops:
                break
            written += fed
        reply = {"text": np.array(self._as_text(written), "T"), STEP_LOGITS: extremes}
        return reply | ({TOKEN_SCORES: best_scores} if with_scores else {})

    def _as_text(self, tokens: list[int]) -> str:
        if (tokeniser := self.decoder.tokeniser) is None:
            return _spelt(tokens)
        # The logits may be padded beyond the vocabulary.
        return tokeniser.decode([each for each in tokens if each < len(tokeniser.pieces)])


def _spelt(tokens: list[int]) -> str:
    return " ".join(map(str, tokens))
