"""Keeps `torch.compile` from falling back to eager code, during a run and after it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType

from tensorfuzz import TensorFuzzError

_NO_LIMIT = 2**30


@contextmanager
def always_compiled() -> Iterator[None]:
    """At its recompile limit Dynamo runs a function eagerly for good, and a search tries more
    sizes than that allows for."""
    if not (dynamo := sys.modules.get("torch._dynamo")):
        yield
        return
    with dynamo.config.patch(
        recompile_limit=_NO_LIMIT,
        accumulated_recompile_limit=_NO_LIMIT,
        fail_on_recompile_limit_hit=not dynamo.config.suppress_errors,
    ):
        try:
            yield
        except dynamo.exc.FailOnRecompileLimitHit as error:
            raise TensorFuzzError(
                "The model has reached the recompile limit that it was compiled with, so further "
                "rows would not run compiled. Raise its recompile_limit."
            ) from error


class Caches:
    """Dynamo's compiled forms of each function. Those that are dropped are compiled again."""

    def __init__(self, is_compiled: bool) -> None:
        if is_compiled:  # A function that has hit the limit before is marked to stay eager.
            self._make_room({})
        self._before = _sizes()

    def release(self) -> None:
        """Or the user's next new shape would find the limit used up by the search."""
        self._make_room(self._before)

    def _make_room(self, untouched: dict[CodeType, int]) -> None:
        for code, size in _sizes().items():
            dynamo = sys.modules["torch._dynamo"]
            if size > max(dynamo.config.recompile_limit // 2, untouched.get(code, 0)):
                dynamo.eval_frame.reset_code(code)


def _sizes() -> dict[CodeType, int]:
    if not (dynamo := sys.modules.get("torch._dynamo")):
        return {}
    codes = filter(None, (each() for each in dynamo.convert_frame.input_codes.seen))
    return {code: len(dynamo.eval_frame._debug_get_cache_entry_list(code)) for code in codes}
