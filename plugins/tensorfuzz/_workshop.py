"""Takes up a stored run so that a policy can repair its model."""

import errno
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any

import tomli_w

from tensorfuzz import engine
from tensorfuzz._copies import no_source, precision_of, source_of
from tensorfuzz._interrupts import unless_interrupted
from tensorfuzz._repairs import Trial
from tensorfuzz._resolving import resolved
from tensorfuzz.engine import Config, ConfigError, Finding, LoadedRun, Result

_BUDGETS = ("seconds", "executions")
_NOT_FOR_A_TRIAL = ("baseline", "regressions", "max_findings", "run_dir", "reporters")
_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Workshop:
    """A stored run, and the means to try other versions of its model."""

    def __init__(
        self, folder: Path, output: Path | None, rounds: int, quiet: bool, given: Mapping[str, Any]
    ) -> None:
        if not isinstance(rounds, int) or rounds < 1:
            raise ConfigError("Bad value for 'rounds': it must be a whole number, and at least 1.")
        if output:
            _check_is_new(output)
        self.output, self.quiet = output, quiet
        self.rounds = rounds
        """The most searches."""
        self._folder = folder
        self.run, stored, self._files = engine.take_up(folder, given)
        self._config = config = engine.validate(Config, _for_trials(stored, given), self._files)
        self.model: Mapping[str, Any] = engine.model_table(config, self._files)
        """The model's table. `use` is its back end, and paths are absolute."""
        self.preset = engine.load_preset(engine.Registry(), config.search)
        defaults = self.preset.for_traits({"compare", *self.run.plan.traits}).objectives
        self._chosen = engine.by_name("objective", config.objectives, defaults)
        # What failed must pass, but for the plain comparison that `compare` takes the place of.
        failed = {each.objective for each in self.run.findings} & self.preset.objectives.keys()
        self._objectives = {name: name for name in sorted(failed)} | self._chosen
        self._searches = 0
        self._searched: dict[str, Any] = {}
        self._scratch: Path | None = None
        self._made: list[Path] = []
        """The files that have been written, each after the folders that were made for it."""

    @contextmanager
    def tidied(self) -> Iterator[None]:
        """Remove the scratch folder at the end and, after an error or a signal, the output too."""
        try:
            yield
            self._remove_scratch()
        except BaseException as error:
            self._remove_scratch()
            for path in reversed(self._made):
                with suppress(OSError):  # It was not made, or holds someone else's file.
                    path.rmdir() if path.is_dir() else path.unlink()
            cause = error.__cause__  # Any library that the policy calls may have been writing.
            is_full = isinstance(cause, OSError) and cause.errno in _DISK_IS_FULL
            if cause and is_full and self._scratch and not self._made:
                with engine.write_errors(self._scratch.parent):
                    raise cause from None
            raise

    @property
    def scratch(self) -> Path:
        """A folder for trial copies, which is removed when the repair ends."""
        if self._scratch is None:
            with engine.write_errors(Path("a temporary folder")):
                self._scratch = Path(mkdtemp(prefix="tensorfuzz-repair-"))
        return self._scratch

    def _remove_scratch(self) -> None:
        if self._scratch:
            rmtree(self._scratch, ignore_errors=True)

    @contextmanager
    def trial(
        self, changes: Mapping[str, Any], findings: Sequence[Finding] = (), reporter: object = None
    ) -> Iterator[Trial]:
        """`changes` go over the model's table. Each search has a new random seed."""
        reporters = {name: {"enabled": False} for name in self.preset.reporters}
        settings: dict[str, Any] = {
            "objectives": self._objectives,
            "model": {**self.model, **changes},
            "reporters": reporters | ({"repair": reporter} if reporter else {}),
            "random_seed": self._config.random_seed + 1 + self._searches,
        }
        if findings:  # A replay has no budget, and is over too soon for workers to help.
            settings |= dict.fromkeys(_BUDGETS) | engine.IN_PROCESS
        with engine.load(self._config.model_copy(update=settings), self._files, findings) as run:
            yield Trial(
                context=run.context,
                replay=lambda: unless_interrupted(run.replay()),
                search=partial(self._search, run),
                closest=run.closest,
            )

    def _search(self, run: LoadedRun) -> Result:
        self._searches += 1
        # The seeds will come from the stored run, which suggests no limits.
        self._searched = resolved(run, self._files, None, seed_limits={})
        return unless_interrupted(run.search())

    def config(self) -> bytes:
        """Return the latest trial that was searched, as TOML that `run` and `compare` take."""
        tables = self._searched
        kept = ["model", "inputs", "axes", *_BUDGETS]
        if self._chosen or source_of(tables["model"]) != source_of(tables["reference"]):
            kept += ["compare", "reference"]
        config = {key: tables[key] for key in kept if key in tables}
        config["seeds"] = {"path": str(self._folder.absolute()), "rows": "seeds"}
        if self._chosen:
            config["objectives"] = {name: tables["objectives"][name] for name in self._chosen}
        if live := engine.live_keys(engine.recorded(config)):
            raise ConfigError(
                f"A config cannot hold the Python object in `{live[0]}`. Give it as file.py:name, "
                "or leave `output` out and use the result's `keep_float32`."
            )
        return tomli_w.dumps(config).encode()

    def write(self, files: Mapping[Path, bytes]) -> None:
        """Replace nothing. If the repair then fails to finish, these are removed again."""
        for path in files:
            _check_is_new(path)
        for path, content in files.items():
            with engine.write_errors(path):
                self._made += [each for each in reversed(path.parents) if not each.exists()]
                self._made.append(path)
                with engine.whole(path) as file:
                    file.write(content)


def _for_trials(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    dropped = {*_NOT_FOR_A_TRIAL, *engine.IN_PROCESS}
    if given.keys() & _BUDGETS:
        dropped.update(_BUDGETS)
    settings = {key: v for key, v in stored.items() if key not in dropped or key in given}
    if settings.get("reference") is None:
        if not precision_of(settings["model"]):
            raise no_source()
        settings["reference"] = source_of(settings["model"])
    return settings | {"compare": True}


def _check_is_new(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise ConfigError(
            f"{path} already exists, and a repair replaces nothing. Choose a new name."
        )
