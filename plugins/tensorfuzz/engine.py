"""What the Python API, the commands and the policies need of the engine. It is open to any package,
and provisional: these names may change from one release to the next."""

from tensorfuzz_core.config.self_reference import is_self
from tensorfuzz_core.config.settings import (
    DEFAULT_SEARCH,
    EVERY_INPUT,
    IN_PROCESS,
    Config,
    validate,
)
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.execution.guard import SUPERVISION, Guard
from tensorfuzz_core.findings.regressions import Regressions, equal_rows, stacked
from tensorfuzz_core.findings.sample import PASSED, grades
from tensorfuzz_core.host.adaptation import Adaptation
from tensorfuzz_core.host.assembly import Assembler, by_name
from tensorfuzz_core.host.component import Component, Lazy
from tensorfuzz_core.host.presets import load_preset
from tensorfuzz_core.host.registry import GROUPS, BrokenPluginError, Registry, distribution_of
from tensorfuzz_core.run.loading import LoadedRun, load, model_table, take_up
from tensorfuzz_core.run.resuming import replay_run, resume_run, shrink_run
from tensorfuzz_core.run.retesting import FailureGroup, Graded, Retester
from tensorfuzz_core.run.starting import loading_for, start
from tensorfuzz_core.spec.arrays import (
    Array,
    Arrays,
    as_column,
    empty_like_rows,
    prefixed,
    row_count,
    take,
    under,
)
from tensorfuzz_core.spec.descriptions import Context
from tensorfuzz_core.spec.errors import (
    HUNG,
    ConfigError,
    ProcessLostError,
    printable,
    suggest,
    summarize,
)
from tensorfuzz_core.spec.example import Example
from tensorfuzz_core.spec.hookspecs import SPECS
from tensorfuzz_core.spec.limits import InputConfig
from tensorfuzz_core.spec.policy_hooks import RowLimits
from tensorfuzz_core.spec.results import Finding, Result, literal
from tensorfuzz_core.spec.shapes import fitted, row_shapes
from tensorfuzz_core.storage.database import Database, packed, unpacked
from tensorfuzz_core.storage.files import whole, write_errors, write_npz
from tensorfuzz_core.storage.reading import corpus_rows, load_run, opened, read_result, worst_rows
from tensorfuzz_core.storage.records import plain, summary_json, to_json
from tensorfuzz_core.storage.regression_files import read_regressions
from tensorfuzz_core.storage.settings import live_keys, recorded

__all__ = [
    "DEFAULT_SEARCH",
    "EVERY_INPUT",
    "GROUPS",
    "HUNG",
    "IN_PROCESS",
    "PASSED",
    "SPECS",
    "SUPERVISION",
    "Adaptation",
    "Array",
    "Arrays",
    "Assembler",
    "BrokenPluginError",
    "Component",
    "Config",
    "ConfigError",
    "Context",
    "Database",
    "Example",
    "FailureGroup",
    "Finding",
    "Graded",
    "Guard",
    "InputConfig",
    "Lazy",
    "LoadedRun",
    "ProcessLostError",
    "Registry",
    "Regressions",
    "Result",
    "Retester",
    "RowLimits",
    "UserFiles",
    "as_column",
    "by_name",
    "corpus_rows",
    "distribution_of",
    "empty_like_rows",
    "equal_rows",
    "fitted",
    "grades",
    "is_self",
    "literal",
    "live_keys",
    "load",
    "load_preset",
    "load_run",
    "loading_for",
    "model_table",
    "opened",
    "packed",
    "plain",
    "prefixed",
    "printable",
    "read_regressions",
    "read_result",
    "recorded",
    "replay_run",
    "resume_run",
    "row_count",
    "row_shapes",
    "shrink_run",
    "stacked",
    "start",
    "suggest",
    "summarize",
    "summary_json",
    "take",
    "take_up",
    "to_json",
    "under",
    "unpacked",
    "validate",
    "whole",
    "worst_rows",
    "write_errors",
    "write_npz",
]
