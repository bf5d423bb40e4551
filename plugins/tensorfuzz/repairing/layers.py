"""Repairs a low-precision copy through its back end's option `keep_float32`."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from tensorfuzz import Arrays, Context, Finding, Narrowing, Step, Workshop
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.models.numerics.operations import Role, role_of
from tensorfuzz.repairing.headroom import Headroom
from tensorfuzz.repairing.plain_code import check_plain_code
from tensorfuzz.repairing.strategy import Product, Strategy
from tensorfuzz.sdk import choose_layers
from tensorfuzz.sdk.copies import KEPT_INPUTS


class KeptLayers(Strategy):
    def __init__(self, workshop: Workshop, narrowing: Narrowing) -> None:
        self._workshop, self._before, self._layers = workshop, narrowing, narrowing.layers
        super().__init__({n: size for n, size in self._layers.items() if not self._parents(n)})
        own = choose_layers(workshop.model.get("keep_float32", ()), self._layers)
        self.kept, self.needed = dict.fromkeys(own, "the run kept it"), set(own)

    def patch(
        self, comparison: Comparison, findings: Sequence[Finding], rows: Sequence[Arrays]
    ) -> bool:
        headroom, before = Headroom(comparison), set(self.kept)
        for step, why in [*headroom.unsafe(rows), *headroom.blamed(findings)]:
            for layer in self._holders(step, headroom, before):
                if self.kept.keys().isdisjoint(self._parents(layer)):
                    self.kept.setdefault(layer, why)
        self.kept = {
            name: why
            for name, why in self.kept.items()
            if self.kept.keys().isdisjoint(self._parents(name))
        }
        return set(self.kept) != before

    def has_headroom(self, comparison: Comparison, rows: Sequence[Arrays]) -> bool:
        return next(Headroom(comparison).unsafe(rows), None) is None

    def options(self, kept: Collection[str]) -> dict[str, Any]:
        return {"keep_float32": [name for name in self._layers if name in kept]}

    def inside(self, part: str) -> list[str]:
        return [name for name in self._layers if self._parents(name)[-1:] == [part]]

    def weight(self, part: str) -> int:
        return self._layers[part]

    def product(self, context: Context, rows: Sequence[Arrays]) -> Product:
        after, files = context.model.narrowing, {}
        assert after is not None
        check_plain_code(context, after.code, rows)
        if output := self._workshop.output:
            files[output] = self._workshop.config()
            files[output.with_name(f"{output.stem}_plain.py")] = after.code.encode()
        sizes = [4 * each.total - 2 * each.narrow for each in (self._before, after)]
        share = after.narrow / after.total if after.total else 1
        return Product(files, share, sizes[0], sizes[1], after.code)

    def _holders(self, step: Step, headroom: Headroom, kept: set[str]) -> list[str]:
        """Return the layers to keep so that a step is in float32."""
        is_new = step.layer in self._layers and kept.isdisjoint(
            [step.layer, *self._parents(str(step.layer))]
        )
        if role_of(step.operation) is Role.CAST:  # It rounds a value on its way to another layer.
            readers = [each.layer for each in headroom.readers(step)]
            if layers := [n for n in readers if n in self._layers and n not in kept]:
                return list(map(str, layers))
        if is_new or step.layer:
            return [str(step.layer)] if is_new else []
        # The model's own code takes the type of what it is given.
        feeding, pending, seen = dict[str, None](), [step], set[str]()
        while pending:
            reads = [name for name in pending.pop().reads if name not in seen]
            seen.update(reads)
            steps = [headroom.steps[name] for name in reads if name in headroom.steps]
            feeding |= dict.fromkeys(each.layer for each in steps if each.layer)
            pending += [each for each in steps if not each.layer]
        return [name for name in feeding or [KEPT_INPUTS] if name in self._layers]

    def _parents(self, name: str) -> list[str]:
        """The outermost comes first."""
        paths = (name[: each.start()] for each in re.finditer(r"[./]", name))
        return [path for path in paths if path in self._layers]
