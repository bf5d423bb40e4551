"""The back end for a function that uses PyTorch, and was given with no back end named."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tensorfuzz import Arrays, Context, ModelInfo, Trace, Visit, hookimpl
from tensorfuzz.models.numerics.reach import own_functions
from tensorfuzz.models.python import PythonFunction
from tensorfuzz.models.torch.back_end import Torch

_CONVERTING = {"np", "numpy", "astype", "from_numpy", "as_tensor", "asarray", "tensor", "Tensor"}
_OPTIONS_FOR_ARRAYS = {"module", "batched", "eager", "risky_operations"}
_WANTS_TENSORS = re.compile(r"numpy\.(ndarray|float|int)|Tensor")


class TorchFunction(Torch):
    """A function that uses PyTorch. It is given tensors, unless it is written for arrays."""

    module: Callable[..., Any]
    """A live one or `file.py:name`."""

    _plain: PythonFunction | None = None
    """Gives it arrays. None once it is known to take tensors."""
    _takes_arrays: bool = False

    @hookimpl
    def eager_options(self) -> dict[str, bool] | None:
        return self._as_plain().eager_options()

    @hookimpl
    def setup(self, context: Context) -> None:
        super().setup(context)
        self._plain, self._takes_arrays = None, False
        fields = type(self).model_fields
        chosen = {name for name, field in fields.items() if getattr(self, name) != field.default}
        if chosen <= _OPTIONS_FOR_ARRAYS and not _declares_tensors(self.module):
            self._plain = self._as_plain()
            self._plain.setup(context)

    @hookimpl
    def describe(self) -> ModelInfo:
        if not self._plain:
            return super().describe()
        info = self._plain.describe()
        # Until the first row has run, it may yet turn out that vmap can give it many.
        return replace(info, takes_one_row=info.takes_one_row and self._takes_arrays)

    @hookimpl
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        if not self._plain:
            return super().predict(inputs, layers)
        if self._takes_arrays:
            return self._plain.predict(inputs)
        return self._first_run(self._plain, inputs, layers)

    @hookimpl
    def trace(self, inputs: Arrays, layers: tuple[str, ...], watch: frozenset[str]) -> Trace:
        if self._plain and not self._takes_arrays:  # Or the notes would be about the wrong one.
            self.predict(inputs, layers)
        if self._plain:
            return self._plain.trace(inputs, layers, watch)
        return super().trace(inputs, layers, watch)

    @hookimpl
    def gradient(
        self,
        inputs: Arrays,
        layers: tuple[str, ...],
        output_weights: Arrays,
        risk_weights: Arrays,
        decision_weights: Arrays,
    ) -> Arrays | None:
        if self._plain:
            return None
        return super().gradient(inputs, layers, output_weights, risk_weights, decision_weights)

    @hookimpl
    def explain(
        self, inputs: Arrays, layers: tuple[str, ...], outputs: tuple[str, ...]
    ) -> Mapping[str, str] | None:
        if self._plain:
            return self._plain.explain(inputs, layers, outputs)
        return super().explain(inputs, layers, outputs)

    @hookimpl
    def in_float64(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        if self._plain:
            return self._plain.in_float64(inputs, layers)
        return super().in_float64(inputs, layers)

    @hookimpl
    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        if self._plain:
            return self._plain.walk(inputs, weights, visit)
        return super().walk(inputs, weights, visit)

    @hookimpl
    def close(self) -> None:
        if self._plain:
            self._plain.close()
        super().close()

    def _as_plain(self) -> PythonFunction:
        return PythonFunction(
            function=self.module,
            batched=self.batched,
            eager=self.eager,
            risky_operations=self.risky_operations,
        )

    def _first_run(self, plain: PythonFunction, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        """The first call that works settles what the function takes."""
        calls = {
            "tensors": partial(super().predict, inputs, layers),
            "arrays": partial(plain.predict, inputs),
        }
        order = ["arrays", "tensors"] if _may_convert(self.module) else ["tensors", "arrays"]
        errors: dict[str, Exception] = {}
        for kind in order:
            try:
                outputs = calls[kind]()
            except Exception as error:
                errors[kind] = error
            else:
                self._takes_arrays = kind == "arrays"
                self._plain = plain if self._takes_arrays else None
                return outputs
        # The row fails either way. Its error should not be about the type of its arrays.
        raise errors["tensors" if _WANTS_TENSORS.search(str(errors["arrays"])) else order[0]]


def _may_convert(function: Any) -> bool:
    """Its code, or that of its helpers, names NumPy or a way to make a tensor of an array."""
    names = {name for each in own_functions([function]) for name in each.__code__.co_names}
    return bool(names & _CONVERTING)


def _declares_tensors(function: Any) -> bool:
    """It is one of PyTorch's own, or its first parameter is annotated as a tensor."""
    if str(getattr(function, "__module__", "")).partition(".")[0] == "torch":
        return True
    try:
        first, *_ = inspect.signature(function).parameters.values()
    except ValueError:
        return False
    return "Tensor" in str(first.annotation) and "ndarray" not in str(first.annotation)
