"""Find the rare input that makes a neural network fail.

These names are the whole public API. The modules below this one hold the built-in plugins, which
are chosen by their registered names and are not meant to be imported.
"""

from tensorfuzz_core.api import fuzz
from tensorfuzz_core.arrays import Array, Arrays
from tensorfuzz_core.descriptions import Column, Context, InputSpec, ModelInfo, Range
from tensorfuzz_core.errors import ConfigError, TensorFuzzError
from tensorfuzz_core.exchange import Corpus, Leaders, Outcome, Parents, Risk, Trace, Verdict
from tensorfuzz_core.plugin import Plugin, hookimpl
from tensorfuzz_core.results import Approach, Finding, Plan, Progress, Result
from tensorfuzz_core.store import load_run

__all__ = [
    "Approach",
    "Array",
    "Arrays",
    "Column",
    "ConfigError",
    "Context",
    "Corpus",
    "Finding",
    "InputSpec",
    "Leaders",
    "ModelInfo",
    "Outcome",
    "Parents",
    "Plan",
    "Plugin",
    "Progress",
    "Range",
    "Result",
    "Risk",
    "TensorFuzzError",
    "Trace",
    "Verdict",
    "fuzz",
    "hookimpl",
    "load_run",
]
