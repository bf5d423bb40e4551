"""Tells the inputs that are labels, whose gradients nothing is trained on."""

import numpy as np

from tensorfuzz import Context
from tensorfuzz.models.common.label_names import names_a_label


def label_gradients(context: Context) -> list[str]:
    """Return the outputs that are gradients of labels. A model's only inputs are no labels."""
    watched = [name for name in context.columns if f"gradient/{name}" in context.seed_outputs]
    labels = [name for name in watched if _is_label(name, context)]
    return [f"gradient/{name}" for name in labels] if labels != watched else []


def _is_label(name: str, context: Context) -> bool:
    """By its name, or because it holds only 0 and 1 throughout the search."""
    column = context.columns[name]
    if column.choices:
        is_binary = set(column.choices) <= {0, 1}
    else:
        is_binary = not column.mutated and bool(np.isin(context.seeds[name], (0, 1)).all())
    return is_binary or column.domain == "one_hot" or names_a_label(name)
