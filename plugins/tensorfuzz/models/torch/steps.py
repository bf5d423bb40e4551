"""Names each result of a walk, and shows it to the visitor."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from tensorfuzz import Step, Visit
from tensorfuzz.models.numerics.sites import Site, running_site
from tensorfuzz.models.torch.tensors import to_numpy
from tensorfuzz.sdk import Grid, low_precision_format

Sites = dict[tuple[Any, ...], Site]


class Steps:
    def __init__(self, layers: Mapping[str, Any], visit: Visit | None, sites: Sites) -> None:
        self._visit, self._paths = visit, {id(module): name for name, module in layers.items()}
        self.sources = WeakIdKeyDictionary()
        """For each tensor: the steps and the weights that it is made from."""
        self._sites = sites
        self._visits: Counter[str] = Counter()

    def behind(self, tensors: Iterable[Any]) -> tuple[str, ...]:
        return tuple({name: 0 for each in tensors for name in self.sources.get(each, ())})

    def show(
        self,
        operation: str,
        real: Any,
        shadow: Any,
        grid: Grid | None = None,
        in_place: bool = False,
        is_view: bool = False,
    ) -> Any:
        """Return the shadow to go on with."""
        if not (self._visit and _is_plain_float(shadow)):
            return shadow
        site = self._site(operation)
        node = site.operation + (f" at {line}" if (line := site.caller or site.line) else "")
        self._visits[place := f"{site.within}: {node}"] += 1
        step = Step(
            name=f"{place} #{self._visits[place]}",
            node=node,
            operation=site.operation,
            layer=site.within,
            reads=self.behind([real]),
            format=low_precision_format(real.dtype),
            spacing=grid.spacing if grid else None,
            range=grid.range if grid else None,
        )
        self.sources[real] = (step.name,)
        value = to_numpy(shadow).copy()  # The model may yet overwrite it.
        if (changed := self._visit(step, value)) is value:
            return shadow
        if is_view and np.array_equal(changed, value, equal_nan=True):
            return shadow  # So that it still sees what is written to its base.
        # The same strides, since the model may take a view of it.
        return (shadow if in_place else torch.empty_like(shadow)).copy_(torch.tensor(changed))

    def _site(self, operation: str) -> Site:
        """Reading the whole stack is slow, and a generator comes to each place many times."""
        frame, places = sys._getframe(), []
        while frame := frame.f_back:  # type: ignore[assignment]
            places.append((frame.f_code, frame.f_lasti))
            if frame.f_code.co_name == "forward":
                break
        key = (operation, frame and id(frame.f_locals.get("self")), *places)
        if key not in self._sites:
            self._sites[key] = running_site(operation, paths=self._paths)
        return self._sites[key]


def _is_plain_float(tensor: Any) -> bool:
    return bool(
        tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_nested
    )
