"""Small helpers that many tests share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import tensorfuzz
from forks import run_script
from tensorfuzz import InputSpec, ModelInfo, Plugin, hookimpl

ROOT = Path(__file__).parents[1]
SEEDS = np.random.default_rng(0).uniform(0.4, 0.6, (4, 6)).astype(np.float32)
UNIT = {"x": {"range": (0, 1)}}
OFF = {"enabled": False}
# For tests that count the rows which the model is given.
NO_RERUNS = {"batch_dependence": OFF}
NUMERIC_MUTATORS = (
    *("jitter", "sparse", "fill", "copy", "push", "rescale", "splice", "momentum", "integer"),
    *("gradient", "warp", "tone", "blur", "patch"),
)
GUIDED_MUTATORS = (
    *NUMERIC_MUTATORS,
    "solve",
    "characters",
    "scramble",
    "words",
    "dictionary",
    "length",
    "resize",
    "choose",
    "missing",
    "threshold",
    "unicode",
    "tokens",
)


def fuzz(model, seeds=SEEDS, **settings):
    """`tensorfuzz.fuzz` with a small budget and no console."""
    defaults = {"executions": 600, "reporters": {"console": OFF}}
    if seeds is SEEDS:
        defaults["inputs"] = UNIT
    return tensorfuzz.fuzz(model, seeds, **defaults | settings)


def only(mutator, **options):
    """The `mutators` setting that leaves the guided search with just this one."""
    return dict.fromkeys(GUIDED_MUTATORS, OFF) | {mutator: options}


def sound(x):
    return x * 2


def breaks_above(limit):
    return lambda x: np.where(x[:, 0] > limit, np.nan, x[:, 0])


class Spy:
    """A sound model that remembers every row that it is given."""

    def __init__(self):
        self.batches = []

    def __call__(self, x):
        self.batches.append(x)
        return np.arcsinh(x.reshape(len(x), -1).astype(float))

    @property
    def rows(self):
        return np.concatenate(self.batches)


def seeds_of(seeds, model=None, **settings):
    """The context that plugins get, which holds the seeds as the run took them, and the notes."""
    contexts = []

    class Watcher(Plugin):
        @hookimpl
        def setup(self, context):
            contexts.append(context)

        @hookimpl
        def judge(self, outputs):
            return np.zeros(len(next(iter(outputs.values()))), bool)

    settings = {"executions": 40, "objectives": [Watcher()]} | settings
    notes = fuzz(model or sound, seeds, **settings).notes
    return contexts[0], " ".join(notes)


def taking(shape, dtype="float32"):
    """A model that declares its one input, `x`."""

    class Declared(Plugin):
        @hookimpl
        def describe(self):
            return ModelInfo(inputs={"x": InputSpec(shape=shape, dtype=np.dtype(dtype))})

        @hookimpl
        def predict(self, inputs):
            return inputs["x"] * 2.0

    return Declared()


class Recorder(Plugin):
    """A reporter that keeps what it hears."""

    events: list

    @hookimpl
    def on_start(self, plan):
        self.events.append(plan)

    @hookimpl
    def on_finding(self, finding):
        self.events.append(finding)

    @hookimpl
    def on_finish(self, result):
        self.events.append(result)


def plan_of(model, seeds=SEEDS, **settings):
    recorder = Recorder(events=[])
    fuzz(model, seeds, reporters={"console": OFF, "recorder": recorder}, **settings)
    return recorder.events[0]


COMMAND = str(Path(sys.executable).with_name("tensorfuzz"))


def command(*arguments, **environment):
    if "PYTHONPATH" in environment and "PYTHONPATH" in os.environ:  # The project may be on it.
        environment["PYTHONPATH"] = os.pathsep.join(
            [str(environment["PYTHONPATH"]), os.environ["PYTHONPATH"]]
        )
    return subprocess.run(
        [COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )


def forked_command(*arguments):
    """Like `command`, for a model whose framework would take seconds to import."""
    return run_script(COMMAND, *arguments)


def install(name, points, source):
    """Make a distribution of one module, and return the folder to put on the path."""
    folder = Path("site", f"{name}-1.2.dist-info")
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
    (folder / "entry_points.txt").write_text(points)
    Path("site", f"{name}.py").write_text(source)
    return str(Path("site").absolute())
