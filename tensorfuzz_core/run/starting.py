"""Starts a new run."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from tensorfuzz_core.config.comparing import is_self, with_source
from tensorfuzz_core.config.settings import Config, validate
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.execution.behaviour import behaviour
from tensorfuzz_core.host.assembly import Assembler
from tensorfuzz_core.host.presets import load_preset
from tensorfuzz_core.host.registry import Registry
from tensorfuzz_core.host.reporting import Loading
from tensorfuzz_core.run import sameness
from tensorfuzz_core.run.campaign import Campaign
from tensorfuzz_core.run.preparation import Preparation
from tensorfuzz_core.run.prepared import Prepared
from tensorfuzz_core.spec.results import Result
from tensorfuzz_core.storage import store
from tensorfuzz_core.storage.database import Contents, Part
from tensorfuzz_core.storage.exporting import read_regressions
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
    if run_dir is None and isinstance(settings.get("run_dir"), str | PathLike):
        run_dir = files.resolve(settings["run_dir"])
    reporters = Assembler(files).usable_reporters(settings.get("reporters"))
    with ExitStack() as cleanup:
        with Loading(reporters, "search", run_dir):
            settings = with_source(settings, load_preset(Registry()).wide_precisions)
            config = validate(Config, settings, files)
            if run_dir is not None:
                store.check_unused(run_dir)
            regressions = read_regressions([files.resolve(path) for path in config.regressions])
            preparation = Preparation(config, files, cleanup, assembler=assembler, is_new=True)
            prepared = preparation.prepare(regressions)
            if is_self(prepared.config.reference):
                settings = {**settings, "reference": prepared.config.reference}
            if run_dir is None:
                campaign = Campaign(prepared, prepared.plan("search", None, ()))
            else:
                header = header_for(settings, prepared.seed_limits, folder, run_dir)
                plan = prepared.plan("search", run_dir, live_keys(header["settings"]))
                campaign = Campaign(prepared, plan)
                # Only now, so that bad input leaves no directory behind.
                beginning = _beginning(prepared, sameness.source_digests(settings, files))
                campaign.store = store.create(
                    run_dir, header, campaign.result("unfinished"), beginning, cleanup
                )
        return campaign.search()


def _beginning(prepared: Prepared, digests: Mapping[str, str]) -> Contents:
    """What a run needs in order to go on without its seeds' source, and to know its models."""
    search = prepared.search
    return Contents(
        {"sources": digests, "seed_limits": recorded(prepared.seed_limits)},
        {
            "seeds": Part(lambda: search.evaluator.limits.seeds),
            "regressions": Part(prepared.regression_check.regressions.arrays),
            "behaviour": Part(partial(behaviour, search.evaluator.seed_run)),
        },
    )
