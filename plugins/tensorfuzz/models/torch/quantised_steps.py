"""The steps of a walk that go through a quantiser or a quantised kernel."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map

from tensorfuzz import Arrays
from tensorfuzz.models.numerics.operations import Role, role_of
from tensorfuzz.models.torch import torchao
from tensorfuzz.models.torch.float_forms import Unpacked, float_form
from tensorfuzz.models.torch.levels import grid_of, is_float8, stated_grid, stated_levels
from tensorfuzz.models.torch.shadows import Shadows, laid_out_like
from tensorfuzz.models.torch.steps import Steps
from tensorfuzz.models.torch.tensors import leaves, to_numpy
from tensorfuzz.models.torch.weights import Part, Quantised, key
from tensorfuzz.sdk import Grid, dynamic_grid

_KERNELS = re.compile(r"quantize|obs_fq|int\dpack|int_repr|_int_mm|^torchao\.")
_FAKE = re.compile(r"fake_quantize|obs_fq")


def is_quantised_kernel(name: str) -> bool:
    return bool(_KERNELS.search(name))


class QuantisedSteps:
    def __init__(
        self, model: Any, stored: Quantised, weights: Arrays, shadows: Shadows, steps: Steps
    ) -> None:
        self._stored, self._weights, self._shadows, self._steps = stored, weights, shadows, steps
        modules = model.modules() if isinstance(model, torch.nn.Module) else ()
        self._fakes = list(filter(torchao.is_fake_quantiser, modules))
        self._has_chosen_levels = False
        self.is_in_a_fake = False
        """Then the model is inside a fake quantiser, which is one step as a whole."""
        for part, (codes, scale, zero) in stored.codes:
            steps.sources[codes] = (part.name,)
            if part.name in weights:
                shadows[codes] = self._values(part) / scale + zero

    def kernel(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        """Run the kernel, and its float form on the shadows."""
        if name.startswith("embedding"):  # It refuses the indices that a batch's rows share.
            args = [each.contiguous() if torch.is_tensor(each) else each for each in args]
        result = func(*args, **kwargs)
        if "choose_qparams" in name:
            self._has_chosen_levels = True
            return result
        named = dict(zip((each.name for each in func._schema.arguments), args, strict=False))
        if _FAKE.search(name):
            self._round(args[0], next(leaves([result])), stated_grid(named | kwargs, args[0]))
        elif func.namespace in ("quantized_decomposed", "torchao"):
            self._decomposed(name, named | kwargs, args[0], result)
        else:
            self._in_floats(name, named | kwargs, args, kwargs, result)
        return result

    def check(self, operation: str, result: Any, given: list[Any]) -> None:
        """Rounding that the model's own code does would be taken for a defect."""
        if is_float8(result) and not any(map(is_float8, given)):
            raise NotImplementedError("it rounds its activations to float8")
        if operation == "round" and self._stored.codes:
            raise NotImplementedError("its own code rounds its activations")

    def requantised(self, operation: str, real: Any, shadow: Any, given: Any) -> Any:
        """Return the shadow of a quantised result. On its argument's levels it cannot clip anew."""
        grid = grid_of(real)
        if given.is_quantized and _are_same(grid, grid_of(given)):
            if role_of(operation) in (Role.MOVE, Role.CAST, Role.COPY) or "relu" in operation:
                return shadow
            grid = Grid(grid.spacing)
        return self._steps.show("quantize", real, shadow, grid)

    @contextmanager
    def above_the_dispatcher(self) -> Iterator[None]:
        """torchao works in Python, so the dispatcher sees only the pieces of what it does."""
        with ExitStack() as stack:
            if self._stored.tensors:
                stack.enter_context(_Interception(self._call))
            for each in self._fakes:
                stack.enter_context(each.register_forward_pre_hook(self._before_a_fake))
                stack.enter_context(each.register_forward_hook(self._after_a_fake))
            yield

    def _in_floats(self, name: str, named: Any, args: Any, kwargs: Any, result: Any) -> None:
        operation, form = float_form(name)
        given, reads = list(args), list[str]()
        is_recurrent = operation in ("lstm", "gru") and named.get("dtype") != torch.float16
        if name.endswith("_dynamic") or is_recurrent:
            levels = 127 if named.get("reduce_range", operation != "linear") else 255
            grid = dynamic_grid(to_numpy(self._shadows.in_float32(args[0])), levels, axis=None)
            self._round(args[0], rounded := args[0].clone(), grid)
            given[0] = rounded

        def in_floats(value: Any) -> Any:
            if isinstance(value, torch.ScriptObject):
                if (parts := self._stored.packed.get(key(value))) is None:
                    raise NotImplementedError("it packs its weights as it runs")
                reads.extend(each.name for each in parts if each)
                return Unpacked(value, [each and self._values(each) for each in parts])
            reads.extend(self._steps.behind([value]) if torch.is_tensor(value) else ())
            part = self._stored.tensors.get(id(value))
            return self._values(part) if part else self._shadows.in_float32(value)

        unrounded = form(*tree_map(in_floats, given), **kwargs)
        for real, shadow in zip(leaves([result]), leaves([unrounded]), strict=True):
            self._steps.sources[real] = tuple(dict.fromkeys(reads))
            shadow = laid_out_like(real, shadow)
            if "quantize" not in operation:
                shadow = self._steps.show(operation, real, shadow)
            if real.is_quantized:
                shadow = self.requantised(
                    operation, real, shadow, next(filter(torch.is_tensor, leaves(args)))
                )
            self._shadows[real] = shadow

    def _decomposed(self, name: str, named: Any, given: Any, result: Any) -> None:
        """An exported program works on bare codes. Their shadows lie between the levels."""
        value = self._shadows.in_float32(given)
        if not re.fullmatch(r"(de)?quantize_(per_tensor|per_channel|affine)", name):
            raise NotImplementedError(f"it calls {name}, which has no float form here")
        scale, zero = stated_levels(
            {k: self._shadows.in_float32(v) for k, v in named.items()}, value
        )
        if name.startswith("quantize"):
            is_fixed = name != "quantize_affine" or not self._has_chosen_levels
            is_fixed &= not (name.endswith("tensor") and torch.is_tensor(named["scale"]))
            grid = stated_grid(named, value) if is_fixed else Grid(to_numpy(scale))
            self._round(given, result, grid)
            self._shadows[result] = self._shadows.in_float32(result) / scale + zero
        else:
            self._steps.sources[result] = self._steps.behind([given])
            self._shadows[result] = laid_out_like(result, (value.float() - zero) * scale)

    def _round(self, given: Any, result: Any, grid: Grid | None) -> None:
        """Take `result` for `given`, rounded to this grid."""
        self._steps.sources[result] = self._steps.behind([given])
        shadow = laid_out_like(result, self._shadows.in_float32(given).detach().clone())
        self._shadows[result] = (
            self._steps.show("quantize", result, shadow, grid) if grid else shadow
        )

    def _values(self, part: Part) -> Any:
        is_recovered = part.name in self._weights
        return torch.from_numpy(self._weights[part.name]) if is_recovered else part.values

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        """An exported program takes the codes out of torchao's tensors, and calls its operators."""
        name = getattr(func, "__name__", "").partition(".")[0]
        if getattr(func, "namespace", None) == "torchao":
            with _disable_current_modes():
                return self.kernel(name, func, args, kwargs)
        is_given_one = any(map(torchao.is_torchaos, leaves([*args, *kwargs.values()])))
        if is_given_one and not name.startswith("access_subclass"):
            args, kwargs = self._with_plain_weights(args, kwargs)
        return func(*args, **kwargs)

    def _with_plain_weights(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        def plain(value: Any) -> Any:
            if not torchao.is_torchaos(value):
                return value
            if (part := self._stored.tensors.get(id(value))) is None:
                raise NotImplementedError("it quantises a tensor of its own with torchao")
            real = part.values.detach().to(value.dtype)
            self._shadows[real], self._steps.sources[real] = self._values(part), (part.name,)
            return real

        with _disable_current_modes():
            weight = args[1] if len(args) > 1 else kwargs.get("weight")
            is_product = torchao.is_torchaos(weight) and args[0].is_floating_point()
            if is_product and (
                grid := torchao.activation_grid(weight, self._shadows.in_float32(args[0]))
            ):
                self._round(args[0], rounded := args[0].clone(), grid)
                args = rounded, *args[1:]
            return tree_map(plain, args), tree_map(plain, kwargs)

    def _before_a_fake(self, *_: Any) -> None:
        self.is_in_a_fake = True

    def _after_a_fake(self, quantiser: Any, args: Any, result: Any) -> None:
        self.is_in_a_fake = False
        with _disable_current_modes():
            self._round(args[0], result, torchao.fake_grid(quantiser, args[0]))


class _Interception(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, call: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()
        self._call = call

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(func, args, kwargs or {})


def _are_same(one: Grid, other: Grid) -> bool:
    ends = zip(one.range or (), other.range or (), strict=True)
    return all(a.shape == b.shape and (a == b).all() for a, b in ends)
