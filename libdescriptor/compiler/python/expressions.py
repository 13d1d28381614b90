"""Running Python's expressions on stand-ins."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Sequence
from typing import Any

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.arrays import Array
from libdescriptor.compiler.python.code import out, refuse
from libdescriptor.compiler.python.flow import Variable, branch
from libdescriptor.compiler.python.frames import Closure, Frame
from libdescriptor.compiler.python.indexing import get_item, set_item
from libdescriptor.compiler.python.iteration import Consume, Generator, described, items_of, iterate, series
from libdescriptor.compiler.python.known import attribute
from libdescriptor.compiler.python.lists import List
from libdescriptor.compiler.python.operators import NAMES, contains, operate, truth
from libdescriptor.compiler.python.scalars import FALSE, TRUE, Scalar, constant
from libdescriptor.compiler.python.source import Definition, assigned_in
from libdescriptor.compiler.python.values import fixed, lift

Call = Callable[[Any, list[Any], dict[str, Any]], Any]

_UNSUPPORTED = {
    "Try": ("try", "test for the condition with `if`"),
    "Global": ("global", "a kernel keeps nothing between calls; it can read a global without this"),
    "Match": ("match", "use `if` and `elif`"),
    "ClassDef": ("a class", "use tuples, or a namedtuple that is defined outside"),
    "Set": ("a set", "use a tuple"),
    "SetComp": ("a set", "use a list"),
    "DictComp": ("a dictionary comprehension", "use a list or an array"),
    "JoinedStr": ("an f-string", "a kernel has no text; call the function itself to debug it"),
}


class Expressions:
    """Each method with a node's name evaluates such a node."""

    def __init__(self, frame: Frame, call: Call) -> None:
        self.frame, self.call = frame, call

    def run(self, node: Any) -> Any:
        with out.at(self.frame.site(node)):
            kind = type(node).__name__
            if not hasattr(self, kind):
                what, fix = _UNSUPPORTED.get(kind, (f"this syntax ({kind})", None))
                refuse(f"{what} isn't supported in a kernel", fix)
            return getattr(self, kind)(node)

    def test(self, node: ast.expr) -> Scalar:
        """Only the truth of `a and b` matters here, so its sides may be of different kinds."""
        with out.at(self.frame.site(node)):
            if isinstance(node, ast.BoolOp):
                return self._chained(node.values, isinstance(node.op, ast.And), self.test)
            return truth(self.run(node))

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.frame.set(target.id, value)
        elif isinstance(target, ast.Subscript):
            container, key = self.run(target.value), self.run(target.slice)
            with out.at(self.frame.site(target)):
                set_item(container, key, value)
        elif isinstance(target, ast.Tuple | ast.List):
            for part, item in zip(target.elts, self._unpacked(target.elts, value), strict=True):
                self.assign(part.value if isinstance(part, ast.Starred) else part, item)
        else:
            refuse("a kernel can't set an attribute", "use a variable")

    def _unpacked(self, targets: Sequence[ast.expr], value: Any) -> list[Any]:
        star = next((i for i, x in enumerate(targets) if isinstance(x, ast.Starred)), None)
        if star is None:
            found, count = series(value), len(targets)
            s.require(
                s.compare("==", found.length, constant(count)), f"this unpacks other than {count} values"
            )
            return [found.get(constant(i)) for i in range(count)]
        items = items_of(value, "unpacking with *")
        if (end := len(items) - len(targets) + star + 1) < star:
            refuse("there are too few values to unpack")
        return [*items[:star], List(items[star:end]), *items[end:]]

    def closure(self, node: Definition) -> Closure:
        given = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        keywords = {name.arg: self.run(default) for name, default in given if default}
        return Closure(node, self.frame.capture(), tuple(map(self.run, node.args.defaults)), keywords)

    Lambda = closure

    def Constant(self, node: ast.Constant) -> Any:
        return lift(node.value)

    def Name(self, node: ast.Name) -> Any:
        return self.frame.get(node.id)

    def NamedExpr(self, node: ast.NamedExpr) -> Any:
        if not self.frame.variable(node.target.id):
            refuse("`:=` isn't supported in a comprehension", "write a loop")
        self.assign(node.target, value := self.run(node.value))
        return value

    def _listed(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values = []
        for node in nodes:
            values += (
                items_of(self.run(node.value), "*") if isinstance(node, ast.Starred) else [self.run(node)]
            )
        return values

    def _named(self, names: Sequence[Any], nodes: Sequence[ast.expr]) -> dict[Any, Any]:
        values: dict[Any, Any] = {}
        for name, node in zip(names, nodes, strict=True):
            value = self.run(node)
            if name is None and not isinstance(value, dict):
                refuse(f"** takes a dictionary, not {described(value)}")
            values |= value if name is None else {name: value}
        return values

    def Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._listed(node.elts))

    def List(self, node: ast.List) -> Any:
        return List(self._listed(node.elts))

    def Dict(self, node: ast.Dict) -> dict[Any, Any]:
        return self._named([x and fixed(self.run(x), "a dictionary's key") for x in node.keys], node.values)

    def Slice(self, node: ast.Slice) -> slice:
        return slice(*(x and self.run(x) for x in (node.lower, node.upper, node.step)))

    def Subscript(self, node: ast.Subscript) -> Any:
        return get_item(self.run(node.value), self.run(node.slice))

    def Attribute(self, node: ast.Attribute) -> Any:
        return attribute(self.run(node.value), node.attr)

    def Call(self, node: ast.Call) -> Any:
        function, args = self.run(node.func), self._listed(node.args)
        keywords = self._named([x.arg for x in node.keywords], [x.value for x in node.keywords])
        return self.call(function, args, keywords)

    def BinOp(self, node: ast.BinOp) -> Any:
        return operate(NAMES[type(node.op)], self.run(node.left), self.run(node.right))

    def UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return s.opposite(self.test(node.operand))
        return operate(NAMES[type(node.op)], self.run(node.operand))

    def BoolOp(self, node: ast.BoolOp) -> Any:
        return self._chained(node.values, isinstance(node.op, ast.And), self.run)

    def _chained(self, nodes: Sequence[ast.expr], is_and: bool, run: Callable[[ast.expr], Any]) -> Any:
        first = run(nodes[0])
        if len(nodes) == 1:
            return first
        sides = (lambda: self._chained(nodes[1:], is_and, run)), (lambda: first)
        return branch(truth(first), *(sides if is_and else sides[::-1]))

    def IfExp(self, node: ast.IfExp) -> Any:
        return branch(self.test(node.test), lambda: self.run(node.body), lambda: self.run(node.orelse))

    def Compare(self, node: ast.Compare) -> Any:
        def compared(left: Any, position: int) -> Any:
            right = self.run(node.comparators[position])
            result = _compare(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return result
            return branch(truth(result), lambda: compared(right, position + 1), lambda: FALSE)

        return compared(self.run(node.left), 0)

    def _comprehension(
        self,
        node: ast.GeneratorExp | ast.ListComp,
        first: Any,
        consume: Consume,
        assigned: Collection[Variable],
    ) -> Scalar | None:
        frame = Frame(assigned_in(*(x.target for x in node.generators)), self.frame)
        inner = Expressions(frame, self.call)

        def level(depth: int, iterable: Any) -> Scalar | None:
            clause = node.generators[depth]

            def passes(tests: Sequence[ast.expr]) -> None:
                if tests:
                    branch(inner.test(tests[0]), lambda: passes(tests[1:]), lambda: None)
                elif depth + 1 < len(node.generators):
                    level(depth + 1, inner.run(node.generators[depth + 1].iter))
                else:
                    consume(inner.run(node.elt))

            def step(item: Any) -> None:
                inner.assign(clause.target, item)
                passes(clause.ifs)

            with out.at(frame.site(clause.target)):
                return iterate(iterable, step, [*assigned, *frame.variables(sorted(frame.names))])

        length = level(0, first)
        frame.close()
        return None if len(node.generators) > 1 or node.generators[0].ifs else length

    def GeneratorExp(self, node: ast.GeneratorExp) -> Generator:
        first, site = self.run(node.generators[0].iter), out.site
        self.frame.capture()

        def run(consume: Consume, assigned: Collection[Variable]) -> None:
            with out.at(site):
                self._comprehension(node, first, consume, assigned)

        return Generator(run)

    def ListComp(self, node: ast.ListComp) -> Any:
        first, result = self.run(node.generators[0].iter), List()
        if length := self._comprehension(node, first, result.append, ()):
            result.settle(length)
        return result


def _compare(operator: ast.cmpop, a: Any, b: Any) -> Any:
    if isinstance(operator, ast.Is | ast.IsNot):
        if all(isinstance(x, Scalar | Array | List | tuple) for x in (a, b)):
            refuse("`is` can compare a value only with None", "use ==")
        return TRUE if (a is b) == isinstance(operator, ast.Is) else FALSE
    if isinstance(operator, ast.In | ast.NotIn):
        return contains(b, a) if isinstance(operator, ast.In) else s.opposite(contains(b, a))
    return operate(NAMES[type(operator)], a, b)
