"""Helpers for writing a back end. The built-in back ends are written with them.

Provisional: a release may change these names, and its changelog will then say how. The names below
are public, and so are the modules `copies`, `decoders` and `inspection`. The others are private.
"""

from tensorfuzz.sdk.batching import (
    Batcher,
    join_batches,
    join_decisions,
    join_traces,
    row_count,
    single_rows,
    without_batch_axis,
)
from tensorfuzz.sdk.ladder import Ladder
from tensorfuzz.sdk.naming import as_array, choose_layers, name_outputs
from tensorfuzz.sdk.signatures import Signature
from tensorfuzz.sdk.sources import path_or
from tensorfuzz.sdk.walks import Grid, dynamic_grid, float_weight, low_precision_format

__all__ = [
    "Batcher",
    "Grid",
    "Ladder",
    "Signature",
    "as_array",
    "choose_layers",
    "dynamic_grid",
    "float_weight",
    "join_batches",
    "join_decisions",
    "join_traces",
    "low_precision_format",
    "name_outputs",
    "path_or",
    "row_count",
    "single_rows",
    "without_batch_axis",
]
