"""The pytest fixture `fuzz`.

pytest imports this in every run, so it stands outside the package `tensorfuzz`, and imports that
only for a test that asks for the fixture.
"""

from collections.abc import Callable
from typing import Any

import pytest


@pytest.fixture
def fuzz(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """Takes the arguments of `tensorfuzz.fuzz()`, and fails the test unless the run is clean.

    Failing inputs are kept under .tensorfuzz/, and tried first the next time.
    """
    from tensorfuzz.fixture.running import FuzzFixture

    fixture = FuzzFixture(request.config.rootpath / ".tensorfuzz", request.node.nodeid)

    def run(model: Any, seeds: Any = None, **settings: Any) -> Any:
        __tracebackhide__ = True  # pytest then points at the caller.
        result, failure = fixture.run(model, seeds, settings)
        if failure:
            raise AssertionError(failure)
        return result

    return run
