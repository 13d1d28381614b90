"""Running Python's statements and calls on stand-ins."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
from collections.abc import Callable, Collection, Sequence
from types import FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np

from libdescriptor.compiler.python import known
from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.code import Gone, out, refuse, throw
from libdescriptor.compiler.python.expressions import Expressions
from libdescriptor.compiler.python.flow import NOTHING, Jump, Variable, branch, leavable, loop
from libdescriptor.compiler.python.frames import Closure, Frame
from libdescriptor.compiler.python.indexing import get_item, set_item
from libdescriptor.compiler.python.iteration import Consume, Generator, described, iterate
from libdescriptor.compiler.python.known import Bound, Native
from libdescriptor.compiler.python.operators import NAMES, in_place
from libdescriptor.compiler.python.source import assigned_in, has, within
from libdescriptor.compiler.python.values import lift
from libdescriptor.errors import CompileError

_YIELDS = (ast.Yield, ast.YieldFrom)


class Statements(Expressions):
    """One call of a function."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame, call)
        self.leave: Jump | None = None
        self.consume: Consume | None = None
        self.also_assigned: Collection[Variable] = ()  # By whoever consumes what this yields.
        self._jumps: dict[type, Jump] = {}

    def block(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            self.run(node)

    def Expr(self, node: ast.Expr) -> None:
        self.run(node.value)

    def Pass(self, _: ast.stmt) -> None:
        pass

    Nonlocal = Pass

    def Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                refuse("`del` of an item isn't supported", "build a new list")
            out.variables.pop(self.frame.variable(target.id), None)

    def Assign(self, node: ast.Assign) -> None:
        value = self.run(node.value)
        for target in node.targets:
            self.assign(target, value)

    def AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.run(node.value))

    def AugAssign(self, node: ast.AugAssign) -> None:
        name, target = NAMES[type(node.op)], node.target
        if not isinstance(target, ast.Subscript):
            self.assign(target, in_place(name, self.run(target), self.run(node.value)))
            return
        container, key = self.run(target.value), self.run(target.slice)
        with out.at(self.frame.site(target)):
            old = get_item(container, key)
        new = in_place(name, old, self.run(node.value))
        if not (new is old and _is_part_of(old, container)):
            set_item(container, key, new)

    def If(self, node: ast.If) -> None:
        branch(self.test(node.test), lambda: self.block(node.body), lambda: self.block(node.orelse))

    def For(self, node: ast.For) -> None:
        iterable = self.run(node.iter)

        def repeat(body: Callable[[], None], assigned: Collection[Variable], _: Jump | None) -> None:
            def step(item: Any) -> None:
                self.assign(node.target, item)
                body()

            iterate(iterable, step, assigned)
            self.block(node.orelse)

        self._loop(node, assigned_in(node.target, *node.body), repeat)

    def While(self, node: ast.While) -> None:
        def repeat(body: Callable[[], None], assigned: Collection[Variable], leave: Jump | None) -> None:
            def end() -> None:
                assert leave
                self.block(node.orelse)
                leave(None)

            def step(_: None) -> None:
                branch(s.opposite(self.test(node.test)), end, body)

            loop(lambda: (out.new_block("for (;;)", is_loop=True), None), step, assigned)
            out.line("__builtin_unreachable();")
            raise Gone

        self._loop(node, assigned_in(node.test, *node.body), repeat)

    def _loop(self, node: ast.For | ast.While, names: Collection[str], repeat: Callable[..., None]) -> None:
        outer, site = self._jumps, out.site

        def start(leave: Jump | None) -> None:
            def body(skip: Any = None) -> None:
                self._jumps = {ast.Break: leave, ast.Continue: skip}  # type: ignore[dict-item]
                try:
                    self.block(node.body)
                finally:
                    self._jumps = outer

            def skippable() -> None:
                with out.at(self.frame.site(node.body[0]).part("continue")):
                    leavable(body)

            assigned = [*self.frame.variables(names), *self.also_assigned]
            with out.at(site.part("loop")):
                repeat(skippable if has(ast.Continue, *node.body) else body, assigned, leave)

        if isinstance(node, ast.While) or has(ast.Break, *node.body):
            leavable(start)
        else:
            start(None)

    def Break(self, node: ast.Break | ast.Continue) -> None:
        self._jumps[type(node)](None)

    Continue = Break

    def Return(self, node: ast.Return) -> None:
        assert self.leave
        self.leave(self.run(node.value) if node.value else None)

    def Yield(self, node: ast.Yield) -> None:
        assert self.consume
        self.consume(self.run(node.value) if node.value else None)

    def YieldFrom(self, node: ast.YieldFrom) -> None:
        assert self.consume
        iterate(self.run(node.value), self.consume, self.also_assigned)

    def FunctionDef(self, node: ast.FunctionDef) -> None:
        function: Any = self.closure(node)
        for decorator in reversed(node.decorator_list):
            function = call(self.run(decorator), [function], {})
        self.frame.set(node.name, function)

    def Raise(self, node: ast.Raise) -> NoReturn:
        error = node.exc
        if self.frame.caller and isinstance(error, ast.Call) and ast.unparse(error.func) == "TypeError":
            refuse(ast.literal_eval(error.args[0]))  # Our own functions raise this only for constants.
        throw(ast.unparse(error) if error else "raise")

    def Assert(self, node: ast.Assert) -> None:
        branch(s.opposite(self.test(node.test)), lambda: throw(ast.unparse(node)), lambda: None)

    def With(self, node: ast.With) -> None:
        for item in node.items:
            manager = item.context_expr
            if not isinstance(manager, ast.Call) or self.run(manager.func) is not np.errstate:
                refuse("`with` is supported only for np.errstate")
        self.block(node.body)

    def Import(self, node: ast.Import | ast.ImportFrom) -> None:
        scope = self.frame.function.__globals__
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            try:
                if isinstance(node, ast.ImportFrom):
                    value = getattr(
                        __import__(node.module or "", scope, {}, [alias.name], node.level), alias.name
                    )
                else:
                    value = importlib.import_module(alias.name) if alias.asname else __import__(alias.name)
            except (AttributeError, ImportError) as error:
                refuse(str(error))
            self.frame.set(name, lift(value))

    ImportFrom = Import


