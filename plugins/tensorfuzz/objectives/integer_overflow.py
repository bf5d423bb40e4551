"""The objective for whole-number arithmetic that wraps."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import (
    Array,
    Arrays,
    ConfigError,
    Context,
    Diagnosis,
    Plugin,
    TensorFuzzError,
    Verdict,
    hookimpl,
)
from tensorfuzz._outputs import as_names, take
from tensorfuzz.metrics.gaps import are_same
from tensorfuzz.objectives import wrapping
from tensorfuzz.objectives.experiments import brief, filled, inspector_of, once_for_each_row
from tensorfuzz.sdk import row_count
from tensorfuzz.sdk.inspection import Arithmetic, Inspector, Place, See

_KEY = "objectives.integer_overflow"
_NEEDS = "a model whose operations can be watched: PyTorch, JAX, TensorFlow, ONNX or NumPy"
_STEERED = 12  # So many operations have signals of their own. The others share a pair.
_SEEDS, _ROWS_IF_COMPILED = 32, 64
_ROWS_FOR_EACH_OPERATION = 2  # In a batch of the search, so many are run again alone.
_ADVICE = (
    "Convert to a wider type before this operation. If it is meant to wrap, as a hash is, add its "
    f"line to {_KEY}.ignore."
)


class IntegerOverflow(Plugin):
    """Fails when whole-number arithmetic wraps, and the result depends on that."""

    ignore: str | tuple[str, ...] = ()
    """What is meant to wrap: files, lines such as "hash.py:12", or the names of nodes."""

    _context: Context = PrivateAttr()
    _inspector: Inspector = PrivateAttr()
    _places: dict[object, Place] = PrivateAttr(default_factory=dict)
    _steered: list[str] = PrivateAttr()
    _obstacle: str = ""

    @hookimpl
    def setup(self, context: Context) -> None:
        self._context, self._places, self._obstacle = context, {}, ""
        self._inspector = inspector_of(context, "integer_overflow", _NEEDS)
        try:
            shares = self._shares({name: c[:_SEEDS] for name, c in context.seeds.items()})[0]
        except NotImplementedError as error:
            raise ConfigError(f"{_KEY} needs {_NEEDS}. This one will not do: {error}.") from error
        self._steered = sorted(shares, key=lambda name: -shares[name].max())[:_STEERED]
        if not shares and not self._obstacle:
            context.note("On the seeds, `integer_overflow` sees no arithmetic on whole numbers.")

    @hookimpl
    def criterion(self) -> str:
        return "whole-number arithmetic wraps"

    @hookimpl
    def judge(self, inputs: Arrays, may_sample: bool) -> Verdict:
        groups, closeness = once_for_each_row(inputs, partial(self._judge, may_sample))
        return Verdict(groups != "", closeness, group=groups)

    @hookimpl
    def signal_names(self) -> list[str]:
        names = (*self._steered, "other operations")
        return [f"{name}: {side} value" for name in names for side in ("highest", "lowest")]

    @hookimpl
    def detail(self, inputs: Arrays) -> str | None:
        found = self._harmful_wrap(inputs)
        return wrapping.account(found) if found else None

    @hookimpl
    def diagnose(self, inputs: Arrays, group: str) -> list[Diagnosis]:
        if not (found := self._harmful_wrap(inputs)):
            return []
        cause = f"{found.result.dtype} overflows in {self._place(found).account}."
        return [Diagnosis(kind="overflow", culprits=(group,), cause=cause, advice=_ADVICE)]

    @hookimpl
    def unchecked(self) -> list[str]:
        lacks = [f"cannot see into {part}" for part in self._inspector.unseen]
        lacks += [f"could not watch some rows ({self._obstacle})"] if self._obstacle else []
        return [f"`integer_overflow` {each}." for each in lacks]

    @hookimpl
    def save_state(self) -> Arrays:
        return {"obstacle": np.array(self._obstacle, "T")}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._obstacle = str(state["obstacle"])

    def _judge(self, may_sample: bool, inputs: Arrays) -> tuple[Array, Array]:
        count = row_count(inputs)
        groups, closeness = (
            np.zeros(count, "T"),
            np.full((count, len(self._steered) + 1, 2), np.nan),
        )
        shares, wraps = self._shares(inputs)
        for name, own in shares.items():
            at = self._steered.index(name) if name in self._steered else -1
            closeness[:, at] = np.fmax(closeness[:, at], own)
        most = _ROWS_FOR_EACH_OPERATION if may_sample else None
        hits = {name: list(dict.fromkeys(rows))[-(most or 0) :] for name, rows in wraps.items()}
        for at in {self._wrapping_row(name, inputs, at) for name in hits for at in hits[name]}:
            if found := self._harmful_wrap(take(inputs, [at])):
                groups[at] = self._place(found).name
        return groups, closeness.reshape(count, -1)

    def _wrapping_row(self, name: str, inputs: Arrays, guess: int) -> int:
        """A tensor's first axis need not be the batch's. If the guess is wrong, halve the batch."""

        def wraps(rows: Array) -> bool:
            return name in self._shares(take(inputs, rows))[1]

        rows = np.arange(row_count(inputs))
        if len(rows) == 1 or wraps(np.array([guess])):
            return guess
        while half := len(rows) // 2:
            rows = rows[:half] if wraps(rows[:half]) else rows[half:]
        return int(rows[0])

    def _shares(self, inputs: Arrays) -> tuple[dict[str, Array], dict[str, list[int]]]:
        """Return, by operation, how near each row comes to its type's ends, and those that wrap."""
        shares: dict[str, Array] = {}
        wraps: dict[str, list[int]] = {}

        def see(rows: Array, size: int, found: Arithmetic) -> None:
            if self._is_ignored(place := self._place(found)):
                return
            exact, ends = (
                wrapping.by_row(found.exact, size)[: len(rows)],
                np.iinfo(found.result.dtype),
            )
            own = np.stack([exact.max(axis=1), -exact.min(axis=1)], axis=1)
            own = np.arcsinh(own) - np.arcsinh([float(ends.max), -float(ends.min)])
            known = shares.setdefault(place.name, np.full((row_count(inputs), 2), -np.inf))
            known[rows] = np.fmax(known[rows], own)
            if (own >= 0).any():
                hits = wrapping.by_row(wrapping.wrapped(found), size)[: len(rows)].any(axis=1)
                wraps.setdefault(place.name, []).extend(rows[hits].tolist())

        for rows, batch in self._calls(inputs):
            self._watch(batch, partial(see, rows, row_count(batch)))
        return shares, wraps

    def _harmful_wrap(self, row: Arrays) -> Arithmetic | None:
        """A wrap in a branch that `where` leaves out is no fault. So try other values there."""
        _, batch = next(self._calls(row))
        first: dict[str, Arithmetic] = {}

        def note(found: Arithmetic) -> None:
            if not self._is_ignored(place := self._place(found)) and wrapping.wrapped(found).any():
                first[place.name] = first.get(place.name) or wrapping.kept(found)

        def replace(name: str, found: Arithmetic) -> Array | None:
            return wrapping.unwrapped(found) if self._place(found).name == name else None

        if (usual := self._watch(batch, note)) is None:
            return None
        for name, found in first.items():
            try:
                other = self._inspector.watch_integers(batch, partial(replace, name))
            except Exception:  # Such as an index that is now out of range.
                return found
            if any(
                o.shape != usual[n].shape or not are_same(o, usual[n]).all()
                for n, o in other.items()
            ):
                return found
        return None

    def _watch(self, batch: Arrays, see: See) -> Arrays | None:
        try:
            return self._inspector.watch_integers(batch, see)
        except (NotImplementedError, TensorFuzzError):
            raise
        except Exception as error:
            self._obstacle = self._obstacle or brief(error)
            return None

    def _calls(self, inputs: Arrays) -> Iterator[tuple[Array, Arrays]]:
        """Yield the positions of the rows in each call, and its batch."""
        assert self._context.handle
        model, fed, count = (
            self._context.model,
            self._context.handle.feed(inputs),
            row_count(inputs),
        )
        compiled = _ROWS_IF_COMPILED if self._inspector.compiles and count > 1 else None
        limits = (model.batch_size, model.max_batch_size, int(model.takes_one_row), compiled)
        size = min(filter(None, limits), default=count)
        for start in range(0, count, size):
            rows = np.arange(start, min(start + size, count))
            batch = take(fed, rows)
            yield rows, filled(batch, model.batch_size or (size if compiled else len(rows)))

    def _place(self, found: Arithmetic) -> Place:
        if found.key not in self._places:
            self._places[found.key] = found.place()
        return self._places[found.key]

    def _is_ignored(self, place: Place) -> bool:
        names = as_names(self.ignore)
        return place.name in names or any(f" at {each}:" in place.account for each in names)
