"""Workers as Ray's actors."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from pydantic import PrivateAttr

from tensorfuzz import Plugin, TensorFuzzError, hookimpl
from tensorfuzz.launchers.ray_cluster import connect


class RayActors(Plugin):
    """Runs the workers on Ray: on this machine, or on the cluster that `cluster` names."""

    _ray: Any = None
    _cleanup: ExitStack = PrivateAttr(default_factory=ExitStack)

    @hookimpl
    def connect(self, address: str | None, workers: int) -> bool:
        self._ray, is_local = connect(address, workers, self._cleanup)
        return is_local

    @hookimpl
    def pickled(self, value: object) -> bytes:
        return bytes(self._ray.cloudpickle.dumps(value))

    @hookimpl
    def spawn(self, actor: type) -> object:
        return self._ray.remote(num_cpus=1)(actor).remote()

    @hookimpl
    def submit(
        self, process: object, method: str, arguments: Sequence[object], results: int
    ) -> Sequence[object]:
        remote = getattr(process, method)
        if results == 1:
            return [remote.remote(*arguments)]
        return list(remote.options(num_returns=results).remote(*arguments))

    @hookimpl
    def fetch(self, future: object, seconds: float) -> object:
        exceptions = self._ray.exceptions
        try:
            return self._ray.get(future, timeout=seconds)
        except exceptions.GetTimeoutError:
            raise TimeoutError from None
        except exceptions.RayTaskError as error:
            raise TensorFuzzError(f"A worker could not send its result: {error.cause}") from error
        except exceptions.RayError as error:
            raise ConnectionError(str(error)) from error

    @hookimpl
    def kill(self, process: object) -> None:
        self._ray.kill(process)

    @hookimpl
    def close(self) -> None:
        self._cleanup.close()
