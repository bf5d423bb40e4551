"""The options and hooks that the TensorFlow back ends have in common."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PrivateAttr

from tensorfuzz import (
    Array,
    Arrays,
    ConfigError,
    Context,
    ModelInfo,
    Plugin,
    Trace,
    Visit,
    Weight,
    hookimpl,
)
from tensorfuzz.models.numerics.compilers import EAGER_SELF
from tensorfuzz.models.numerics.decisions import with_cancellation
from tensorfuzz.sdk import without_batch_axis
from tensorfuzz.sdk.inspection import Inspector

if TYPE_CHECKING:
    from tensorfuzz.models.tensorflow.passes import GraphModel

_OPTIMISER = {True: "on", False: "off", "both": "on and off"}


class TensorFlowBackEnd(Plugin):
    """A subclass says how to load and call its model. TensorFlow is imported on first use."""

    optimize: bool | Literal["both"] = True
    """Run TensorFlow's graph optimiser, which hides some faults and causes others."""
    eager: bool = False
    """Run it as written, with no compiler and no optimiser."""
    risky_operations: bool = True
    """Watch the operations that have a limited domain or range, and steer towards their edges."""
    watch_gradients: bool = False
    """Add the gradients of the inputs and weights to the outputs, for `nonfinite` to check."""
    device: str | None = None
    """A TensorFlow device, such as "GPU:0". Default: TensorFlow's own choice."""

    _context: Context = PrivateAttr()
    _declared: Mapping[str, Any] = PrivateAttr()
    """The model's own TensorSpec for each input that has one."""
    _built: "dict[tuple[str, ...], GraphModel]" = PrivateAttr(default_factory=dict)

    @hookimpl
    def eager_options(self) -> dict[str, bool] | None:
        return EAGER_SELF if not self.eager and self._is_compiled() else None

    @hookimpl
    def setup(self, context: Context) -> None:
        self._context, self._declared, self._built = context, {}, {}
        if self.device:
            _check_device(self.device)
        with self._on_device():
            self._load()

    @hookimpl
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        with self._on_device():
            return self._graph(inputs, layers).predict(inputs)

    @hookimpl
    def trace(self, inputs: Arrays, layers: tuple[str, ...], watch: frozenset[str]) -> Trace:
        watch = with_cancellation(watch, getattr(self, "precision", None))
        with self._on_device():
            return self._graph(inputs, layers).trace(inputs, watch)

    @hookimpl
    def gradient(
        self,
        inputs: Arrays,
        layers: tuple[str, ...],
        output_weights: Arrays,
        risk_weights: Arrays,
        decision_weights: Arrays,
    ) -> Arrays | None:
        with self._on_device():
            return self._graph(inputs, layers).gradient(
                inputs, output_weights, risk_weights, decision_weights
            )

    @hookimpl
    def explain(
        self, inputs: Arrays, layers: tuple[str, ...], outputs: tuple[str, ...]
    ) -> Mapping[str, str] | None:
        with self._on_device():
            return self._graph(inputs, layers).explain(inputs, outputs)

    @hookimpl
    def in_float64(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        with self._on_device():
            return self._graph(inputs, layers).in_float64(inputs)

    @hookimpl
    def weights(self) -> dict[str, Weight]:
        return self._traced().walk.weights()

    @hookimpl
    def inspector(self) -> Inspector | None:
        return self._traced().inspector

    @hookimpl
    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        with self._on_device(), (graph := self._traced()).state.kept():
            return graph.walk.walk(inputs, weights, visit)

    def _traced(self) -> "GraphModel":
        if not self._built:
            raise NotImplementedError("it is a plain function")
        return next(iter(self._built.values()))

    @hookimpl
    def close(self) -> None:
        for graph in reversed(self._built.values()):
            graph.state.restore()

    def _is_compiled(self) -> bool:
        """This is asked before the model is loaded."""
        return False

    def _unquantised(self) -> AbstractContextManager[Mapping[Any, Array]]:
        """Within this, quantised layers are traced in floats. It gives their weights' spacings."""
        return nullcontext({})

    def _changeable_variables(self) -> Sequence[Any]:
        return ()

    def _on_device(self) -> AbstractContextManager[Any]:
        if not self.device:  # A plain function must not pay for importing TensorFlow.
            return nullcontext()
        import tensorflow as tf

        scope: AbstractContextManager[Any] = tf.device(self.device)
        return scope

    def _load(self) -> None:
        raise NotImplementedError

    def _call(self, tensors: Mapping[str, Any], layers: tuple[str, ...]) -> Mapping[str, Any]:
        raise NotImplementedError

    def _described(self, *details: str | None) -> ModelInfo:
        from tensorfuzz.models.tensorflow.program import input_spec

        inputs = {name: input_spec(spec.shape, spec.dtype) for name, spec in self._declared.items()}
        return ModelInfo(
            inputs=inputs, batch_size=self._fixed_batch_size(), mode=self._mode(*details)
        )

    def _mode(self, *details: str | None) -> str:
        optimiser = "no XLA" if self.eager else f"graph optimiser {_OPTIMISER[self.optimize]}"
        watching = "gradients watched" if self.watch_gradients else None
        return ", ".join(filter(None, [*details, optimiser, watching, self.device]))

    def _fixed_batch_size(self) -> int | None:
        sizes = [spec.shape[0] for spec in self._declared.values() if spec.shape.rank]
        return next(filter(None, sizes), None)

    def _graph(self, example: Arrays, layers: tuple[str, ...]) -> "GraphModel":
        if layers not in self._built:
            from tensorfuzz.models.tensorflow.passes import GraphModel, Settings

            settings = Settings(
                optimize=bool(self.optimize) and not self.eager,
                also_as_written=self.optimize == "both" and not self.eager,
                eager=self.eager,
                risky_operations=self.risky_operations,
                watch_gradients=self.watch_gradients,
                unquantised=self._unquantised,
                note=self._context.note,
                variables=self._changeable_variables(),
            )
            scalars = [name for name, spec in self._declared.items() if spec.shape.rank == 0]
            self._built[layers] = GraphModel(
                lambda tensors: self._call(without_batch_axis(tensors, scalars), layers),
                self._declared,
                example,
                settings,
            )
        return self._built[layers]


def _check_device(device: str) -> None:
    """TensorFlow would quietly run on another device if this one were not there."""
    import tensorflow as tf

    known = [each.name.removeprefix("/device:") for each in tf.config.list_logical_devices()]
    wanted = device.removeprefix("/").removeprefix("device:").upper()
    if not {wanted, f"{wanted}:0"}.intersection(known):
        raise ConfigError(f"TensorFlow has no device {device!r} here. It has {known}.")
