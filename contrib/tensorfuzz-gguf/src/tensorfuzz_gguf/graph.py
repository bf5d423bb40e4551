"""Watching the results of llama.cpp's graph as they are computed."""

import ctypes
import re
from collections.abc import Sequence
from typing import Any, Protocol

import llama_cpp
import numpy as np
from numpy.typing import NDArray

# Views and results without a name of their own, and those that span the positions.
_NO_STATE = re.compile(r"\(|^(node_|leaf_|cache_|kq-|kq_|$)")
_SPAN = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t


def _ggml(name: str, result: Any, *more: Any) -> Any:
    """Return a function on a tensor. The binding declares none, but its library links to them."""
    function = llama_cpp.llama_cpp._lib[name]
    function.argtypes, function.restype = [ctypes.c_void_p, *more], result
    return function


_name = _ggml("ggml_get_name", ctypes.c_char_p)
_operation = _ggml("ggml_op_desc", ctypes.c_char_p)
_size = _ggml("ggml_nelements", ctypes.c_int64)
_is_contiguous = _ggml("ggml_is_contiguous", ctypes.c_bool)
_rows = _ggml("ggml_nrows", ctypes.c_int64)
_get = _ggml("ggml_backend_tensor_get", None, *_SPAN)
_set = _ggml("ggml_backend_tensor_set", None, *_SPAN)


class Node:
    """A result in the graph. It is valid only during the call that gives it."""

    def __init__(self, address: int) -> None:
        self._address = address
        self.name: str = _name(address).decode(errors="replace")
        self.operation: str = _operation(address).decode()

    def values(self) -> NDArray[np.float32] | None:
        """Return a copy as a matrix, unless it is empty, scattered or not in float32."""
        kind = ctypes.c_int.from_address(self._address).value  # A tensor's first field.
        size = _size(self._address)
        if kind != llama_cpp.GGML_TYPE_F32 or not size or not _is_contiguous(self._address):
            return None
        values = np.empty(size, np.float32)
        _get(self._address, values.ctypes.data, 0, values.nbytes)
        return values.reshape(_rows(self._address), -1)

    def overwrite(self, values: NDArray[Any]) -> None:
        """Take a changed form of what `values` returned."""
        values = np.ascontiguousarray(values, np.float32)
        _set(self._address, values.ctypes.data, 0, values.nbytes)


class Watcher(Protocol):
    def wants(self, node: Node) -> bool:
        """This is asked before the node is computed."""

    def see(self, node: Node) -> None: ...


class States:
    """Keeps every named result, once it is switched on."""

    def __init__(self) -> None:
        self.is_on = False
        self.found = dict[str, NDArray[np.float32]]()

    def wants(self, node: Node) -> bool:
        return self.is_on and not _NO_STATE.search(node.name)

    def see(self, node: Node) -> None:
        if (values := node.values()) is not None:
            # A name is used again, as Qcur-3 is before and after the rope.
            again = re.sub(r"(-\d+)?$", rf".{node.operation.lower()}\1", node.name, count=1)
            self.found.setdefault(again if node.name in self.found else node.name, values.ravel())


class Watch:
    """A context's `cb_eval`. What a watcher raises cannot pass through C, so it is kept."""

    def __init__(self, watchers: Sequence[Watcher]) -> None:
        self._watchers = watchers
        self._raised: BaseException | None = None
        self.callback = llama_cpp.ggml_backend_sched_eval_callback(self._on_node)

    def raise_any(self) -> None:
        raised, self._raised = self._raised, None
        if raised:
            raise raised

    def _on_node(self, address: int, is_asking: bool, user_data: Any) -> bool:
        """Return whether a node is wanted or, once it has been given, whether to go on."""
        try:
            node = Node(address)
            willing = [each for each in self._watchers if each.wants(node)]
            if is_asking:
                return bool(willing)
            for each in willing:
                each.see(node)
        except BaseException as error:
            self._raised = error
        return self._raised is None
