"""An entry point's name can claim a source of models or seeds, so nothing is imported to ask."""

import builtins
import re
from functools import lru_cache, partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import NamedTuple

# Each form of claim, and the option that is given the source unless the claim names another.
_FORMS = {
    "suffix": (r"\.\S+", "path"),
    "folder": (r"\*/\S+", "path"),
    "scheme": (r"\S+://", "name"),
    "object": (r"<\S+>", "model"),
}


class Claim(NamedTuple):
    name: str
    """The entry point's whole name, as in "<frames.Table> as data rank 1"."""
    form: str
    pattern: str
    option: str
    rank: int
    """Where several claims fit, the highest wins."""


@lru_cache(maxsize=1024)
def claim_in(name: str) -> Claim | None:
    for form, (pattern, option) in _FORMS.items():
        if found := re.fullmatch(rf"({pattern})(?: as (\w+))?(?: rank (-?\d+))?", name):
            return Claim(name, form, found[1], found[2] or option, int(found[3] or 0))
    return None


def packages_used(function: object) -> list[str]:
    """Return the packages whose things a function names, itself or through its own helpers."""
    packages, seen, waiting = set[str](), dict[int, object](), [function]
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)] = value
        if type(value) is partial:
            waiting += [value.func, *value.args, *value.keywords.values()]
        elif type(value) is MethodType:
            waiting.append(value.__func__)
        elif type(value) is FunctionType and "-packages" not in value.__code__.co_filename:
            waiting += [value.__globals__.get(name) for name in _names_in(value.__code__)]
            waiting += value.__annotations__.values()
            waiting += [
                each.cell_contents for each in value.__closure__ or () if each != CellType()
            ]
        elif type(value) is FunctionType:  # A library's goes by what its module imports.
            packages.add(str(value.__globals__.get("__name__")).partition(".")[0])
            waiting += [each for each in value.__globals__.values() if type(each) is ModuleType]
            waiting += [*value.__annotations__.values(), vars(value).get("__wrapped__")]
        elif type(value) is ModuleType:
            packages.add(str(vars(value).get("__name__")).partition(".")[0])
        else:
            owner = value if issubclass(type(value), type | BuiltinFunctionType) else type(value)
            packages.add(str(owner.__module__).partition(".")[0])
    if packages <= {"builtins"} and type(function) is FunctionType:
        import numpy as np  # Here, since `--help` reads claims and must start quickly.

        # It names no package, but may call the methods of one's tensors, as in `x.log()`.
        methods = {*function.__code__.co_names} - {*dir(np.ndarray), *dir(builtins)}
        modules = (each for each in function.__globals__.values() if type(each) is ModuleType)
        packages |= {each.__name__ for each in modules if methods & vars(each).keys()}
    return sorted(packages)


def _names_in(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]
