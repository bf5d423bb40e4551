"""Compiles the user's functions again, so that each decision calls a probe.

The probe is a constant of the new code, so nothing is added to the user's namespaces.
"""

import ast
import linecache
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from tensorfuzz.models.numerics.operations import find

_PROBE = "\0probe"
_LONGEST_QUOTE = 60
_ORDERS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq, ast.In, ast.NotIn)
_OPERATORS = {
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
}
# Arithmetic is too common to probe, and these others have nothing to report in NumPy.
_UNPROBED = (None, "add", "distance", "activation", "product")


def rewritten(file: str, probe: object) -> dict[CodeType, CodeType]:
    """Return the new code for the old. Code that is not what the file now says is no key here."""
    source = "".join(linecache.getlines(file))
    try:
        with warnings.catch_warnings(action="ignore"):  # The user has seen them once.
            plain = compile(source, file, "exec", dont_inherit=True)
            tree = ast.fix_missing_locations(_Probing(Path(file).name).visit(ast.parse(source)))
            probed = _with_probe(compile(tree, file, "exec", dont_inherit=True), probe)
    except (SyntaxError, ValueError, RecursionError):
        return {}
    old, new = list(_nested(plain)), list(_nested(probed))
    if [_place(each) for each in old] != [_place(each) for each in new]:
        return {}
    return {a: b for a, b in zip(old, new, strict=True) if a.co_freevars == b.co_freevars}


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_qualname, code.co_firstlineno


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in sorted((c for c in code.co_consts if isinstance(c, CodeType)), key=_place):
        yield from _nested(inner)


def _with_probe(code: CodeType, probe: object) -> CodeType:
    def swapped(value: Any) -> Any:
        if isinstance(value, CodeType):
            return _with_probe(value, probe)
        return probe if isinstance(value, str) and value == _PROBE else value

    return code.replace(co_consts=tuple(map(swapped, code.co_consts)))


class _Probing(ast.NodeTransformer):
    def __init__(self, name: str) -> None:
        self._name, self._sites = name, set[str]()

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.arg | ast.pattern):  # Annotations and patterns are no plain code.
            return node
        self._quote(node)
        return super().visit(node)

    def visit_Compare(self, node: Any) -> Any:
        if not all(isinstance(each, _ORDERS) for each in node.ops):
            return self.generic_visit(node)
        operands = [node.left, *node.comparators]
        sites = [
            self._site(node, ast.Compare(a, [op], [b]))
            for a, op, b in zip(operands, node.ops, operands[1:], strict=False)
        ]
        self.generic_visit(node)
        # Each link of a chain starts from the operand that the one before it ended with.
        lefts = [node.left, *(_attribute("right") for _ in sites[1:])]
        links = [
            _call(node, "compare", site, type(op).__name__, left, right)
            for site, op, left, right in zip(sites, node.ops, lefts, node.comparators, strict=True)
        ]
        return ast.copy_location(ast.BoolOp(ast.And(), links), node) if links[1:] else links[0]

    def visit_BinOp(self, node: Any) -> Any:
        name = _OPERATORS.get(type(node.op))
        if (
            name is None
            or isinstance(node.right, ast.Constant)
            or isinstance(node.left, ast.JoinedStr)
        ):
            return self.generic_visit(node)
        site = self._site(node, node)
        self.generic_visit(node)
        return _call(node, "operate", site, name, node.left, node.right)

    def visit_AugAssign(self, node: Any) -> Any:
        if not (isinstance(node.op, ast.BitAnd | ast.BitOr) and isinstance(node.target, ast.Name)):
            return self.generic_visit(node)
        site, name = self._site(node, node), "i" + _OPERATORS[type(node.op)].rstrip("_")
        value = _call(
            node,
            "operate",
            site,
            name,
            ast.Name(node.target.id, ast.Load()),
            self.visit(node.value),
        )
        return ast.copy_location(ast.Assign([node.target], value), node)

    def visit_UnaryOp(self, node: Any) -> Any:
        self.generic_visit(node)
        return (
            _call(node, "operate", "", "invert", node.operand)
            if isinstance(node.op, ast.Invert)
            else node
        )

    def visit_Call(self, node: Any) -> Any:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if find("numpy", name).decision in _UNPROBED and name != "searchsorted":
            return self.generic_visit(node)
        site = self._site(node, node)
        self.generic_visit(node)
        node.func = _call(node, "watching", site, name, node.func)
        return node

    def visit_If(self, node: Any) -> Any:
        self.generic_visit(node)
        node.test = self._tested(node.test)
        return node

    visit_While = visit_IfExp = visit_If  # noqa: N815

    def visit_For(self, node: Any) -> Any:
        self.generic_visit(node)
        node.body.insert(0, self._mark(node))
        return node

    def visit_comprehension(self, node: Any) -> Any:
        self.generic_visit(node)
        node.ifs = [self._mark(node.target).value, *map(self._tested, node.ifs)]
        return node

    def visit_FunctionDef(self, node: Any) -> Any:
        self.generic_visit(node)
        names = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
        mark = self._mark(node, "enter", *(ast.Name(name, ast.Load()) for name in names))
        node.body.insert(int(ast.get_docstring(node) is not None), mark)
        return node

    def _tested(self, test: Any) -> Any:
        if isinstance(test, ast.BoolOp):
            test.values = list(map(self._tested, test.values))
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test.operand = self._tested(test.operand)
        elif hasattr(test, "quote") and not isinstance(test, ast.Constant):  # No probe has it yet.
            return _call(test, "test", self._site(test, test), test)
        return test

    def _mark(self, node: Any, method: str = "mark", *values: Any) -> ast.Expr:
        site = f"\0{self._name}:{node.lineno}:{node.col_offset}"
        return ast.copy_location(ast.Expr(_call(node, method, site, *values)), node)

    def _quote(self, node: Any) -> None:
        """While it is still as the user wrote it."""
        if isinstance(node, ast.If | ast.While | ast.IfExp | ast.comprehension):
            for test in getattr(node, "ifs", None) or [getattr(node, "test", ast.Pass())]:
                for part in (each for each in ast.walk(test) if isinstance(each, ast.expr)):
                    vars(part).setdefault("quote", ast.unparse(part))

    def _site(self, node: Any, shown: Any) -> str:
        quote = getattr(shown, "quote", None) or ast.unparse(shown)
        quote = quote if len(quote) <= _LONGEST_QUOTE else f"{quote[: _LONGEST_QUOTE - 3]}..."
        site = f"{self._name}:{node.lineno} `{quote}`"
        while site in self._sites:
            site += " again"
        self._sites.add(site)
        return site


def _attribute(name: str) -> ast.Attribute:
    return ast.Attribute(ast.Constant(_PROBE), name, ast.Load())


def _call(place: Any, method: str, *arguments: Any) -> Any:
    given = [ast.Constant(each) if isinstance(each, str) else each for each in arguments]
    return ast.copy_location(ast.Call(_attribute(method), given, []), place)
