"""Starts Ray on this machine, in touch with no other, or joins a cluster."""

import logging
import os
import secrets
import signal
import site
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tensorfuzz import ConfigError

_ALWAYS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray on loopback.
    "RAY_worker_niceness": "0",  # At Ray's own, a busy machine starves them until they seem hung.
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
}
# Ray reads these two once, at import, and keeps them as constants of these names.
_READ_AT_IMPORT = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "RAY_ENABLE_UV_RUN_RUNTIME_ENV",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "ENABLE_RAY_CLUSTER",
}
_OBJECT_STORE_BYTES = 2**29
_TOKEN = secrets.token_hex(32)


def connect(address: str | None, workers: int, cleanup: ExitStack) -> tuple[Any, bool]:
    """Return the module, and whether Ray was started here. One that runs already is joined."""
    try:
        import ray  # Before our switches are set, or it would keep them after the run.
        import tblib  # noqa: F401
    except ImportError as error:
        raise ConfigError(
            'Several workers need the extra `ray`: run pip install ".[ray]" in the checkout.'
        ) from error
    if started := not ray.is_initialized():
        switches = _ALWAYS | ({} if address else _LOCAL)
        for switch in sorted(switches.keys() & _READ_AT_IMPORT.keys()):
            _turn_off(ray, switch, cleanup)
        with _environment(switches), _own_signal_handler():
            try:
                _initialise(ray, address, workers, cleanup)
            except Exception as error:
                target = f"reach the Ray cluster at {address}" if address else "start Ray"
                reason = " ".join(str(error).split())
                raise ConfigError(f"Cannot {target}: {type(error).__name__}: {reason}") from error
    if (cpus := ray.cluster_resources().get("CPU", 0)) < workers:
        raise ConfigError(f"{workers} workers need a CPU each, and the Ray cluster has {cpus:g}.")
    return ray, started and not address


def _turn_off(ray: Any, switch: str, cleanup: ExitStack) -> None:
    """Do for this process what the variable does for those that Ray starts."""
    constants, name = sys.modules.get("ray._private.ray_constants"), _READ_AT_IMPORT[switch]
    if hasattr(constants, name):
        cleanup.callback(setattr, constants, name, getattr(constants, name))
        setattr(constants, name, False)
    elif os.environ.get(switch) != "0":
        raise ConfigError(
            f"Ray {ray.__version__} has no constant {name}, so TensorFuzz cannot keep it from "
            f"contacting other hosts or uploading files. Set {switch}=0 before Python starts."
        )


def _initialise(ray: Any, address: str | None, workers: int, cleanup: ExitStack) -> None:
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address:
        cleanup.callback(ray.shutdown)
        ray.init(address, **quiet)
        return
    # Ray asks the clouds' metadata addresses who hosts it, unless its home holds this file.
    home = cleanup.enter_context(TemporaryDirectory(prefix="tensorfuzz-"))
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    cleanup.callback(ray.shutdown)
    homes = {"HOME": home, "USERPROFILE": home, "PYTHONUSERBASE": site.getuserbase()}
    with _environment(homes | _credentials()):
        ray.init(
            "local",
            num_cpus=workers,
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            _node_ip_address="127.0.0.1",
            **quiet,
        )


def _credentials() -> dict[str, str]:
    """Ray reads its token once in a process, so it must not make one in each run's home."""
    if os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        return {}
    usual = Path.home() / ".ray" / "auth_token"
    return {"RAY_AUTH_TOKEN_PATH": str(usual)} if usual.exists() else {"RAY_AUTH_TOKEN": _TOKEN}


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values.keys() & os.environ.keys()}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _own_signal_handler() -> Iterator[None]:
    """Ray's would exit without saving the run."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if before is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)
