"""Python's scopes. The values of their variables are in `out.variables`, since those differ between paths."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from libdescriptor.compiler.python import library
from libdescriptor.compiler.python.code import Place, Site, out, refuse
from libdescriptor.compiler.python.flow import Lost, Variable
from libdescriptor.compiler.python.source import Definition, definition_of
from libdescriptor.compiler.python.values import lift


class Frame:
    """`outside` is the enclosing frame, or the real function whose closure and globals lie beyond."""

    def __init__(self, names: Collection[str], outside: Frame | FunctionType) -> None:
        self.names, self.outside = set(names), outside
        self.key, self.born = out.site.key, out.tick()
        self.function: FunctionType = outside.function if isinstance(outside, Frame) else outside
        self.is_captured = False
        # Our own functions are blamed on the line that called them.
        self.caller = out.site.place if self.function.__globals__ is vars(library) else None

    def site(self, node: Any) -> Site:
        return Site((self.key, node), self.caller or Place(self.function.__code__.co_filename, node.lineno))

    def variable(self, name: str) -> Variable | None:
        if name in self.names:
            return self, name
        return self.outside.variable(name) if isinstance(self.outside, Frame) else None

    def variables(self, names: Collection[str]) -> list[Variable]:
        return [variable for name in names if (variable := self.variable(name))]

    def get(self, name: str) -> Any:
        if variable := self.variable(name):
            if variable not in out.variables:
                refuse(f"{name!r} is used before it is set")
            value = out.variables[variable]
            return value.recover() if isinstance(value, Lost) else value
        cells = dict(zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True))
        try:
            found = (
                cells[name].cell_contents
                if name in cells
                else ChainMap(self.function.__globals__, vars(builtins))[name]
            )
        except (KeyError, ValueError):
            refuse(f"{name!r} is not defined", "define it before the kernel is made, or make it a parameter")
        return lift(found)

    def set(self, name: str, value: Any) -> None:
        if not (variable := self.variable(name)):
            refuse(f"a kernel keeps nothing between calls, so it can't change {name!r}")
        out.variables[variable] = value

    def capture(self) -> Frame:
        self.is_captured = True
        if isinstance(self.outside, Frame):
            self.outside.capture()
        return self

    def close(self) -> None:
        if not self.is_captured:
            out.variables = {key: value for key, value in out.variables.items() if key[0] is not self}


@dataclass(frozen=True, eq=False)
class Closure:
    """A function whose text we have."""

    node: Definition
    outside: Frame | FunctionType
    defaults: tuple[Any, ...]
    keyword_defaults: Mapping[str, Any]

    @classmethod
    def of(cls, function: FunctionType) -> Closure:
        defaults = lift(function.__defaults__ or ()), lift(function.__kwdefaults__ or {})
        return cls(definition_of(function), function, *defaults)

    def bind(self, args: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        given, kinds = self.node.args, inspect.Parameter
        positional: list[tuple[str, Any]] = [(x.arg, kinds.POSITIONAL_ONLY) for x in given.posonlyargs]
        positional += [(x.arg, kinds.POSITIONAL_OR_KEYWORD) for x in given.args]
        defaults = dict(
            zip((name for name, _ in reversed(positional)), reversed(self.defaults), strict=False)
        )
        defaults |= self.keyword_defaults
        listed: list[tuple[str, Any]] = [
            *positional,
            *([(given.vararg.arg, kinds.VAR_POSITIONAL)] if given.vararg else []),
            *((x.arg, kinds.KEYWORD_ONLY) for x in given.kwonlyargs),
            *([(given.kwarg.arg, kinds.VAR_KEYWORD)] if given.kwarg else []),
        ]
        signature = inspect.Signature(
            [kinds(name, kind, default=defaults.get(name, kinds.empty)) for name, kind in listed]
        )
        try:
            bound = signature.bind(*args, **keywords)
        except TypeError as error:
            name = self.node.name if isinstance(self.node, ast.FunctionDef) else "the lambda"
            name = (
                name.partition("_")[2]
                if getattr(self.outside, "__globals__", None) is vars(library)
                else name
            )
            refuse(f"this call doesn't fit {name}({', '.join(name for name, _ in listed)}): {error}")
        bound.apply_defaults()
        return dict(bound.arguments)
