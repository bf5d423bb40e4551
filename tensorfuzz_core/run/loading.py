"""Loads a run that saves nothing: to look at it, or to try another version of a stored model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.host.assembly import Assembler
from tensorfuzz_core.run.campaign import Campaign
from tensorfuzz_core.run.preparation import Preparation
from tensorfuzz_core.run.prepared import Prepared
from tensorfuzz_core.run.resuming import stored_seeds
from tensorfuzz_core.spec.arrays import Arrays
from tensorfuzz_core.spec.policy_hooks import RowLimits
from tensorfuzz_core.spec.results import Finding, Result
from tensorfuzz_core.storage.reading import opened, read_header, read_result
from tensorfuzz_core.storage.settings import taken_up


class LoadedRun:
    """Its models are loaded and its seeds have run. It may be replayed or searched, once."""

    def __init__(self, prepared: Prepared, tables: Mapping[str, Mapping[str, Any]]) -> None:
        self._prepared, limits = prepared, prepared.search.evaluator.limits
        self.config, self.context = prepared.config, prepared.lifecycle.context
        self.limits: RowLimits = limits
        self.seed_limits = prepared.seed_limits
        self.free_axes = set(limits.axes.by_default)
        """Those that vary only because the model leaves them free."""
        self.tables = tables
        """By key, such as "objectives.crash": what each component was made from."""
        self.plugins = {component.key: component.plugin for component in prepared.in_use}

    def replay(self) -> Result:
        """Try the seeds and the given findings."""
        return Campaign(self._prepared, self._prepared.plan("replay", None, ())).try_regressions()

    def search(self) -> Result:
        """To the end of the budget, whatever fails."""
        plan = self._prepared.plan("search", None, ())
        return Campaign(self._prepared, plan).search(may_settle=False)

    def closest(self) -> list[Arrays]:
        objectives = range(len(self.context.objectives))
        return [row for number in objectives for row in self._prepared.closest(number)[0]]


@contextmanager
def load(
    config: Config, files: UserFiles, findings: Sequence[Finding] | None = None
) -> Iterator[LoadedRun]:
    """With `findings`, even none, it follows a stored run: all its seeds run, whatever the time."""
    assembler, is_new = Assembler(files), findings is None
    with ExitStack() as cleanup:
        preparation = Preparation(config, files, cleanup, assembler=assembler, is_new=is_new)
        regressions = Regressions.of(findings or ())
        prepared = preparation.prepare(regressions, earlier=None if is_new else {})
        yield LoadedRun(prepared, assembler.tables)


def take_up(folder: Path, given: Mapping[str, Any]) -> tuple[Result, dict[str, Any], UserFiles]:
    """Return a stored run's result, its settings with the given ones over them, and their files."""
    with opened(folder) as database:
        result, seeds = read_result(folder, database), stored_seeds(database)
    settings, files = taken_up(read_header(folder), folder, given)
    return result, {"seeds": seeds, **settings}, files


def model_table(config: Config, files: UserFiles) -> dict[str, Any]:
    """Return it with its back end as `use`, and with absolute paths. The model is not loaded."""
    assembler = Assembler(files)
    assembler.model("model", config.model)
    return assembler.tables["model"]
