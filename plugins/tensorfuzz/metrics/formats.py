"""The float formats."""

from typing import NamedTuple


class Format(NamedTuple):
    name: str
    max: float
    eps: float
    tiny: float
    """The least number above 0 that is not a denormal."""

    @property
    def is_low_precision(self) -> bool:
        return self.name in ("float16", "bfloat16")

    @property
    def overflows_early(self) -> bool:
        return self.max < 1e5


def _format(name: str, top: int, bits: int) -> Format:
    return Format(name, (2 - 2.0**-bits) * 2.0**top, 2.0**-bits, 2.0 ** (1 - top))


_LAYOUTS = {"float16": (15, 10), "bfloat16": (127, 7), "float32": (127, 23), "float64": (1023, 52)}
FORMATS = {name: _format(name, *layout) for name, layout in _LAYOUTS.items()}


def format_of(dtype: str) -> Format:
    """Another type is watched as float16 if that holds all its values, and else as float32."""
    dtype = dtype.removeprefix("torch.")
    return FORMATS.get(
        dtype, FORMATS["float16" if dtype in ("bool", "int8", "uint8") else "float32"]
    )
