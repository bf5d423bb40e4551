"""The export of a text pipeline splits words with an ASCII pattern, where scikit-learn knows all
letters. So a word with an accent is cut in two and misses the vocabulary. The training texts have
such words, and the seeds happen not to. The repair gives the export a Unicode pattern.

https://github.com/onnx/sklearn-onnx/issues/981
"""

import functools
import tempfile
from typing import Any

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

GOOD = ["muy buena comida", "servicio rápido", "el mejor café", "todo perfecto", "sitio fantástico"]
BAD = ["muy mala comida", "servicio pésimo", "la sopa fría", "todo horrible", "nunca más volvemos"]
SEEDS = ["muy buena sopa", "todo horrible", "el servicio perfecto", "mala comida", "el mejor sitio"]
_FOLDER = tempfile.TemporaryDirectory()


@functools.cache
def _pipeline() -> Any:
    pipeline = make_pipeline(CountVectorizer(lowercase=False), LogisticRegression(C=10))
    return pipeline.fit(GOOD + BAD, [1] * 5 + [0] * 5)


@functools.cache
def _export(fixed: bool) -> Any:
    options: dict[Any, Any] = {LogisticRegression: {"zipmap": False}}
    if fixed:
        options[CountVectorizer] = {"tokenexp": r"[\pL\pN_]{2,}"}
    types = [("text", StringTensorType([None]))]
    path = f"{_FOLDER.name}/reviews_{fixed}.onnx"
    with open(path, "wb") as file:
        file.write(to_onnx(_pipeline(), initial_types=types, options=options).SerializeToString())
    return path


def settings(fixed: bool = False) -> dict[str, Any]:
    return {"model": _export(fixed), "reference": _pipeline(), "seeds": {"text": SEEDS}}


def witness() -> dict[str, Any]:
    return {"text": "servicio pésimo"}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    texts = np.array([str(row["text"])], object)
    exported = onnxruntime.InferenceSession(_export(fixed)).run(None, {"text": texts})[1]
    return not np.allclose(exported, _pipeline().predict_proba(texts), atol=1e-4)
