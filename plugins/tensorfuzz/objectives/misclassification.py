"""The objective for wrong labels."""

from zlib import crc32

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import Array, Arrays, ConfigError, Context, Plugin, Verdict, hookimpl
from tensorfuzz._outputs import choose_outputs, flat
from tensorfuzz.metrics.classes import Scores, as_logits, detect_scores

_KEY = "objectives.misclassification"
_SEEDS_IN_CHECKSUM = 256


class Misclassification(Plugin):
    """Fails when the top class is not the seed's. Set `max_change`, so that it ought to be."""

    output: str | None = None
    """The output with a score for each class. Needed if the model has several float outputs."""
    label: str | None = None
    """The seeds' column of class numbers or one-hot rows. Default: each seed's own prediction."""
    min_confidence: float = Field(0, ge=0, lt=1)
    """Ignore a wrong class whose probability is below this."""
    scores: Scores | None = None
    """What the output holds. Default: decided from the seeds' outputs, and stated."""

    _output: str = PrivateAttr()
    _scores: Scores = PrivateAttr()
    _answers: Array = PrivateAttr()
    """Each seed's class, or -1 until it is known. A replay must not ask the new model for it."""
    _seeds_checksum: int = 0

    @hookimpl
    def setup(self, context: Context) -> None:
        names = choose_outputs(self.output, context, f"{_KEY}.output", "f")
        if len(names) != 1:
            raise ConfigError(f"{_KEY}.output must name the class scores. The choices are {names}.")
        self._output, seen = names[0], context.seed_outputs[names[0]]
        if sum(size > 1 for size in seen.shape[1:]) > 1:
            raise ConfigError(f"{_KEY}: {names[0]!r} has rows of {seen.shape[1:]}, not one vector.")
        self._scores = self.scores or detect_scores(seen)
        columns = [
            np.asarray(c.tolist()) if c.dtype.kind == "T" else c for c in context.seeds.values()
        ]
        self._answers = np.full(len(columns[0]), -1)
        self._seeds_checksum = crc32(
            b"".join(column[:_SEEDS_IN_CHECKSUM].tobytes() for column in columns)
        )
        if self.label is not None:
            _check_labels(self.label, context, as_logits(seen, self._scores).shape[1])
        if any(column.mutated and not column.max_change for column in context.columns.values()):
            context.note("Without max_change, an input may move so far that its class does change.")

    @hookimpl
    def save_state(self) -> Arrays:
        return {"answers": self._answers.copy(), "seeds_checksum": np.array(self._seeds_checksum)}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        if state["seeds_checksum"] == self._seeds_checksum and len(state["answers"]) == len(
            self._answers
        ):
            self._answers = state["answers"].copy()

    @hookimpl
    def checked_outputs(self) -> list[str]:
        return [self._output]

    @hookimpl
    def criterion(self) -> str:
        truth = "its seed's" if self.label is None else f"the one in {self.label!r}"
        sure = f", with confidence {self.min_confidence:g} or more" if self.min_confidence else ""
        return f"the top class in {self._output} (read as {self._scores}) is not {truth}{sure}"

    @hookimpl
    def judge(
        self, outputs: Arrays, seeds: Arrays, seed_outputs: Arrays, seed_ids: Array
    ) -> Verdict:
        logits, rows = as_logits(outputs[self._output], self._scores), np.arange(len(seed_ids))
        if self.label is None:
            own = as_logits(seed_outputs[self._output], self._scores).argmax(axis=1)
            right = np.where(self._answers[seed_ids] < 0, own, self._answers[seed_ids])
            self._answers[seed_ids] = right
        else:
            right = _class_numbers(seeds[self.label]).astype(int)
        rival = np.where(np.arange(logits.shape[1]) == right[:, None], -np.inf, logits).max(axis=1)
        log_confidence = rival - np.logaddexp.reduce(logits, axis=1)
        closeness = rival - logits[rows, right]
        if self.min_confidence:
            closeness = np.minimum(closeness, log_confidence - np.log(self.min_confidence))
        confidence = np.exp(log_confidence)
        return Verdict(
            failed=(logits.argmax(axis=1) != right) & (confidence >= self.min_confidence),
            closeness=closeness,
            severity=confidence,
            group=np.strings.add("seed ", seed_ids.astype("T")),
        )


def _class_numbers(labels: Array) -> Array:
    labels = flat(labels)
    return labels[:, 0] if labels.shape[1] == 1 else np.asarray(labels.argmax(axis=1))


def _check_labels(name: str, context: Context, classes: int) -> None:
    if name not in context.seeds:
        raise ConfigError(f"{_KEY}.label: there is no column {name!r} in {list(context.seeds)}.")
    if context.columns[name].mutated:
        raise ConfigError(f"{_KEY}.label: {name!r} is mutated. List the others under `inputs`.")
    labels = flat(context.seeds[name])
    usable = labels.dtype.kind in "biuf" and labels.shape[1] in (1, classes)
    if not usable or not np.isin(_class_numbers(labels), np.arange(classes)).all():
        raise ConfigError(
            f"{_KEY}.label: {name!r} must hold class numbers from 0 to {classes - 1}, "
            "or one-hot rows."
        )
