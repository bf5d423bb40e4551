"""Reads a GGUF file's header, and writes a float32 form of the file.

`gguf.GGUFReader` makes an array for each token and each merge, which takes it many seconds. Here
the header is read directly, and a copy of the file gets its metadata byte for byte.
"""

import mmap
import struct
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import IO, Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value

from tensorfuzz import Array, ConfigError

_NUMBERS = {
    Value.UINT8: "B",
    Value.INT8: "b",
    Value.UINT16: "H",
    Value.INT16: "h",
    Value.UINT32: "I",
    Value.INT32: "i",
    Value.UINT64: "Q",
    Value.INT64: "q",
    Value.FLOAT32: "f",
    Value.FLOAT64: "d",
    Value.BOOL: "?",
}
_VERSIONS = (2, 3)
_INTEGERS = (Type.I8, Type.I16, Type.I32, Type.I64)
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    """In NumPy's order, which is the reverse of the file's."""
    type: Type
    offset: int

    @property
    def byte_count(self) -> int:
        block, block_bytes = gguf.GGML_QUANT_SIZES[self.type]
        return prod(self.shape) // block * block_bytes

    @property
    def is_weight(self) -> bool:
        return self.type not in _INTEGERS


@dataclass(frozen=True)
class GgufFile:
    path: Path
    metadata: dict[str, Any]
    tensors: list[Tensor]
    head: bytes
    """All that comes before the list of tensors."""
    data_start: int

    @cached_property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture"))

    @cached_property
    def weight_count(self) -> int:
        return sum(prod(tensor.shape) for tensor in self.tensors)

    def stored(self, tensor: Tensor) -> Array:
        start = self.data_start + tensor.offset
        return np.fromfile(self.path, np.uint8, tensor.byte_count, offset=start)

    def values(self, tensor: Tensor) -> Array:
        block, _ = gguf.GGML_QUANT_SIZES[tensor.type]
        # gguf works on 16 rows at a time, so it is several times quicker on long ones.
        blocks = prod(tensor.shape) // block
        rows = blocks // np.gcd(blocks, max(1, 2**13 // block))
        values = gguf.dequantize(self.stored(tensor).reshape(rows, -1), tensor.type)
        return values.reshape(tensor.shape)

    def write_float32(
        self, output: IO[bytes], path: Path, weights: Iterable[tuple[str, Array]]
    ) -> "GgufFile":
        """Write a copy with these weights, and the others dequantised, to the file at `path`."""
        alignment = _alignment(self.metadata)
        copies, end = {}, 0
        output.write(self.head)
        for tensor in self.tensors:
            copy = replace(tensor, type=Type.F32 if tensor.is_weight else tensor.type, offset=end)
            copies[tensor.name], end = copy, _aligned(end + copy.byte_count, alignment)
            output.write(_entry(copy))
        start = _aligned(output.tell(), alignment)
        output.truncate(start + end)

        def write(name: str, values: Array) -> None:
            output.seek(start + copies[name].offset)
            output.write(np.ascontiguousarray(values).data)

        left = {tensor.name: tensor for tensor in self.tensors}
        for name, values in weights:
            if values.shape != left.pop(name).shape:
                raise ValueError(f"{name} has the shape {copies[name].shape}, not {values.shape}")
            write(name, values.astype(np.float32, copy=False))
        for name, tensor in left.items():
            write(name, self.values(tensor) if tensor.is_weight else self.stored(tensor))
        output.flush()
        return replace(self, path=path, tensors=list(copies.values()), data_start=start)


def read_file(path: Path) -> GgufFile:
    """Raise ConfigError unless it is the whole of a model."""
    try:
        with path.open("rb") as stream:
            if stream.read(4) != b"GGUF":
                raise ConfigError(f"{path} is not a GGUF file: it does not begin with 'GGUF'.")
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                file, size = _Reader(data).read(path), len(data)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from error
    except (struct.error, ValueError, KeyError, OverflowError, RecursionError) as error:
        raise ConfigError(f"The header of {path} is cut short or damaged.") from error
    if file.metadata.get("split.count", 1) not in (0, 1):
        raise ConfigError(
            f"{path} is one of {file.metadata['split.count']} parts of a model. "
            "Join them first: llama-gguf-split --merge FIRST_PART.gguf WHOLE.gguf"
        )
    if not file.tensors:
        raise ConfigError(f"{path} holds no weights.")
    end = file.data_start + max(each.offset + each.byte_count for each in file.tensors)
    if end > size:
        raise ConfigError(f"{path} is cut short: it has {size:,} of its {end:,} bytes.")
    return file


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._at = data, len(b"GGUF")

    def read(self, path: Path) -> GgufFile:
        version, tensor_count, key_count = self._numbers("IQQ")
        if version not in _VERSIONS:
            raise ConfigError(f"{path} is not little-endian GGUF of version 2 or 3.")
        metadata = {}
        for _ in range(key_count):
            key = self._string()
            metadata[key] = self._value(*self._numbers("I"))
        head = self._data[: self._at]
        tensors = [self._tensor(path) for _ in range(tensor_count)]
        return GgufFile(path, metadata, tensors, head, _aligned(self._at, _alignment(metadata)))

    def _tensor(self, path: Path) -> Tensor:
        name, (rank,) = self._string(), self._numbers("I")
        *sides, kind, offset = self._numbers(f"{rank}QIQ")
        if kind not in gguf.GGML_QUANT_SIZES:
            raise ConfigError(
                f"{path} stores {name} in the type {kind}, which this gguf package does not know."
            )
        return Tensor(name, tuple(reversed(sides)), Type(kind), offset)

    def _value(self, kind: int) -> Any:
        if kind == Value.STRING:
            return self._string()
        if kind != Value.ARRAY:
            return self._numbers(_NUMBERS[Value(kind)])[0]
        kind, count = self._numbers("IQ")
        if kind in _NUMBERS:
            return list(self._numbers(f"{count}{_NUMBERS[Value(kind)]}"))
        return [self._value(kind) for _ in range(count)]

    def _numbers(self, codes: str) -> tuple[Any, ...]:
        numbers = struct.unpack_from(f"<{codes}", self._data, self._at)
        self._at += struct.calcsize(f"<{codes}")
        return numbers

    def _string(self) -> str:
        start = self._at + _LENGTH.size
        self._at = start + _LENGTH.unpack_from(self._data, self._at)[0]
        if self._at > len(self._data):
            raise ValueError("a string runs past the end")
        return self._data[start : self._at].decode(errors="replace")


def _entry(tensor: Tensor) -> bytes:
    name, rank = tensor.name.encode(), len(tensor.shape)
    numbers = rank, *reversed(tensor.shape), tensor.type, tensor.offset
    return _LENGTH.pack(len(name)) + name + struct.pack(f"<I{rank}QIQ", *numbers)


def _alignment(metadata: dict[str, Any]) -> int:
    alignment = metadata.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment < 1:
        raise ValueError("the alignment is no positive number")
    return alignment


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment
