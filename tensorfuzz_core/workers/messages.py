"""What crosses between the driver and a worker."""

import pickle
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.spec.arrays import Array, Arrays


@dataclass(frozen=True)
class Thrown:
    """An exception with its traceback, by which crashes are grouped. Pickling alone loses that."""

    pickled: bytes | None
    kind: str
    text: str
    traceback: dict[str, Any] | None

    @classmethod
    def of(cls, error: BaseException) -> Self:
        from tblib import Traceback

        pickled = None
        with suppress(Exception):  # Then a stand-in of the same name is raised.
            pickled = pickle.dumps(error)
        traceback = error.__traceback__ and Traceback(error.__traceback__).to_dict()
        return cls(pickled, type(error).__name__, str(error), traceback or None)

    def rebuilt(self) -> BaseException:
        from tblib import Traceback

        error: BaseException = type(self.kind, (Exception,), {})(self.text)
        with suppress(Exception):
            if self.pickled and str(original := pickle.loads(self.pickled)) == self.text:
                error = original
        traceback = Traceback.from_dict(self.traceback).as_traceback() if self.traceback else None
        return error.with_traceback(traceback)


def packed(run: Execution) -> Execution:
    for row in np.flatnonzero([error is not None for error in run.errors.tolist()]):
        run.errors[row] = Thrown.of(run.errors[row])
    return replace(run, inputs={})


def unpacked(run: Execution) -> Execution:
    errors = run.errors.copy()
    for row in np.flatnonzero(errors):
        errors[row] = errors[row].rebuilt()
    return replace(run, errors=errors)


@dataclass(frozen=True)
class Reply:
    value: Any
    error: Thrown | None
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class Update:
    """Brings a worker's copy of the corpus up to date."""

    keep: Array | None
    """A mask of its rows, if any have gone."""
    inputs: Arrays
    facts: Arrays
