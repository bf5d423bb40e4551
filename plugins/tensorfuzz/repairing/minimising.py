"""Makes narrow again each kept part that the model can do without."""

from collections.abc import Callable, Collection

from tensorfuzz.repairing.strategy import Strategy

_MOST_TRIALS = 60


class Minimiser:
    def __init__(self, remedy: Strategy, passes: Callable[[Collection[str]], bool]) -> None:
        self._remedy, self._passes, self._trials = remedy, passes, 0

    def run(self) -> None:
        remedy = self._remedy
        self._give_back([name for name in remedy.kept if name not in remedy.needed], is_new=False)

    def _give_back(self, parts: list[str], is_new: bool = True) -> None:
        """Try without all of them, and then without each half, the heavier first."""
        remedy = self._remedy
        if not parts:
            return
        # Without all that was just added, the model is one that has failed already.
        if (is_new or len(parts) == 1) and self._try(remedy.kept.keys() - parts):
            remedy.kept = {name: why for name, why in remedy.kept.items() if name not in parts}
        elif len(parts) > 1:
            parts = sorted(parts, key=remedy.weight, reverse=True)
            self._give_back(parts[: len(parts) // 2])
            self._give_back(parts[len(parts) // 2 :])
        else:
            self._keep_less_of(parts[0])

    def _keep_less_of(self, part: str) -> None:
        remedy = self._remedy
        remedy.needed.add(part)
        inner, before = remedy.inside(part), dict(remedy.kept)
        if len(inner) < 2 or not remedy.weight(part) or not self._try({*before, *inner} - {part}):
            return
        remedy.kept |= dict.fromkeys(inner, remedy.kept.pop(part))
        self._give_back(inner, is_new=False)
        if sum(map(remedy.weight, remedy.kept)) >= sum(map(remedy.weight, before)):
            remedy.kept = before  # The whole is as light, and safer.

    def _try(self, kept: Collection[str]) -> bool:
        self._trials += 1
        return self._trials <= _MOST_TRIALS and self._passes(kept)
