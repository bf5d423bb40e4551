"""The errors that users see, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches

HUNG = "hung"


class TensorFuzzError(Exception):
    """The run cannot go on. The message says what was seen and what to change."""


class ConfigError(TensorFuzzError):
    """The settings, seeds or model given to a run are not usable."""


class ProcessLostError(Exception):
    """A model hung, or ended its process. It counts as the model's own error, so a run goes on."""

    def __init__(self, how: str, stack: str = "") -> None:
        """`how` follows "the process". `stack` is what faulthandler wrote of its last moment."""
        super().__init__(f"The model's process {how}.")
        self.how, self.stack, self.hung = how, stack, how == HUNG


def suggest(name: object, known: Iterable[str]) -> str:
    """Return a sentence with the nearest spelling of `name` or, failing that, the choices."""
    choices = sorted(known)
    if nearest := get_close_matches(str(name), choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"The choices are: {', '.join(choices)}." if choices else "There are none to choose."


def summarize(error: BaseException, limit: int = 400) -> str:
    """Return an exception as one line. Frameworks put whole tracebacks in their messages."""
    try:
        text = " ".join(str(error).split())
    except Exception:  # An exception's own __str__ can be at fault too.
        text = ""
    if len(text) > limit:
        text = f"{text[: limit // 2]} ... {text[-limit // 2 :]}"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def printable(text: str) -> str:
    """Messages quote users' text, which must not drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
