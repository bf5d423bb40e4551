"""Starts a new run."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from tensorfuzz_core.config.settings import Config, validate
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.execution.behaviour import behaviour
from tensorfuzz_core.execution.guard import SUPERVISION
from tensorfuzz_core.host.assembly import Assembler
from tensorfuzz_core.host.reporting import Loading
from tensorfuzz_core.run import sameness
from tensorfuzz_core.run.campaign import Campaign
from tensorfuzz_core.run.preparation import Preparation
from tensorfuzz_core.run.prepared import Prepared
from tensorfuzz_core.spec.results import Result
from tensorfuzz_core.storage import store
from tensorfuzz_core.storage.database import Contents, Part
from tensorfuzz_core.storage.regression_files import read_regressions
from tensorfuzz_core.storage.settings import header_for, live_keys, recorded


def start(
    settings: Mapping[str, Any],
    folder: Path,
    run_dir: Path | None = None,
    assembler: Assembler | None = None,
) -> Result:
    """Run with settings whose paths are relative to `folder`.

    `run_dir` overrides the setting of that name, and is relative to the working directory.
    """
    files = UserFiles([folder])
    loading = loading_for(settings, files, run_dir)
    run_dir = loading.run_dir
    with ExitStack() as cleanup:
        with loading:
            config = validate(Config, settings, files)
            if run_dir is not None:
                store.check_unused(run_dir)
            regressions = read_regressions([files.resolve(path) for path in config.regressions])
            preparation = Preparation(config, files, cleanup, assembler=assembler, is_new=True)
            prepared = preparation.prepare(regressions)
            pair = {"model": prepared.config.model, "reference": prepared.config.reference}
            settings = {**settings, **pair}
            if run_dir is None:
                campaign = Campaign(prepared, prepared.plan("search", None, ()))
            else:
                header = header_for(settings, prepared.seed_limits, folder, run_dir)
                plan = prepared.plan("search", run_dir, live_keys(header["settings"]))
                campaign = Campaign(prepared, plan)
                # Only now, so that bad input leaves no directory behind.
                beginning = _beginning(prepared, sameness.source_digests(settings, files))
                if supervision := SUPERVISION.get():
                    supervision.holds(run_dir)
                campaign.store = store.create(
                    run_dir, header, campaign.result("unfinished"), beginning, cleanup
                )
        return campaign.search()


def loading_for(settings: Mapping[str, Any], files: UserFiles, run_dir: Path | None) -> Loading:
    """Find the reporters and the folder of a new run, whatever else is wrong with its settings."""
    if run_dir is None and isinstance(settings.get("run_dir"), str | PathLike):
        run_dir = files.resolve(settings["run_dir"])
    return Loading(Assembler(files).usable_reporters(settings.get("reporters")), "search", run_dir)


def _beginning(prepared: Prepared, digests: Mapping[str, str]) -> Contents:
    """What a run needs in order to go on without its seeds' source, and to know its models."""
    search = prepared.search
    checked = {
        each.name: [*map(str, each.component.call("checked_outputs") or ())]
        for each in search.evaluator.objectives
    }
    limits = recorded(prepared.seed_limits)
    return Contents(
        {"sources": digests, "seed_limits": limits, "checked_outputs": checked},
        {
            "seeds": Part(lambda: search.evaluator.limits.seeds),
            "regressions": Part(prepared.regression_check.regressions.arrays),
            "behaviour": Part(partial(behaviour, search.evaluator.seed_run)),
        },
    )
