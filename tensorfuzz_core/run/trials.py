"""Loads a stored run with other settings, to try another version of its model. Nothing is saved."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorfuzz_core.config.settings import Config, validate
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.host.assembly import Assembler
from tensorfuzz_core.run.api import unless_interrupted
from tensorfuzz_core.run.campaign import Campaign
from tensorfuzz_core.run.preparation import Preparation
from tensorfuzz_core.run.prepared import Prepared
from tensorfuzz_core.run.resolving import resolved
from tensorfuzz_core.run.resuming import stored_seeds
from tensorfuzz_core.spec.arrays import Arrays
from tensorfuzz_core.spec.results import Finding, Result
from tensorfuzz_core.storage.reading import opened, read_header, read_result
from tensorfuzz_core.storage.settings import taken_up

_Told = Callable[["Trial"], None]


class Trial:
    """One version of the model, loaded beside its reference. It is replayed or searched, once."""

    def __init__(self, prepared: Prepared, assembler: Assembler, on_search: _Told) -> None:
        self._prepared, self._assembler, self._on_search = prepared, assembler, on_search
        self.context = prepared.lifecycle.context

    def replay(self) -> Result:
        """Try the seeds and the given findings."""
        plan = self._prepared.plan("replay", None, ())
        return unless_interrupted(Campaign(self._prepared, plan).try_regressions())

    def search(self) -> Result:
        self._on_search(self)
        plan = self._prepared.plan("search", None, ())
        return unless_interrupted(Campaign(self._prepared, plan).search())

    def closest(self) -> list[Arrays]:
        """After a search: the rows that came nearest to failing, each as a batch of one."""
        objectives = range(len(self.context.objectives))
        return [row for number in objectives for row in self._prepared.closest(number)[0]]

    def settings(self) -> dict[str, Any]:
        """Return them with every default written out."""
        # The seeds will come from the run, which suggests no limits.
        return resolved(replace(self._prepared, seed_limits={}), self._assembler, None)


class Trials:
    def __init__(self, folder: Path, given: Mapping[str, Any]) -> None:
        with opened(folder) as database:
            self.result, seeds = read_result(folder, database), stored_seeds(database)
        settings, self._files = taken_up(read_header(folder), folder, given)
        self.settings = {"seeds": seeds, **settings}
        """The run's own, with the given ones over them."""

    def model_table(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Check the settings. Return the model's table, with its back end and absolute paths."""
        assembler = Assembler(self._files)
        assembler.model("model", validate(Config, settings, self._files).model)
        return assembler.tables["model"]

    @contextmanager
    def load(
        self, settings: Mapping[str, Any], findings: Sequence[Finding], on_search: _Told
    ) -> Iterator[Trial]:
        config, assembler = validate(Config, settings, self._files), Assembler(self._files)
        with ExitStack() as cleanup:
            preparation = Preparation(config, self._files, cleanup, assembler=assembler)
            prepared = preparation.prepare(Regressions.of(findings), earlier={})
            yield Trial(prepared, assembler, on_search)
