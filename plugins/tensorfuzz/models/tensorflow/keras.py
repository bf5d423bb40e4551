"""The back end for Keras models."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, Literal

from pydantic import PrivateAttr

from tensorfuzz import (
    Array,
    Arrays,
    ConfigError,
    InputSpec,
    ModelInfo,
    Narrowing,
    Step,
    Visit,
    Weight,
    hookimpl,
)
from tensorfuzz.models.numerics.compilers import is_compiled
from tensorfuzz.models.tensorflow.back_end import TensorFlowBackEnd
from tensorfuzz.models.tensorflow.state import State, overridden
from tensorfuzz.sdk import choose_layers, low_precision_format, name_outputs, path_or
from tensorfuzz.sdk.copies import (
    Precision,
    SourceOfCopy,
    coarsest_format,
    keeping_needs_precision,
    opened_like,
    verify_copy,
)

_MADE_UP_NAME = re.compile(r"(input_layer|keras_tensor)(_\d+)?")
_LAYER_ELEMENTS, _FEWEST_ROWS = 2**24, 256


class KerasModel(TensorFlowBackEnd):
    """A Keras model from a .keras or .h5 file, or a live one."""

    path: Path | None = None
    model: Any = None
    """A live model, in place of `path`."""
    training: bool = False
    """Call the model with training=True."""
    layers: tuple[str, ...] = ()
    """Hidden layers to add to the outputs, by name or by a pattern such as "dense*"."""
    allow_code: bool = False
    """Load Lambda and TFSMLayer layers, which run code. Only for files that you trust."""
    precision: Precision | None = None
    """Run a copy whose weights and arithmetic have this type."""
    keep_float32: tuple[str, ...] = ()
    """Layers, or "inputs", that the copy leaves in float32, by name or pattern."""
    optimize: bool | Literal["both"] = False
    """Off matches `model(x)`. On matches `model.predict(x)`, which hides some NaNs."""

    _model: Any = PrivateAttr()
    _source: Any = PrivateAttr()
    _input_names: list[str] = PrivateAttr()
    _sublayers: dict[str, Any] = PrivateAttr()
    _chosen: list[str] = PrivateAttr()
    _original: State | None = None
    _source_of_copy: SourceOfCopy | None = None
    _narrowing: Narrowing | None = None
    _scopes: dict[str, str] = PrivateAttr(default_factory=dict)
    """For a low-precision copy: the layer that each name scope of its graph stands for."""

    _has_one_source = path_or("model")
    _keeps_in_a_copy = keeping_needs_precision()

    @hookimpl
    def describe(self) -> ModelInfo:
        xla = "XLA" if self._predicts_with_xla and not self.eager else None
        info = self._described("Keras", xla, self.precision, "training" if self.training else None)
        outputs = {*self._output_names(), *self._chosen}  # These are no hidden layers.
        layers = tuple(name for name in self._sublayers if name not in outputs)
        every = list(self._model._flatten_layers())
        is_quantised = any(each.quantization_mode for each in every)
        orders = {
            getattr(layer, "data_format", None) for layer in every if hasattr(layer, "kernel_size")
        }
        return replace(
            info,
            inputs=info.inputs or {"input": InputSpec()},
            layers=layers,
            max_batch_size=None if self.training else _rows_at_once(every),
            channels="last" if orders == {"channels_last"} else None,
            coupling="batch statistics"
            if self.training and any(hasattr(layer, "moving_mean") for layer in every)
            else None,
            precision="int8"
            if is_quantised
            else coarsest_format(str(e.compute_dtype) for e in every),
            narrowing=self._narrowing,
            weight_count=sum(math.prod(each.shape) for each in self._model.weights),
        )

    @hookimpl
    def verify(self, batches: Sequence[Arrays]) -> None:
        from tensorfuzz.models.tensorflow.keras_low_precision import checked_copy

        if self.precision:
            verify_copy(
                self,
                batches,
                self._context,
                lambda source: {"model": checked_copy(source._model, None)},
            )

    @hookimpl
    def run_code(self, code: ModuleType, batches: Sequence[Arrays]) -> list[Arrays]:
        with self._on_device():
            made = code.convert(self._source)
        quiet = replace(self._context, note=lambda text: None)
        with opened_like(self, quiet, precision=None, path=None, model=made) as plain:
            return [plain.predict(batch, ()) for batch in batches]

    @hookimpl
    def weights(self) -> dict[str, Weight]:
        return {} if self._source_of_copy else super().weights()

    @hookimpl
    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        if self._source_of_copy and weights is not None:
            return self._source_of_copy.walk(inputs, visit)
        return super().walk(inputs, weights, visit and partial(self._in_its_layer, visit))

    def _in_its_layer(self, visit: Visit, step: Step, value: Array) -> Array:
        scopes = (str(each) for each in PurePosixPath(step.node).parents)
        layer = next(filter(None, map(self._scopes.get, scopes)), None)
        return visit(replace(step, layer=layer), value)

    @hookimpl
    def close(self) -> None:
        if self._source_of_copy:
            self._source_of_copy.close()
        super().close()
        if self._original:
            self._original.restore()

    def _unquantised(self) -> AbstractContextManager[Mapping[Any, Array]]:
        from tensorfuzz.models.tensorflow.keras_quantised import in_floats

        return in_floats(self._model)

    def _is_compiled(self) -> bool:
        layers: list[Any] = getattr(self.model, "_flatten_layers", list)()
        return self._predicts_with_xla or is_compiled(layers)

    @property
    def _predicts_with_xla(self) -> bool:
        """A file is loaded without what `compile` was given."""
        return bool(getattr(self.model, "compiled", False) and self.model.jit_compile)

    def _changeable_variables(self) -> Sequence[Any]:
        return list(self._model.non_trainable_variables)

    def _load(self) -> None:
        import keras
        import tensorflow as tf

        from tensorfuzz.models.tensorflow.keras_copy import named_layers
        from tensorfuzz.models.tensorflow.keras_low_precision import (
            checked_copy,
            low_precision_copy,
        )

        if keras.backend.backend() != "tensorflow":
            raise ConfigError(f"Keras is set to {keras.backend.backend()}. Set it to tensorflow.")
        self._source = model = self._read_file() if self.model is None else self.model
        if self.precision and low_precision_format(self.precision):
            source = {"precision": None, "path": None, "model": model}
            self._source_of_copy = SourceOfCopy(self, self._context, lambda: source)
            model, self._narrowing = low_precision_copy(model, self.precision, self.keep_float32)
        elif self.precision:
            model = checked_copy(model, self.precision)
        self._model, self._sublayers = model, dict(named_layers(model))
        self._chosen = choose_layers(self.layers, self._sublayers)
        symbolic = getattr(model, "inputs", None) or []
        self._input_names = [tensor.name for tensor in symbolic]
        if isinstance(structure := getattr(model, "input", None), Mapping):
            # Keras flattens a dict in sorted order, and an OrderedDict in its own.
            keys = {id(tensor): key for key, tensor in name_outputs(structure).items()}
            symbolic = keras.tree.flatten(structure)
            self._input_names = [keys[id(tensor)] for tensor in symbolic]
        elif len(symbolic) < 2 and all(map(_MADE_UP_NAME.fullmatch, self._input_names)):
            self._input_names = ["input"]
        self._declared = {
            name: tf.TensorSpec(tensor.shape, tensor.dtype)
            for name, tensor in zip(self._input_names, symbolic, strict=False)
        }
        self._original = State(model.non_trainable_variables)
        for variable in model.non_trainable_variables:
            if variable.name == "seed_generator_state":  # Dropout follows the run's seed.
                variable.assign([self._context.rng.integers(2**31), 0])

    def _read_file(self) -> Any:
        import keras

        try:
            return keras.saving.load_model(self.path, compile=False, safe_mode=not self.allow_code)
        except Exception as error:
            reason = " ".join(str(error).split())
            if "safe_mode" in reason or "unsafe_deserialization" in reason:
                reason = "it holds code. If you trust it, set the model's option allow_code = true."
            elif "accessible `.keras` zip" in reason and self.path and self.path.exists():
                reason = "it is damaged, or is not a Keras file."
            raise ConfigError(f"Cannot load {self.path}: {reason[:400]}") from error

    def _output_names(self) -> list[str]:
        """Return the names of the layers that give the outputs, unless those have keys."""
        model = self._model
        if not self._declared or isinstance(getattr(model, "output", None), Mapping):
            return []
        names = list(getattr(model, "output_names", None) or [model.layers[-1].name])
        return names if len(set(names)) == len(model.outputs) else []

    def _call(self, tensors: Mapping[str, Any], layers: tuple[str, ...]) -> Mapping[str, Any]:
        import tensorflow as tf

        call, wanted = self._call_model, [*self._chosen, *layers]
        if not self._predicts_with_xla:
            return call(tensors, wanted)
        outputs = tf.function(lambda fed: call(fed, ()), jit_compile=True, autograph=False)(tensors)
        # Hidden layers come from a call of their own, or XLA could not fuse them away.
        return {**call(tensors, wanted), **outputs} if wanted else dict(outputs)

    def _call_model(self, tensors: Mapping[str, Any], layers: Sequence[str]) -> Mapping[str, Any]:
        import keras

        fed = [tensors[name] for name in self._input_names]
        structure = getattr(self._model, "input", None) if self._declared else None
        packed = fed[0] if structure is None else keras.tree.pack_sequence_as(structure, fed)
        wanted = {name: self._sublayers[name] for name in layers}
        watched = self._sublayers if self.precision else wanted
        with _recording(watched, self._scopes if self.precision else {}) as hidden:
            result = self._model(packed, training=self.training)
        outputs = name_outputs(result)
        if names := self._output_names():
            outputs = dict(zip(names, keras.tree.flatten(result), strict=True))
        return outputs | {
            name: each for name, each in hidden.items() if name in wanted and name not in outputs
        }


@contextmanager
def _recording(layers: Mapping[str, Any], scopes: dict[str, str]) -> Iterator[dict[str, Any]]:
    """Catch each layer's first output. `layer.output` fails in nested and subclassed models."""
    import tensorflow as tf

    from tensorfuzz.models.tensorflow.causes import short_path

    recorded: dict[str, Any] = {}

    def call_and_record(name: str, call: Any, /, *arguments: Any, **options: Any) -> Any:
        scopes[short_path(f"{tf.get_current_name_scope()}/").rstrip("/")] = name
        result = call(*arguments, **options)
        recorded[name] = next(iter(name_outputs(result).values()))
        return result

    with ExitStack() as stack:
        for name, layer in layers.items():
            method = "quantized_call" if layer.quantization_mode else "call"
            recording = partial(call_and_record, name, getattr(layer, method))
            stack.enter_context(overridden(layer, **{method: recording}))
        yield recorded


def _rows_at_once(layers: Sequence[Any]) -> int | None:
    """Past this, a layer's result leaves the cache and is mapped afresh on each call."""
    outputs = (each for layer in layers for node in layer._inbound_nodes for each in node.outputs)
    widest = max((math.prod(n or 1 for n in each.shape[1:]) for each in outputs), default=0)
    return max(_FEWEST_ROWS, _LAYER_ELEMENTS // widest) if widest else None
