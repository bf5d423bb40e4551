"""Reads the tables that a pipeline's stages hand on, without importing scikit-learn."""

from typing import Any

import numpy as np

from tensorfuzz import Array


def dense(table: Any) -> Array:
    return np.asarray(table.toarray() if hasattr(table, "toarray") else table)
