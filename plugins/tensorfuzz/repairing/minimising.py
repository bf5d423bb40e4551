"""Puts back in low precision each kept part that the model does not need in float32."""

from collections.abc import Callable, Collection

from tensorfuzz.repairing.strategy import Strategy

_MOST_TRIALS = 60


class Minimiser:
    def __init__(self, strategy: Strategy, passes: Callable[[Collection[str]], bool]) -> None:
        self._strategy, self._passes, self._trials = strategy, passes, 0

    def run(self) -> None:
        strategy = self._strategy
        self._minimise(
            [name for name in strategy.kept if name not in strategy.needed], is_new=False
        )

    def _minimise(self, parts: list[str], is_new: bool = True) -> None:
        """Try without all of them, and then without each half, the heavier first."""
        strategy = self._strategy
        if not parts:
            return
        # Without all that was just added the model has failed already, so that is not tried.
        if (is_new or len(parts) == 1) and self._try(strategy.kept.keys() - parts):
            strategy.kept = {name: why for name, why in strategy.kept.items() if name not in parts}
        elif len(parts) > 1:
            parts = sorted(parts, key=strategy.weight, reverse=True)
            self._minimise(parts[: len(parts) // 2])
            self._minimise(parts[len(parts) // 2 :])
        else:
            self._keep_less_of(parts[0])

    def _keep_less_of(self, part: str) -> None:
        strategy = self._strategy
        strategy.needed.add(part)
        inner, before = strategy.inside(part), dict(strategy.kept)
        if len(inner) < 2 or not strategy.weight(part) or not self._try({*before, *inner} - {part}):
            return
        strategy.kept |= dict.fromkeys(inner, strategy.kept.pop(part))
        self._minimise(inner, is_new=False)
        if sum(map(strategy.weight, strategy.kept)) >= sum(map(strategy.weight, before)):
            strategy.kept = before  # The whole is as light, and safer.

    def _try(self, kept: Collection[str]) -> bool:
        self._trials += 1
        return self._trials <= _MOST_TRIALS and self._passes(kept)
