"""Says where two streams of logits part, and what each makes of the next token."""

import numpy as np

from tensorfuzz import Array
from tensorfuzz.language.logits import log_probabilities
from tensorfuzz.sdk.decoders import Tokeniser, Tokens

_TOP = 3
_MOST_QUOTED = 12


def token_text(tokeniser: Tokeniser | None, token: int) -> str:
    if tokeniser is None or token >= len(tokeniser.pieces):
        return f"id {token}"
    text = tokeniser.decode([token])
    return repr(tokeniser.pieces[token] if "\ufffd" in text or not text else text)


def quoted_tokens(tokeniser: Tokeniser, tokens: Tokens) -> str:
    shown = [f"{each} {token_text(tokeniser, each)}" for each in tokens[:_MOST_QUOTED]]
    return "[" + ", ".join(shown) + ", ..." * (len(tokens) > _MOST_QUOTED) + "]"


def place(tokeniser: Tokeniser | None, tokens: Tokens, position: int) -> str:
    return f"token {position + 1:,} of {len(tokens):,}, {token_text(tokeniser, tokens[position])}"


def top_tokens(tokeniser: Tokeniser | None, logits: Array) -> str:
    if np.isnan(logits).any() or np.isposinf(logits).any():
        return "NaN or infinity"
    shares = np.exp(log_probabilities(logits.astype(float)))
    top = np.argsort(-logits, kind="stable")[:_TOP].tolist()
    return ", ".join(f"{token_text(tokeniser, each)} {100 * shares[each]:.4g}%" for each in top)
