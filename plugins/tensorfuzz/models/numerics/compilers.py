"""Tells whether a model uses a framework's compiler, and switches the compilers off."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any

from tensorfuzz.models.numerics.reach import reached_from

EAGER_SELF = {"eager": True, "risky_operations": False}
"""The options of a compiled model's reference. Its taps would only repeat the model's own."""


def is_compiled(parts: Iterable[Any]) -> bool:
    """Go by the parts of a model, and by what the user's code in them names."""
    return any(
        is_dynamos(each) or _is_jitted(each) or _is_xlas(each) for each in reached_from(parts)
    )


def is_dynamos(value: Any) -> bool:
    return type(value) is FunctionType and "get_compiler_config" in vars(value)


def _is_jitted(value: Any) -> bool:
    if type(value).__name__ not in ("PjitFunction", "JitWrapped"):
        return False
    return not str(getattr(value, "__module__", "")).startswith("jax._src.")  # As jnp.where is.


def _is_xlas(value: Any) -> bool:
    return str(type(value).__module__).startswith("tensorflow.") and (
        getattr(value, "__dict__", {}).get("_jit_compile") is True
    )


@contextmanager
def eagerly() -> Iterator[None]:
    """Switch off every framework's compiler. One that has not been imported is not in use."""
    with ExitStack() as stack:
        stack.enter_context(without_dynamo())
        if jax := sys.modules.get("jax"):
            stack.enter_context(jax.disable_jit())
        if tf := sys.modules.get("tensorflow"):
            stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
            tf.config.run_functions_eagerly(True)
        yield


@contextmanager
def without_dynamo() -> Iterator[None]:
    """Dynamo would trace into whatever watches a pass, and compile that in place of the model."""
    with ExitStack() as stack:
        if dynamo := sys.modules.get("torch._dynamo"):
            stack.enter_context(dynamo.set_stance("force_eager"))
        yield
