"""How any of Enzyme's calls passes its arguments, and takes its results."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar

from libdescriptor.cc import markers
from libdescriptor.cc.gather import Sources
from libdescriptor.cc.sites import COPY, Site
from libdescriptor.compiler.frontend.llvm_types import LlvmType, Types
from libdescriptor.compiler.frontend.operands import bitcast, moved, resize
from libdescriptor.compiler.frontend.reader import Parameter
from libdescriptor.compiler.frontend.syntax import Tokens
from libdescriptor.compiler.ir.build import allocate, cast, into, load, offset, store
from libdescriptor.compiler.ir.nodes import PTR, Block, Function, Op, Symbol, Type, Value, append, const
from libdescriptor.errors import NotDifferentiableError


@dataclass
class Passed:
    """One argument of the call."""

    type: LlvmType
    values: list[Value]
    constant: int | str | None
    copy: LlvmType | None  # The struct that it is the address of a copy of.
    referred: int = 0  # The bytes of the value that it is the address of, after enzyme_byref.

    @property
    def is_lost(self) -> bool:
        """Whether the caller never sees what is written to it."""
        return self.constant == COPY or (self.copy is not None and PTR not in self.copy.leaves)


def _type(spelling: str) -> LlvmType:
    return Types({}).read(Tokens(spelling))


def pointee(attributes: str, kind: str) -> LlvmType | None:
    found = re.search(rf"{kind}\((.*)\)", attributes)
    return _type(found[1]) if found else None


def count_floats(leaves: Sequence[Type]) -> int:
    return sum(leaf.is_float for leaf in leaves)


def _described(type: Type) -> str:
    return {"ptr": "a pointer", "int": "an integer", "float": "a floating-point number"}[type.kind]


def site_function(site: Site, answer: Callable[[list[Passed]], list[Value]]) -> Function:
    """The function that stands for a call. `answer` builds its body, and returns its results."""
    body, passed = Block(), []
    for (spelling, attributes), constant in zip(site.abi.parameters, site.constants, strict=True):
        values = [Value(leaf) for leaf in _type(spelling).leaves]
        body.params += values
        passed.append(Passed(_type(spelling), values, constant, pointee(attributes, "byval")))
    with into(body, site.location):
        body.yields = answer(passed)
    return Function(site.symbol, body, site.abi, site.location)


class Call:
    """`rest` holds the arguments that are still to be read, and `options` what follows each option."""

    MARKERS: ClassVar[frozenset[str]]
    fix = "give each argument once"

    def __init__(self, site: Site, sources: Sources, passed: list[Passed]) -> None:
        name, header = site.target, sources.header(site.target)
        assert header is not None
        self.site, self.sources, self.header, self.name = site, sources, header, name
        self.memory = passed[0].values[0] if site.start else None  # For a large result.
        self.declared = pointee(site.abi.parameters[0][1], "sret") or _type(site.abi.result)
        self.options: dict[str, Passed | None] = {}
        self.rest = self._without_options(passed[site.start + 1 :])
        given = self.options.get("width")
        width = given.constant if given else None if "width" in self.options else 1
        if not isinstance(width, int) or not 1 <= width <= 1024:
            raise self.error("enzyme_width needs a constant from 1 to 1024", "write the number after it")
        self.width = width
        if header.variadic:
            raise self.error(
                f"'{name}' takes a variable number of arguments", "wrap it in a function that doesn't"
            )
        self.returned = pointee(header.parameters[0].attributes, "sret") if header.parameters else None

    def error(self, message: str, fix: str) -> NotDifferentiableError:
        return NotDifferentiableError(message, self.site.location, fix)

    def _without_options(self, passed: list[Passed]) -> list[Passed]:
        rest, remaining, referred = [], iter(passed), 0
        for argument in remaining:
            marker = markers.marker(argument.constant)
            if marker is not None and marker not in self.MARKERS:
                raise self.error(
                    f"enzyme_{marker} is not supported in __enzyme_{self.site.mode}",
                    "see the manual's table of Enzyme's features",
                )
            if marker in markers.SETTINGS:
                self.options[marker] = next(remaining, None)
            elif marker in markers.OPTIONS:
                self.options[marker] = None
            elif marker == "byref":
                size = next((x.constant for x in remaining), None)
                if not isinstance(size, int) or not 0 < size < 1 << 20:
                    raise self.error("enzyme_byref needs a constant size", "write the value's size after it")
                referred = size
            else:
                if marker is None:
                    argument.referred, referred = referred, 0
                rest.append(argument)
        return rest

    def parameters(self, start: int = 0) -> Iterator[tuple[list[Parameter], str]]:
        """Those of each argument in the source, with words for it."""
        # Clang passes a small struct `s` as the parameters `s.coerce0` and `s.coerce1`.
        listed = enumerate(self.header.parameters[start:])
        groups = groupby(listed, lambda pair: pair[1].name.partition(".coerce")[0] or pair[0])
        for number, (_, group) in enumerate(groups, 1):
            parameters = [parameter for _, parameter in group]
            name = source_name(parameters[0])
            named = "" if name.isdigit() or not name else f" ('{name}')"
            if "sret" in parameters[0].attributes:
                yield parameters, f"the struct that '{self.name}' returns"
            else:
                yield parameters, f"argument {number}{named} of '{self.name}'"

    def marker(self) -> str | None:
        return markers.marker(self.rest[0].constant) if self.rest else None

    def take(self, leaves: Sequence[Type], what: str, split: bool = False) -> list[Value]:
        """The next arguments, as these scalars. With `split`, they are the parts of one struct."""
        values: list[Value] = []
        while len(values) < len(leaves):
            if not self.rest or self.marker():
                raise self.error(f"{what} is missing", self.fix)
            passed = self.rest.pop(0)
            if passed.referred and (
                passed.type.leaves != (PTR,) or not 0 <= passed.referred - sum(x.size for x in leaves) < 8
            ):
                raise self.error(
                    f"{what} is not the {passed.referred} bytes at an address that enzyme_byref says",
                    "pass the value itself",
                )
            if passed.referred or (passed.copy is not None and split):
                # Without enzyme_byref, the call had no registers left for this struct.
                starts = [sum(leaf.size for leaf in leaves[:i]) for i in range(len(leaves))]
                starts = [
                    -(-start // leaf.size) * leaf.size for start, leaf in zip(starts, leaves, strict=True)
                ]
                return [
                    load(leaf, moved(passed.values[0], at)) for at, leaf in zip(starts, leaves, strict=True)
                ]
            if isinstance(passed.constant, str) and passed.type.spelling == "ptr":
                passed.values[0].name = passed.constant
            is_null = passed.constant == 0 and leaves[len(values)] == PTR  # C++'s NULL is an integer.
            values += [const(PTR, 0)] if is_null else passed.values
        for value, leaf in zip(values, leaves, strict=False):
            if value.type.kind != leaf.kind or len(values) != len(leaves):
                raise self.error(
                    f"{what} must be {_described(leaf)}, but the call passes {_described(value.type)}",
                    f"pass the type that '{self.name}' takes; {self.fix}",
                )
        return [_converted(value, leaf) for value, leaf in zip(values, leaves, strict=True)]

    def strided(self, first: list[Value], stride: Value, what: str) -> list[list[Value]]:
        if [x.type for x in first] != [PTR]:
            raise self.error(f"{what} is not a pointer, so it takes no stride", "pass each one in turn")
        return [[offset(first[0], stride * lane)] for lane in range(self.width)]

    def places(self, type: LlvmType, count: int) -> list[Value]:
        """For structs that the call returns. One that holds pointers may not survive being moved."""
        if self.memory is not None and PTR in type.leaves and self.declared.leaves == type.leaves * count:
            return [offset(self.memory, i * type.size) for i in range(count)]
        return [scratch(type) for _ in range(count)]

    def deliver(self, results: list[Value]) -> list[Value]:
        """Return results as the call declares them."""
        declared, leaves = self.declared, self.declared.leaves
        if not leaves or not results:
            results = [const(leaf, 0) for leaf in leaves]
        elif (
            declared.kind == "scalar"
            and leaves[0].kind == "int"
            and len(results) == 2
            and leaves[0].bits == sum(x.type.bits for x in results)
        ):
            results = bitcast(results, leaves)
        elif declared.kind == "scalar" and len(results) > 1:
            results = results[:1]  # As in Enzyme.
        if [x.type.kind for x in results] != [leaf.kind for leaf in leaves]:
            count, pointers = count_floats([x.type for x in results]), sum(x.type == PTR for x in results)
            more = f" and {pointers} pointer{'s' * (pointers != 1)}" if pointers else ""
            raise self.error(
                f"this call gives {count} floating-point number{'s' * (count != 1)}{more}, "
                f"which its declared result, {declared.spelling}, does not match",
                "declare it to return that, or a struct of just those",
            )
        results = [_converted(value, leaf) for value, leaf in zip(results, leaves, strict=True)]
        if self.memory is None:
            return results
        for (at, _), value in zip(declared.placed, results, strict=True):
            store(moved(self.memory, at), value)
        return []


def call(function: Function, arguments: Sequence[Value]) -> list[Value]:
    types = [value.type for value in function.body.yields]
    return append(Op("call", [Symbol(function.name), *arguments], types)).results


def source_name(parameter: Parameter) -> str:
    return parameter.name.strip('%"').partition(".")[0]


def scratch(type: LlvmType) -> Value:
    return allocate(type.size, "stack", type.align, layout=type.layout)


def contents(type: LlvmType, places: Sequence[Value]) -> list[Value]:
    return [load(leaf, moved(pointer, at)) for pointer in places for at, leaf in type.placed]


def _converted(value: Value, type: Type) -> Value:
    """Variadic calls widen floats and small integers, and literals are often narrower than parameters."""
    if type.is_float:
        return cast("fpext" if type.bits > value.type.bits else "fptrunc", value, type)
    return value if value.type == type else resize(value, type, signed=value.type.bits > 1)
