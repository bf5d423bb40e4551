"""A plugin of each kind, with every hook and argument. Each checks what it is handed."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import tensorfuzz as fz
from tensorfuzz import Plugin, hookimpl

WIDTH = 256  # Wide enough for a short run to fill a small corpus.
SEEDS = np.repeat(np.float32([[0.25], [0.375], [0.5]]), WIDTH, axis=1)
HEARD = defaultdict(list)
"""By class and hook: what each call left for the caller of `fuzz()` to look at."""


def total_of(x):
    return x[:, :4].sum(axis=1)


def last_is_first(x):
    return np.hstack([x[:, :-1], x[:, :1]])


def halved(x):
    return x / 2


def doubled(outputs, inputs):
    assert_allclose(outputs["total"], total_of(inputs["x"]))
    return {"sum": outputs["total"] * 2, "sqrt": outputs["sqrt"]}


class Common(Plugin):
    _rows: int = 0

    def _hear(self, hook, *things):
        HEARD[type(self).__name__, hook].append(things)

    @hookimpl
    def setup(self, context: fz.Context):
        self._rows = 0
        assert isinstance(context.rng, np.random.Generator)
        context.note(f"{type(self).__name__} is set up.")
        self._hear("setup", context)

    @hookimpl
    def observe(self, outcome: fz.Outcome):
        count = len(outcome.inputs["x"])
        for name in ("parent_ids", "seed_ids", "signals", "novel", "failed", "repeated"):
            assert getattr(outcome, name).shape == (count,)
        assert outcome.gain.shape == outcome.closeness.shape
        assert outcome.failed[outcome.repeated].all()
        self._rows += count
        self._hear("observe", outcome)

    @hookimpl
    def save_state(self) -> fz.Arrays:
        self._hear("save_state", self._rows)
        return {"rows": np.array(self._rows), "words": np.array(["zwölf"])}

    @hookimpl
    def load_state(self, state):
        assert state["words"].tolist() == ["zwölf"]
        self._rows = int(state["rows"])
        self._hear("load_state", self._rows)

    @hookimpl
    def close(self):
        self._hear("close")


class Seeds(Common):
    path: Path | None = None

    @hookimpl
    def load_seeds(self, model, ranges):
        self._hear("load_seeds", model, ranges)
        names = self.path.read_text(encoding="utf-8").split() if self.path else ["a", "b", "c"]
        return {"x": SEEDS, "name": names}

    @hookimpl
    def limits(self):
        self._hear("limits")
        return {"x": {"levels": 17}}


class Model(Common):
    """NaN where x[0] passes `ceiling`, and an exception where x[1] does."""

    ceiling: float = 0.84
    scale: float = 2

    def _outputs(self, x, layers):
        if (x[:, 1] > self.ceiling).any():
            raise ValueError("too bright")
        with np.errstate(invalid="ignore"):
            outputs = {"total": total_of(x), "sqrt": np.sqrt(self.ceiling - x[:, 0])}
        return outputs | {name: {"hidden": x[:, :4] * self.scale}[name] for name in layers}

    @hookimpl
    def describe(self):
        self._hear("describe")
        x = fz.InputSpec(shape=(WIDTH,), dtype=np.dtype("float32"), required=True)
        inputs = {"x": x, "name": fz.InputSpec(required=False)}
        return fz.ModelInfo(inputs=inputs, layers=("hidden",), max_batch_size=64, mode="by hand")

    @hookimpl
    def predict(self, inputs, layers):
        assert len(inputs["x"]) <= 64
        self._hear("predict", inputs["x"].copy())
        return self._outputs(inputs["x"], layers)

    @hookimpl
    def trace(self, inputs, layers):
        room = self.ceiling - inputs["x"][:, 0]
        headroom = np.where(room > 0, room, np.inf)
        risk = fz.Risk(headroom=headroom, reached=room <= 0, measure="the radicand")
        trace = fz.Trace(self._outputs(inputs["x"], layers), {"the root": risk})
        self._hear("trace", inputs["x"].copy(), trace, risk)
        return trace

    @hookimpl
    def gradient(self, inputs, layers, output_weights, risk_weights):
        assert set(layers) <= {"hidden"}
        self._hear("gradient")
        slope = np.zeros(inputs["x"].shape)
        slope[:, :4] += np.reshape(output_weights.get("total", 0), (-1, 1))
        slope[:, 0] -= risk_weights.get("the root", 0)
        return {"x": slope}

    @hookimpl
    def explain(self, inputs, layers, outputs):
        self._hear("explain", layers, outputs)
        failed = "sqrt" in outputs and (inputs["x"][:, 0] > self.ceiling).any()
        return {"the root": "a negative radicand"} if failed else {}


class Sampler(Common):
    @hookimpl
    def sample(self, corpus: fz.Corpus, count, rng, leaders: fz.Leaders):
        assert_array_equal(corpus.inputs["x"][:3], SEEDS)
        assert_array_equal(corpus.parent_ids[:3], corpus.ids[:3])
        assert corpus.seed_ids[:3].tolist() == [0, 1, 2]
        assert corpus.novel[:3].all()
        assert leaders.rows.shape == leaders.closeness.shape == leaders.settled.shape
        assert leaders.objectives.shape == leaders.is_severity.shape == leaders.rows.shape[1:]
        signals = rng.integers(-1, leaders.rows.shape[1], count)
        parents = fz.Parents(rng.integers(len(corpus), size=count), signals=signals)
        self._hear("sample", corpus, leaders, parents)
        return parents


class Mutator(Common):
    @hookimpl
    def targets(self, context):
        self._hear("targets", context)
        return ["x"]

    @hookimpl
    def mutate(
        self, inputs, seeds, ranges, rng, bounds, previous, corpus, seed_ids, signals, gradient
    ):
        x, (low, high) = inputs["x"], bounds["x"]
        assert_array_equal(seeds["x"], corpus.inputs["x"][seed_ids])
        assert (np.min(ranges["x"].low), np.max(ranges["x"].high)) == (0, 1)
        assert ((low <= x) & (x <= high)).all()
        assert (previous["x"].shape, signals.shape) == (x.shape, (len(x),))
        few = np.arange(min(len(x), 4))
        slope = gradient and gradient({name: each[few] for name, each in inputs.items()}, few)["x"]
        self._hear("mutate", None if slope is None else slope.copy())
        return {"x": rng.uniform(low, high, x.shape)}


class Coverage(Common):
    @hookimpl
    def wanted_layers(self, model):
        self._hear("wanted_layers", model)
        return ["hidden"]

    @hookimpl
    def cover(self, inputs, outputs, reference):
        assert_allclose(outputs["hidden"], inputs["x"][:, :4] * 2)
        assert_allclose(reference["total"], outputs["total"], atol=1e-3)
        self._hear("cover")
        return outputs["hidden"]


class Index(Common):
    @hookimpl
    def admit(self, vectors, ids, parent_ids, rng):
        assert np.isfinite(vectors).all()
        assert (parent_ids <= ids).all()
        admitted = rng.random(len(vectors)) < 0.9
        self._hear("admit", ids[admitted])
        return admitted

    @hookimpl
    def forget(self, ids):
        self._hear("forget", ids.copy())


class Objective(Common):
    limit: float = 10
    measure: Callable = total_of

    @hookimpl
    def wanted_layers(self, model):
        self._hear("wanted_layers", model)
        return ["hidden"]

    @hookimpl
    def judge(self, inputs, outputs, reference, seeds, seed_outputs, seed_ids, risks, errors):
        ran, total = np.array([error is None for error in errors], bool), outputs["total"]
        # The outputs may have been nudged, to find the slope of closeness.
        assert_allclose(total, self.measure(inputs["x"]) * ran, atol=0.05)
        assert_allclose(reference["total"][ran], total[ran], atol=0.05)
        assert_allclose(seed_outputs["total"], total_of(seeds["x"]), atol=0.05)
        assert_array_equal(seeds["x"], SEEDS[seed_ids])
        verdict = fz.Verdict(total > self.limit, total, total, seed_ids, False)
        self._hear("judge", verdict, set(risks), {type(error) for error in errors})
        return verdict

    @hookimpl
    def criterion(self):
        self._hear("criterion")
        return f"a total above {self.limit}"

    @hookimpl
    def detail(self, inputs, outputs, reference, seeds, seed_outputs, group):
        assert_allclose(reference["total"], total_of(inputs["x"]), atol=1e-3)
        assert_allclose(seed_outputs["total"], total_of(seeds["x"]))
        self._hear("detail")
        return f"seed {group} gave {outputs['total'][0]:.2f}"

    @hookimpl
    def signal_names(self, risks):
        self._hear("signal_names", set(risks))
        return ["the total"]

    @hookimpl
    def dictionary(self):
        self._hear("dictionary")
        return ["abba"]


class Reporter(Common):
    @hookimpl
    def on_start(self, plan: fz.Plan):
        self._hear("on_start", plan)

    @hookimpl
    def on_note(self, text):
        self._hear("on_note", text)

    @hookimpl
    def on_progress(self, progress: fz.Progress):
        self._hear("on_progress", progress)

    @hookimpl
    def on_finding(self, finding: fz.Finding):
        self._hear("on_finding", finding)

    @hookimpl
    def on_finish(self, result: fz.Result):
        self._hear("on_finish", result)
