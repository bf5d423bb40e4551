"""Options and hooks of a fitted scikit-learn estimator or pipeline."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import (
    Array,
    Arrays,
    ConfigError,
    Context,
    InputSpec,
    ModelInfo,
    Plugin,
    Processor,
    Trace,
    Vocabulary,
    hookimpl,
)
from tensorfuzz.models.common.extras import require
from tensorfuzz.models.numerics.forests import Forest
from tensorfuzz.models.sklearn.tables import dense
from tensorfuzz.sdk import path_or

_VECTOR = "X"
_EXPORTED_AS = {"output_label": "label", "output_probability": "probabilities"}


class ScikitLearn(Plugin):
    """A fitted scikit-learn estimator or pipeline, live or from a joblib file."""

    path: Path | None = None
    model: Any = None
    """A live estimator, in place of `path`."""
    allow_code: bool = False
    """Load the file, which is a pickle and can run code. Only for files that you trust."""

    _model: Any = PrivateAttr()
    _forest: Forest | None = None
    _names: list[str] = PrivateAttr()
    """Those of the columns that it was fitted on, if they had any."""

    _has_one_source = path_or("model")

    @hookimpl
    def setup(self, context: Context) -> None:
        require("sklearn", "sklearn", "pandas")
        from sklearn.utils.validation import check_is_fitted

        from tensorfuzz.models.sklearn.trees import forest_of

        self._model = self._read(self.path) if self.path else self.model
        try:
            check_is_fitted(self._model)
        except (TypeError, ValueError, AttributeError) as error:
            raise ConfigError(
                f"The model is not a fitted scikit-learn estimator: {error}"
            ) from error
        self._names = [str(name) for name in getattr(self._model, "feature_names_in_", ())]
        self._forest = forest_of(self._model, context.note)

    @hookimpl
    def describe(self) -> ModelInfo:
        width = getattr(self._model, "n_features_in_", None)
        inputs = {_VECTOR: InputSpec(shape=width and (width,), required=not self._names)}
        inputs |= dict.fromkeys(self._names, InputSpec(shape=(), required=False))
        aliases = dict(_EXPORTED_AS)
        if not hasattr(self._model, "predict_proba"):  # skl2onnx calls scores probabilities too.
            aliases["probabilities"] = "scores"
            # A map has a score for each of two classes, where scikit-learn gives one for both.
            if len(getattr(self._model, "classes_", ())) > 2:
                aliases["output_probability"] = "scores"
        return ModelInfo(inputs=inputs, mode="scikit-learn", aliases=aliases)

    @hookimpl
    def processor(self, model: ModelInfo) -> Processor | None:
        """An export may take in one vector what the estimator takes by name."""
        names, specs = self._names, dict(model.inputs or {})
        if len(names) < 2 or [spec.shape for spec in specs.values()] != [(len(names),)]:
            return None
        ((vector, spec),) = specs.items()
        return Processor(
            name="the estimator's columns, in their order",
            takes=ModelInfo(inputs=dict.fromkeys(names, InputSpec(shape=(), dtype=spec.dtype))),
            suits=lambda seeds: all(name in seeds for name in names),
            process=lambda columns: {vector: np.column_stack([columns[name] for name in names])},
        )

    @hookimpl
    def predict(self, inputs: Arrays) -> Arrays:
        model, table = self._model, self._table(inputs)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A search would repeat each of them without end.
            if not hasattr(model, "predict"):
                return {"output": dense(model.transform(table))}
            if not hasattr(model, "classes_") and not hasattr(model, "decision_function"):
                return {"output": np.asarray(model.predict(table))}
            has_probabilities = hasattr(model, "predict_proba")
            scores = (
                model.predict_proba
                if has_probabilities
                else getattr(model, "decision_function", None)
            )
            outputs = {"label": np.asarray(model.predict(table))}
            if scores:
                given = scores(table)  # A list, for a model with several targets.
                outputs["probabilities" if has_probabilities else "scores"] = (
                    np.hstack(given) if isinstance(given, list) else given
                )
            return outputs

    @hookimpl
    def trace(self, inputs: Arrays, watch: frozenset[str]) -> Trace:
        from tensorfuzz.models.sklearn.trees import stages_and_last

        outputs, (stages, last) = self.predict(inputs), stages_and_last(self._model)
        if "decisions" not in watch or self._forest is None:
            return Trace(outputs, {})
        with warnings.catch_warnings(action="ignore"):
            table = dense(
                stages.transform(self._table(inputs)) if len(stages) else self._table(inputs)
            )
        # All but the histogram's trees compare in float32.
        table = table.astype(float if hasattr(last, "_predictors") else np.float32)
        return Trace(outputs, {}, {type(last).__name__: self._forest.decision(table)})

    @hookimpl
    def remark(self, inputs: Arrays) -> str | None:
        if any(inputs[name].dtype == np.float32 for name in self._names if name in inputs):
            return "scikit-learn is given these numbers as float64, as if read from a CSV file"
        return None

    @hookimpl
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(words=tuple(_words(self._model)))

    @hookimpl
    def thresholds(self, inputs: Arrays) -> Arrays:
        from tensorfuzz.models.sklearn.trees import thresholds_by_input

        return thresholds_by_input(self._model, inputs, self._table)

    def _table(self, inputs: Arrays) -> Any:
        import pandas as pd

        if list(inputs) == [_VECTOR] and self._names != [_VECTOR]:
            vector = inputs[_VECTOR]
            vector = vector.astype(object) if vector.dtype.kind == "T" else vector.copy()
            return pd.DataFrame(vector, columns=self._names) if self._names else vector
        if absent := [name for name in self._names if name not in inputs]:
            raise ConfigError(
                f"The model was fitted on the column {absent[0]!r}, which the seeds lack."
            )
        return pd.DataFrame({name: _as_pandas_reads(inputs[name]) for name in self._names})

    def _read(self, path: Path) -> Any:
        import joblib

        if not self.allow_code:
            raise ConfigError(
                f"{path} is a pickle, and loading one can run code. If you trust the file, set "
                "its option allow_code = true."
            )
        try:
            return joblib.load(path)
        except Exception as error:  # A pickle can raise anything.
            raise ConfigError(f"Cannot load {path}: {type(error).__name__}: {error}") from error


def _words(estimator: Any) -> Iterator[str]:
    """Yield what the vectorisers in it were fitted on."""
    yield from sorted(getattr(estimator, "vocabulary_", ()))
    for parts in ("steps", "transformers_", "transformer_list"):
        for _, part, *_ in getattr(estimator, parts, ()):
            yield from _words(part)


def _as_pandas_reads(column: Array) -> Array:
    """Return what `read_csv` would make of these values: float64, and NaN for an empty cell."""
    if column.dtype == np.float32:  # An export's type. By its digits, so that 27.1 stays 27.1.
        return column.astype(str).astype(float)
    if column.dtype.kind != "T":
        return column
    return np.array([text or np.nan for text in column.tolist()], object)