def _is_part_of(item: Any, container: Any) -> bool:
    """Whether changing it in place has changed its container."""
    return not isinstance(item, s.Scalar) and (
        not hasattr(container, "store") or item.store is container.store
    )


def call(function: Any, args: list[Any], keywords: dict[str, Any], leave: Jump | None = None) -> Any:
    """With `leave`, a function's `return` goes there."""
    if isinstance(function, Closure):
        return _enter(function, args, keywords, leave)
    if isinstance(function, Native):
        return _call_native(function, args, keywords)
    if isinstance(function, Bound):
        return call(function.function, [*function.args, *args], function.keywords | keywords, leave)
    if name := known.name_of(function):
        ours = known.implementation(name, args)
        return call(ours, args, keywords) if ours else known.folded(name, function, args, keywords)
    if isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
        return lift(_call_native(Native(function.__name__, function), args, keywords))
    return call(_opened(function), args, keywords, leave)


def _opened(function: Any) -> Any:
    """One step nearer to a function's text."""
    module = getattr(function, "__module__", None) or ""
    if not module and not isinstance(function, FunctionType | MethodType):
        module = type(getattr(function, "__self__", function)).__module__
    if isinstance(function, functools.partial):
        return Bound(function.func, *lift(function.args), **lift(function.keywords))
    if isinstance(function, functools._lru_cache_wrapper):
        return function.__wrapped__
    if module.partition(".")[0] not in ("numpy", "scipy", "random", "builtins", "time"):
        if isinstance(function, MethodType):
            return Bound(function.__func__, lift(function.__self__))
        if isinstance(function, FunctionType):
            return Closure.of(function)
        if isinstance(original := getattr(function, "py_func", None), FunctionType):  # Numba's name for it.
            return original
        if isinstance(method := inspect.getattr_static(type(function), "__call__", None), FunctionType):
            return Bound(method, function)
    if not callable(function):
        refuse(f"{described(function)} can't be called")
    name = getattr(function, "__qualname__", type(function).__name__)
    fix = "call it outside and use its result, or write it as a helper function"
    refuse(f"{name}, from {module}, can't be called in a kernel", fix)


def _call_native(native: Native, args: list[Any], keywords: dict[str, Any]) -> Any:
    try:
        return native.function(*args, **keywords)
    except CompileError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError):
        signature = inspect.signature(native.function)
        try:
            signature.bind(*args, **keywords)
        except TypeError as error:
            refuse(f"in a kernel, {native.name} takes ({', '.join(signature.parameters)}): {error}")
        given = ", ".join(map(described, [*args, *keywords.values()]))
        refuse(f"in a kernel, {native.name} can't take these arguments: {given or 'none'}")


def _enter(closure: Closure, args: list[Any], keywords: dict[str, Any], leave: Jump | None) -> Any:
    node, bound = closure.node, closure.bind(args, keywords)
    body: list[Any] = (
        node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node)]
    )
    site = out.site.part(node)

    def start() -> Statements:
        shared = {name for x in within(body) if isinstance(x, ast.Nonlocal) for name in x.names}
        with out.at(site):
            frame = Frame({*bound, *assigned_in(*body)} - shared, closure.outside)
        out.variables.update({(frame, name): value for name, value in bound.items()})
        return Statements(frame)

    def finish(run: Statements, outer: Jump | None = None) -> Any:
        def until(jump: Jump) -> Any:
            def leave(value: Any) -> NoReturn:
                run.frame.close()
                jump(value)

            run.leave = leave
            run.block(body)
            leave(NOTHING)

        if outer:
            until(outer)
        last = body[-1] if isinstance(body[-1], ast.Return) else None
        if has(ast.Return, *(body[:-1] if last else body)):
            with out.at(site):
                result = leavable(until)
            return None if result is NOTHING else result
        run.block(body[:-1] if last else body)
        result = run.run(last.value) if last and last.value else None
        run.frame.close()
        return result

    def generate(consume: Consume, assigned: Collection[Variable]) -> None:
        run = start()
        run.consume, run.also_assigned = consume, assigned
        finish(run)

    try:
        return Generator(generate) if has(_YIELDS, *body) else finish(start(), leave)
    except RecursionError:
        refuse("this recurses too deeply, or to a depth that isn't a constant", "write it as a loop")
