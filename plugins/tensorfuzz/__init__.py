"""Find the rare input that makes a neural network fail.

These names, `tensorfuzz.testing` and the provisional `tensorfuzz.sdk` are the whole public API. The
other modules hold the built-in plugins, which are chosen by name and are not meant to be imported.
"""

from tensorfuzz import testing
from tensorfuzz._api import compare, fuzz, load_run, repair, replay, resume
from tensorfuzz._repairs import Narrowing, Repair, Trial
from tensorfuzz._workshop import Workshop
from tensorfuzz_core.host.plugin import Plugin, hookimpl
from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.descriptions import (
    Axis,
    Column,
    Context,
    InputSpec,
    ModelInfo,
    Processor,
    Range,
    Vocabulary,
)
from tensorfuzz_core.spec.errors import ConfigError, TensorFuzzError
from tensorfuzz_core.spec.exchange import (
    Corpus,
    Decision,
    Exploration,
    Leaders,
    Outcome,
    Parents,
    Rerun,
    Risk,
    Target,
    Trace,
    Verdict,
)
from tensorfuzz_core.spec.experiments import Bench, Diagnosis, LayerError, Step, Visit, Weight
from tensorfuzz_core.spec.limits import InputConfig
from tensorfuzz_core.spec.results import (
    Approach,
    Finding,
    History,
    Plan,
    Progress,
    Reach,
    Result,
    Yield,
)
from tensorfuzz_core.storage.reading import load_corpus

__all__ = [
    "Approach",
    "Array",
    "Arrays",
    "Axis",
    "Bench",
    "Column",
    "ConfigError",
    "Context",
    "Corpus",
    "Decision",
    "Diagnosis",
    "Exploration",
    "Finding",
    "History",
    "InputConfig",
    "InputSpec",
    "LayerError",
    "Leaders",
    "ModelInfo",
    "Narrowing",
    "Outcome",
    "Parents",
    "Plan",
    "Plugin",
    "Processor",
    "Progress",
    "Range",
    "Reach",
    "Repair",
    "Rerun",
    "Result",
    "Risk",
    "Step",
    "Target",
    "TensorFuzzError",
    "Trace",
    "Trial",
    "Verdict",
    "Visit",
    "Vocabulary",
    "Weight",
    "Workshop",
    "Yield",
    "compare",
    "fuzz",
    "hookimpl",
    "load_corpus",
    "load_run",
    "repair",
    "replay",
    "resume",
    "testing",
]
