"""Takes up a stored run so that a plugin can repair its model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from tensorfuzz_core.config.comparing import require_source, source_of, with_source
from tensorfuzz_core.config.settings import IN_PROCESS, Config, validate
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.host.assembly import Assembler, by_name
from tensorfuzz_core.host.presets import load_preset
from tensorfuzz_core.host.registry import Registry
from tensorfuzz_core.run.campaign import Campaign
from tensorfuzz_core.run.preparation import Preparation
from tensorfuzz_core.run.prepared import Prepared
from tensorfuzz_core.run.resolving import resolved
from tensorfuzz_core.run.resuming import stored_seeds
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.repairs import Repair, Trial
from tensorfuzz_core.spec.results import Finding, Result
from tensorfuzz_core.storage.files import whole, write_errors
from tensorfuzz_core.storage.reading import opened, read_header, read_result
from tensorfuzz_core.storage.settings import live_keys, recorded, taken_up

DEFAULT_ROUNDS = 8
_BUDGETS = ("seconds", "executions")
_NOT_FOR_A_TRIAL = ("baseline", "regressions", "max_findings", "run_dir", "reporters")


def repair(
    folder: Path, output: Path | None, rounds: int, quiet: bool, given: Mapping[str, Any]
) -> Repair:
    if not isinstance(rounds, int) or rounds < 1:
        raise ConfigError("Bad value for 'rounds': it must be a whole number, and at least 1.")
    if output:
        _check_is_new(output)
    workshop = StoredWorkshop(folder, output, rounds, quiet, given)
    done: Repair = workshop.preset.repair(workshop)
    return done


class StoredWorkshop:
    def __init__(
        self, folder: Path, output: Path | None, rounds: int, quiet: bool, given: Mapping[str, Any]
    ) -> None:
        self.output, self.rounds, self.quiet = output, rounds, quiet
        with opened(folder) as database:
            self.run, seeds = read_result(folder, database), stored_seeds(database)
        settings, self._files = taken_up(read_header(folder), folder, given)
        dropped = (*_NOT_FOR_A_TRIAL, *(_BUDGETS if given.keys() & _BUDGETS else ()))
        settings = {key: v for key, v in settings.items() if key not in dropped or key in given}
        settings = dict(with_source({"seeds": seeds, **settings, **IN_PROCESS, "compare": True}))
        require_source(settings.get("reference"))
        self._config = config = validate(Config, settings, self._files)
        self.preset = load_preset(Registry(), config.search)
        workers = {key: given[key] for key in IN_PROCESS.keys() & given.keys()}
        self._on_workers = validate(Config, settings | workers, self._files)
        defaults = self.preset.for_traits({"compare", *self.run.plan.traits}).objectives
        self._chosen = by_name("objective", config.objectives, defaults)
        # What failed must pass, but for the plain comparison that `compare` takes the place of.
        failed = {each.objective for each in self.run.findings} & self.preset.objectives.keys()
        self._objectives = {name: name for name in sorted(failed)} | self._chosen
        assembler = Assembler(self._files)
        assembler.model("model", config.model)
        self.model: Mapping[str, Any] = assembler.tables["model"]
        self._folder, self._searches = folder, 0
        self._searched: dict[str, Any] = {}

    @contextmanager
    def trial(
        self, changes: Mapping[str, Any], findings: Sequence[Finding] = (), reporter: object = None
    ) -> Iterator[Trial]:
        reporters = {name: {"enabled": False} for name in self.preset.reporters}
        settings = {
            "model": {**self.model, **changes},
            "objectives": self._objectives,
            "reporters": reporters | ({"repair": reporter} if reporter else {}),
            "random_seed": self._config.random_seed + 1 + self._searches,
        }
        config = self._config if findings else self._on_workers  # A replay is over too soon.
        config = config.model_copy(update=settings | dict.fromkeys(_BUDGETS * bool(findings)))
        with ExitStack() as cleanup:
            assembler = Assembler(self._files)
            preparation = Preparation(config, self._files, cleanup, assembler=assembler)
            prepared = preparation.prepare(Regressions.of(findings), earlier={})
            yield Trial(
                context=prepared.lifecycle.context,
                replay=partial(_replay, prepared),
                search=partial(self._search, prepared, assembler),
                closest=lambda: [
                    row
                    for number in range(len(prepared.search.evaluator.objectives))
                    for row in prepared.closest(number)[0]
                ],
            )

    def _search(self, prepared: Prepared, assembler: Assembler) -> Result:
        self._searches += 1
        # The seeds will come from the run, which suggests no limits.
        self._searched = resolved(replace(prepared, seed_limits={}), assembler, self._files, None)
        return _finished(Campaign(prepared, prepared.plan("search", None, ())).search())

    def config(self) -> bytes:
        tables = self._searched
        kept = ["model", "inputs", "axes", *_BUDGETS]
        if self._chosen or source_of(tables["model"]) != source_of(tables["reference"]):
            kept += ["compare", "reference"]
        config = {key: tables[key] for key in kept if key in tables}
        config["seeds"] = {"path": str(self._folder.absolute()), "rows": "seeds"}
        if self._chosen:
            config["objectives"] = {name: tables["objectives"][name] for name in self._chosen}
        if live := live_keys(recorded(config)):
            raise ConfigError(
                f"A config cannot hold the Python object in `{live[0]}`. Give it as file.py:name, "
                "or leave `output` out and use the result's `keep_float32`."
            )
        return tomli_w.dumps(config).encode()

    def write(self, files: Mapping[Path, bytes]) -> None:
        with ExitStack() as finishing:
            for path, content in files.items():
                _check_is_new(path)
                finishing.enter_context(write_errors(path))
                file = finishing.enter_context(whole(path))
                file.write(content)
                file.flush()


def _replay(prepared: Prepared) -> Result:
    plan = prepared.plan("replay", None, ())
    return _finished(Campaign(prepared, plan).replay(with_seeds=True, measure=False))


def _finished(result: Result) -> Result:
    if result.stop_reason == "interrupted":
        raise KeyboardInterrupt
    return result


def _check_is_new(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise ConfigError(
            f"{path} already exists, and a repair replaces nothing. Choose a new name."
        )
