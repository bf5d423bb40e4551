import compileall
import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

TESTS = Path(__file__).parent


def pytest_configure():
    # Where PYTHONDONTWRITEBYTECODE is set, each command would compile the project again.
    for folder in ("tensorfuzz_core", "plugins"):
        compileall.compile_dir(TESTS.parent / folder, quiet=1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hide the frameworks' millions of objects from the garbage collector.

    They live to the end anyway, and Keras collects in full for each layer that it quantises.
    """
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    # The longest files go first, so that no process is left to finish one alone.
    items.sort(key=lambda item: not item.path.is_relative_to(TESTS / "e2e"))


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    from installation import Installation

    return Installation(tmp_path_factory.mktemp("installed"))
