"""A program that gives every keyword, and a Python object wherever it can."""

from pathlib import Path

import tensorfuzz
from tensorfuzz.testing import check_plugin

from . import released_plugins as plugins

OFF = {"enabled": False}
LIMITS = {"x": {"range": (0, 1), "max_change": 0.5, "fixed": [5], "project": plugins.last_is_first}}


def settings(limit=2.47):
    return {
        "reference": plugins.Model(ceiling=2, scale=3),
        "inputs": LIMITS,
        "objectives": {"above": plugins.Objective(limit=limit), "disagreement": OFF},
        "mutators": {"anywhere": plugins.Mutator(), "noise": OFF},
        "reporters": {"listener": plugins.Reporter(), "console": OFF},
        "sampler": plugins.Sampler(),
        "coverage": plugins.Coverage(),
        "index": plugins.Index(),
        "search": "paper",
        "seconds": 3600,
        "max_findings": 100,
        "batch_size": 50,
        "random_seed": 7,
        "allow_flaky": True,
        "corpus_memory": "256 KiB",
        "workers": 1,
        "cluster": None,
        "worker_timeout": 120,
    }


def search(run_dir):
    return tensorfuzz.fuzz(
        plugins.Model(),
        plugins.Seeds(),
        regressions=Path(__file__).with_name("regressions.npz"),
        executions=2000,
        run_dir=run_dir,
        **settings(),
    )


def go_on(run_dir):
    return tensorfuzz.resume(run_dir=run_dir, model=plugins.Model(), executions=2500, **settings())


def try_again(run_dir, ceiling, limit):
    model = plugins.Model(ceiling=ceiling)
    return tensorfuzz.replay(run_dir=run_dir, model=model, seeds=plugins.Seeds(), **settings(limit))


def check(plugin, kind):
    stage = {"model": plugins.Model(), "seeds": plugins.Seeds(), "inputs": LIMITS}
    stage |= {"reference": plugins.Model(), "executions": 400, "batch_size": 50}
    if kind == "mutator":  # Alone, so that the search cannot pass it over.
        stage |= {"search": "paper", "mutators": {"noise": OFF}}
    stage.pop(kind, None)
    check_plugin(plugin=plugin, kind=kind, **stage)
