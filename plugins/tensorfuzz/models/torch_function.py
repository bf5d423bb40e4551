"""The back end for a function that uses PyTorch, and was given with no back end named."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import PrivateAttr

from tensorfuzz import Arrays, Context, ModelInfo, TensorFuzzError, Trace, Visit, hookimpl
from tensorfuzz.models.python import PythonFunction
from tensorfuzz.models.torch.back_end import Torch

_Result = TypeVar("_Result")
_OPTIONS_FOR_ARRAYS = {"module", "batched", "eager", "risky_operations"}
_WANTS_TENSORS = re.compile(r"numpy\.(ndarray|float|int)|Tensor")


class TorchFunction(Torch):
    """A function that uses PyTorch. It is given tensors, unless it runs on NumPy's arrays."""

    module: Callable[..., Any]
    """A live one or `file.py:name`."""

    _plain: PythonFunction | None = None
    """Gives it arrays. None once it is known to take tensors."""
    _takes_arrays: bool = PrivateAttr(default=False)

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
        return self._either(
            lambda plain: plain.predict(inputs), lambda: Torch.predict(self, inputs, layers)
        )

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

    def _either(
        self, with_arrays: Callable[[PythonFunction], _Result], with_tensors: Callable[[], _Result]
    ) -> _Result:
        """The first call that works settles what the function takes."""
        if not self._plain:
            return with_tensors()
        try:
            result = with_arrays(self._plain)
        except Exception as error:
            if self._takes_arrays or isinstance(error, TensorFuzzError):
                raise
            failure = error
        else:
            self._takes_arrays = True
            return result
        try:
            result = with_tensors()
        except Exception:
            # The row fails either way. Its error should not be about the type of its arrays.
            if not _WANTS_TENSORS.search(str(failure)):
                raise failure from None
            raise
        self._plain = None
        return result


def _declares_tensors(function: Any) -> bool:
    """It is one of PyTorch's own, or its first parameter is annotated as a tensor."""
    if str(getattr(function, "__module__", "")).partition(".")[0] == "torch":
        return True
    try:
        first, *_ = inspect.signature(function).parameters.values()
    except ValueError:
        return False
    return "Tensor" in str(first.annotation) and "ndarray" not in str(first.annotation)
