import compileall
import gc
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

TESTS = Path(__file__).parent


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Run only the quick tier.")


def pytest_configure(config):
    # Where PYTHONDONTWRITEBYTECODE is set, each command would compile the project again.
    for folder in ("tensorfuzz_core", "plugins"):
        compileall.compile_dir(TESTS.parent / folder, quiet=1)
    # Many runs give JAX the same program. The cache lasts only as long as this process.
    cache = TemporaryDirectory()
    config.add_cleanup(cache.cleanup)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    os.environ["JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES"] = "-1"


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
        gc.set_threshold(10_000)  # More is imported later, and the default makes that slow.
        gc.enable()


def quick_tier(items):
    """The tests marked `quick`, and the first case of each core test that is not marked `slow`."""
    tier, seen = [], set()
    for item in items:
        test = (item.path, item.originalname)
        is_first_of_core = item.path.is_relative_to(TESTS / "core") and test not in seen
        seen.add(test)
        is_wanted = is_first_of_core or item.get_closest_marker("quick")
        if is_wanted and not item.get_closest_marker("slow"):
            tier.append(item)
    return tier


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        tier = quick_tier(items)
        config.hook.pytest_deselected(items=list(set(items) - set(tier)))
        items[:] = tier
    # The longest files go first, so that no process is left to finish one alone.
    items.sort(key=lambda item: not item.path.is_relative_to(TESTS / "e2e"))


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    from installation import Installation

    return Installation(tmp_path_factory.mktemp("installed"))
