"""The one schema behind TOML files and the keywords of `fuzz()`."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    ByteSize,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.spec.errors import ConfigError, suggest
from tensorfuzz_core.spec.limits import STRICT, Count, InputConfig, Positive

DEFAULT_SEARCH, DEFAULT_SECONDS, _DEFAULT_TIMEOUT = "guided", 60.0, 30.0
EVERY_INPUT = "*"
IN_PROCESS = {"workers": 1, "cluster": None}

_Model = TypeVar("_Model", bound=BaseModel)


class UnknownKeyError(ConfigError):
    """A table has a key that its plugin does not take."""


class AxisConfig(BaseModel):
    """The sizes of an axis. [low, high] alone will do."""

    model_config = STRICT

    range: tuple[Count, Count]
    """[low, high], inclusive. Equal ends pin it."""
    step: Count = 1
    """Sizes go up from the low end by this much."""

    @model_validator(mode="before")
    @classmethod
    def _take_a_bare_range(cls, value: Any) -> Any:
        return {"range": value} if isinstance(value, list | tuple) else value

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        low, high = self.range
        if low != high and low + self.step > high:
            raise ValueError("the low end must come first, and be at least a step below the high")
        return self


class Config(BaseModel):
    """A run's settings. Each component is checked against its plugin's own options later."""

    model_config = STRICT

    model: Any
    """A file, a folder, file.py:name or SCHEME://NAME; or a table."""
    seeds: Any = None
    """Valid inputs: a file, a folder or a glob; or a table."""
    reference: Any = None
    """A second model, which the first should agree with."""
    compare: bool = False
    """Say whether the model can ship in the reference's place, as `tensorfuzz compare` does."""
    baseline: Path | None = None
    """An accepted run. Findings that it had too do not fail this one, unless they are worse."""
    regressions: tuple[Path, ...] = ()
    """Earlier findings to try first: exported files or run directories."""
    inputs: dict[str, InputConfig] | None = None
    """The columns to mutate, and their limits."""
    axes: dict[str, AxisConfig] | None = None
    """The sizes of the axes that vary, by name."""
    objectives: Any = None
    mutators: Any = None
    reporters: Any = None
    sampler: Any = None
    coverage: Any = None
    index: Any = None
    scheduler: Any = None
    decisions: Any = None
    """Decision coverage: true, false or a plugin. Default: true if `coverage` is on."""
    search: str = DEFAULT_SEARCH
    """A preset for the sampler, mutators, coverage and index."""
    seconds: Positive | None = None
    """A budget. It is 60 if neither this nor `executions` is given."""
    executions: Count | None = None
    """A budget, in rows run."""
    max_findings: Count | None = None
    """Stop at this many findings."""
    batch_size: Count | None = None
    """Rows in an iteration, in place of the preset's choice."""
    random_seed: Annotated[int, Field(ge=0)] = 0
    """The same seed, settings and machine give the same run."""
    run_dir: Path | None = None
    """A new or empty folder to save in."""
    allow_flaky: bool = False
    """Count a run as clean if its only failures do not repeat."""
    corpus_memory: Annotated[ByteSize, Field(gt=0)] = ByteSize(2**30)
    """The most memory that the corpus may take, in bytes or as in "512 MiB"."""
    timeout: Positive | None = None
    """Seconds after which a call of the model counts as hung. Default: 30, or `worker_timeout`."""
    workers: Annotated[int, Field(gt=0, le=1024)] = 1
    """Processes that mutate and run the model. More than one needs the extra `ray`."""
    cluster: str | None = None
    """The address of a Ray cluster to put the workers on. Default: this machine."""
    worker_timeout: Positive = 60
    """Seconds after which a worker counts as hung, unless its calls have been nearly as slow."""

    @field_validator("regressions", mode="before")
    @classmethod
    def _take_one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | PathLike) else value or ()

    @property
    def has_workers(self) -> bool:
        return self.workers > 1 or self.cluster is not None

    @property
    def call_limit(self) -> float:
        return self.timeout or (self.worker_timeout if self.has_workers else _DEFAULT_TIMEOUT)

    @property
    def time_limit(self) -> float | None:
        # max_findings alone would never end a run on a sound model.
        return DEFAULT_SECONDS if self.seconds is None and self.executions is None else self.seconds


def validate(
    schema: type[_Model], values: Mapping[str, Any], files: UserFiles, where: str = ""
) -> _Model:
    """Build a pydantic model, or raise a ConfigError in the words of the config."""
    try:
        return schema.model_validate(dict(values), context=files)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the first message is the useful one.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        location = [str(part) for part in problem["loc"]]
        key = ".".join(filter(None, [where, *location]))
        if problem["type"] == "extra_forbidden":
            tables = {"inputs": InputConfig, "axes": AxisConfig} if schema is Config else {}
            owner: Any = tables.get(location[0], schema)
            hint = suggest(location[-1], owner.model_fields)
            raise UnknownKeyError(f"Unknown key {key!r}. {hint}") from None
        if problem["type"] == "missing":
            message = f"The key {key!r} is required."
        else:
            reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
            message = f"Bad value for {key!r}: {reason}" + ("" if reason.endswith("?") else ".")
        raise ConfigError(message) from None
