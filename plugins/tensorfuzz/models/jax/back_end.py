"""Options and hooks of a JAX model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import PrivateAttr

from tensorfuzz import Arrays, ConfigError, Context, ModelInfo, Plugin, Trace, Visit, hookimpl
from tensorfuzz.models.common.extras import require
from tensorfuzz.models.numerics.compilers import EAGER_SELF, is_compiled
from tensorfuzz.models.numerics.decisions import with_cancellation
from tensorfuzz.models.python import PythonFunction
from tensorfuzz.sdk import Batcher, Ladder, join_traces, row_count, single_rows
from tensorfuzz.sdk.copies import Precision, verify_copy
from tensorfuzz.sdk.inspection import Inspector

if TYPE_CHECKING:
    from tensorfuzz.models.jax.batches import Batches
    from tensorfuzz.models.jax.subject import Subject


class Jax(Plugin):
    """A JAX function, jitted or not, or a Flax module."""

    function: Callable[..., Any]
    """A live one, or `file.py:name`."""
    batched: bool = True
    """False: a call takes one example, with no batch axis, and may return any shapes."""
    training: bool = False
    """Run a flax.nnx module in training mode."""
    eager: bool = False
    """Run it under `jax.disable_jit`."""
    precision: Precision | None = None
    """Round every weight and result to this type or, for float64, compute in it."""
    device: str | None = None
    """A platform, such as "gpu". Default: JAX's own choice."""
    risky_operations: bool = True
    """Watch the operations that have a limited domain or range, and steer towards their edges."""
    watch_gradients: bool = False
    """Add the gradients of the inputs and weights to the outputs, for `nonfinite` to check."""

    _context: Context = PrivateAttr()
    _subject: "Subject" = PrivateAttr()
    _batches: "Batches" = PrivateAttr()
    _mapped: "Batches" = PrivateAttr()
    _doubled: "Batches" = PrivateAttr()
    _batcher: Batcher = PrivateAttr()
    _is_checked: bool = False
    _untraced: PythonFunction | None = None
    """Runs a function that cannot be traced."""
    _ladder: Ladder = PrivateAttr()

    @hookimpl
    def eager_options(self) -> dict[str, bool] | None:
        return EAGER_SELF if not self.eager and is_compiled([self.function]) else None

    @hookimpl
    def setup(self, context: Context) -> None:
        require("jax", "jax")
        from tensorfuzz.models.jax.batches import Batches
        from tensorfuzz.models.jax.subject import Subject

        self._context = context
        self._subject = Subject(self.function, self.training, self.eager, self.batched)
        self._batches = Batches(self._subject, self.watch_gradients, self.precision, self.device)
        self._doubled = Batches(self._subject, self.watch_gradients, "float64", self.device)
        mapping = self._subject.mapping()
        self._mapped = Batches(mapping, self.watch_gradients, self.precision, self.device)
        self._batcher = Batcher(
            self._batches.predict, context.note, batched=self.batched, mapped=self._mapped.predict
        )
        self._is_checked, self._untraced = False, None
        self._ladder = Ladder(context.note, enabled=self.risky_operations)

    @hookimpl
    def describe(self) -> ModelInfo:
        import jax

        watching = "gradients watched" if self.watch_gradients else None
        details = [
            "eager" if self.eager else ("jitted" if self._subject.is_jitted else ""),
            "training" if self.training else "",
            self.precision,
            watching,
        ]
        return ModelInfo(
            inputs=self._subject.signature.inputs,
            takes_one_row=(
                self._untraced.describe() if self._untraced else self._batcher
            ).takes_one_row,
            mode=", ".join(filter(None, ["JAX", *details, self.device])),
            precision=self.precision,
            coupling="batch statistics" if self._subject.shares_statistics else None,
            weight_count=sum(each.size for each in jax.tree.leaves(self._subject.weights)),
        )

    @hookimpl
    def verify(self, batches: Sequence[Arrays]) -> None:
        if self.precision:
            verify_copy(self, batches, self._context)

    @hookimpl
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        self._check(inputs)
        return self._untraced.predict(inputs) if self._untraced else self._batcher(inputs)

    @hookimpl
    def trace(self, inputs: Arrays, layers: tuple[str, ...], watch: frozenset[str]) -> Trace:
        self._check(inputs)
        if self._untraced:
            return self._untraced.trace(inputs, layers, watch - {"risks"})
        outputs, count = self._batcher(inputs), row_count(inputs)
        batches = list(single_rows(inputs, count)) if self._batcher.one_at_a_time else [inputs]

        def tapped(allowed: frozenset[str]) -> Trace:
            may_pad = not self._batcher.one_at_a_time
            traces = [self._in_use.trace(each, allowed, may_pad) for each in batches]
            return join_traces(traces, list(map(row_count, batches)), outputs)

        watch = with_cancellation(watch, self.precision)
        return self._ladder.trace(inputs, watch, tapped, lambda: outputs)

    @hookimpl
    def gradient(
        self, inputs: Arrays, output_weights: Arrays, risk_weights: Arrays, decision_weights: Arrays
    ) -> Arrays | None:
        # As a reference it would only compile the model's own gradient a second time.
        is_reference = self.eager and not self.risky_operations
        if self._untraced or is_reference:
            return None
        slopes = partial(
            self._in_use.gradient, self._ladder.watched, not self._batcher.one_at_a_time
        )
        tap_weights = {**risk_weights, **decision_weights}
        return self._ladder.gradient(
            lambda: self._batcher.slopes(slopes, inputs, output_weights, tap_weights)
        )

    @hookimpl
    def explain(self, inputs: Arrays, outputs: tuple[str, ...]) -> Mapping[str, str] | None:
        if self._untraced:
            return None
        is_apart = self._batcher.one_at_a_time or self._batcher.is_mapping
        is_apart |= self._batches.is_small  # Each step would be compiled again for a batch.
        batches = single_rows(inputs, row_count(inputs)) if is_apart else [inputs]
        return {
            n: text for each in batches for n, text in self._batches.explain(each, outputs).items()
        }

    @hookimpl
    def in_float64(self, inputs: Arrays) -> Arrays:
        if self._untraced:
            raise NotImplementedError("JAX cannot trace the model")
        return self._batcher.through(self._doubled.estimate, inputs)

    @hookimpl
    def inspector(self) -> Inspector | None:
        from tensorfuzz.models.jax.inspector import JaxInspector

        return JaxInspector(self._subject, is_traceable=not self._untraced)

    @hookimpl
    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        if self._untraced:
            raise NotImplementedError("it cannot be traced")
        return self._batcher.through(partial(self._batches.walk, visit, weights is None), inputs)

    @property
    def _in_use(self) -> "Batches":
        return self._mapped if self._batcher.is_mapping else self._batches

    def _check(self, inputs: Arrays) -> None:
        if self._is_checked:
            return
        try:
            self._batches.check(next(single_rows(inputs, 1)))
            self._mapped.is_small = self._doubled.is_small = self._batches.is_small
        except ConfigError:
            raise
        except Exception as error:  # If the model itself is at fault, running it will say so.
            if self.precision:
                raise ConfigError(
                    f"`precision` needs a model that JAX can trace: {_brief(error)}"
                ) from error
            self._untraced = PythonFunction(
                function=self._direct(),
                risky_operations=self.risky_operations,
                eager=self.eager,
                batched=self.batched,
            )
            self._untraced.setup(self._context)
            self._context.note(
                f"JAX cannot trace the model ({_brief(error)}). It is called directly, without "
                "risky operations or causes."
            )
        self._is_checked = True

    def _direct(self) -> Callable[..., Any]:
        """Return what takes NumPy's arrays. A function that only wraps JAX code may need those."""
        import jax.numpy as jnp

        subject, takes_arrays = self._subject, list[bool]()

        def call(**columns: Any) -> Any:
            if not self.watch_gradients and takes_arrays != [False]:
                try:
                    result = subject.signature.call(subject.made(subject.weights), columns)
                except AttributeError:  # Such as for `x.at`.
                    if takes_arrays:
                        raise
                    takes_arrays.append(False)
                else:
                    takes_arrays[:] = [True]
                    return result
            rows = columns if self.batched else {n: each[None] for n, each in columns.items()}
            tensors = {name: jnp.asarray(each) for name, each in rows.items()}
            return (subject.with_gradients if self.watch_gradients else subject.forward)(tensors)

        call.__wrapped__ = self.function  # type: ignore[attr-defined]
        call.__signature__ = inspect.signature(call, follow_wrapped=False)  # type: ignore[attr-defined]
        return call


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:160]}"
