"""Enzyme's calling convention: the body of the function that stands for one of its calls."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from libdescriptor.cc import markers
from libdescriptor.cc.gather import Sources
from libdescriptor.cc.sites import COPY, Site
from libdescriptor.compiler.frontend.llvm_types import LlvmType, Types
from libdescriptor.compiler.frontend.operands import bitcast, moved, resize
from libdescriptor.compiler.frontend.reader import Parameter
from libdescriptor.compiler.frontend.syntax import Tokens
from libdescriptor.compiler.ir.build import allocate, cast, clear, into, load, offset, store
from libdescriptor.compiler.ir.nodes import I64, PTR, Block, Function, Symbol, Type, Value, const
from libdescriptor.errors import NotDifferentiableError


@dataclass(frozen=True)
class Request:
    """A derivative of `target`. Positions count its arguments' scalars.

    `bound` pairs a position with the function that is always passed there.
    """

    target: str
    forward: bool
    inputs: tuple[int, ...]
    unwanted: tuple[int, ...] = ()
    bound: tuple[tuple[int, str], ...] = ()
    results: bool = True  # Whether the caller uses what the function itself returns.


# Runs a derivative on the arguments, once for each list of duals, and returns each run's results.
Run = Callable[[Request, list[Value], list[list[Value]]], list[list[Value]]]


@dataclass
class _Passed:
    """One argument of the call."""

    type: LlvmType
    values: list[Value]
    constant: int | str | None
    copy: LlvmType | None  # The struct that it is the address of a copy of.

    @property
    def is_lost(self) -> bool:
        """Whether the caller never sees what is written to it."""
        return self.constant == COPY or (self.copy is not None and PTR not in self.copy.leaves)


@dataclass
class _Argument:
    """One argument of the function: its scalars, and its shadow in each direction."""

    activity: str
    values: list[Value]
    shadows: list[list[Value]] = field(default_factory=list)
    copy: LlvmType | None = None


def _type(spelling: str) -> LlvmType:
    return Types({}).read(Tokens(spelling))


def _pointee(attributes: str, kind: str) -> LlvmType | None:
    found = re.search(rf"{kind}\((.*)\)", attributes)
    return _type(found[1]) if found else None


def _floats(leaves: Sequence[Type]) -> int:
    return sum(leaf.is_float for leaf in leaves)


def _described(type: Type) -> str:
    return {"ptr": "a pointer", "int": "an integer", "float": "a floating-point number"}[type.kind]


def site_function(site: Site, sources: Sources, run: Run) -> Function:
    body, passed = Block(), []
    for (spelling, attributes), constant in zip(site.abi.parameters, site.constants, strict=True):
        values = [Value(leaf) for leaf in _type(spelling).leaves]
        body.params += values
        passed.append(_Passed(_type(spelling), values, constant, _pointee(attributes, "byval")))
    with into(body, site.location):
        call = _Call(site, sources, passed[site.start + 1 :])
        body.yields = call.deliver(call.results(run), passed[0].values[0])
    return Function(site.symbol, body, site.abi, site.location)


class _Call:
    def __init__(self, site: Site, sources: Sources, passed: list[_Passed]) -> None:
        name, header = site.target, sources.header(site.target)
        assert header is not None
        self.site, self.sources, self.header, self.name = site, sources, header, name
        self.options: set[str] = set()
        self.width = 1
        self.rest = self._without_options(passed)
        self.arguments: list[_Argument] = []
        if header.variadic:
            raise self.error(
                f"'{name}' takes a variable number of arguments", "wrap it in a function that doesn't"
            )
        parameters = header.parameters
        self.returned = _pointee(parameters[0].attributes, "sret") if parameters and site.forward else None
        if self.returned is not None:
            if PTR in self.returned.leaves:
                raise self._returns_pointer()
            memory = [
                allocate(self.returned.size, "stack", self.returned.align, layout=self.returned.layout)
                for _ in range(self.width + 1)
            ]
            for pointer in memory:
                clear(pointer, self.returned.size, self.returned.align)
            self.arguments.append(_Argument("dup", memory[:1], [[x] for x in memory[1:]]))
            parameters = parameters[1:]
        # Clang passes a small struct `s` as the parameters `s.coerce0` and `s.coerce1`.
        groups = groupby(enumerate(parameters), lambda pair: pair[1].name.partition(".coerce")[0] or pair[0])
        for number, (_, group) in enumerate(groups, 1):
            self.arguments.append(self._argument([parameter for _, parameter in group], number))
        if self.rest:
            raise self.error(
                f"too many arguments for '{name}'",
                "only pointers and enzyme_dup arguments take a shadow, and enzyme_const ones never do",
            )

    def error(self, message: str, fix: str) -> NotDifferentiableError:
        return NotDifferentiableError(message, self.site.location, fix)

    def _returns_pointer(self) -> NotDifferentiableError:
        return self.error(
            f"'{self.name}' returns a pointer, whose shadow cannot be returned",
            "write the result through a pointer argument",
        )

    def _without_options(self, passed: list[_Passed]) -> list[_Passed]:
        rest, remaining = [], iter(passed)
        for argument in remaining:
            marker = markers.marker(argument.constant)
            if marker in markers.UNSUPPORTED:
                raise self.error(
                    f"enzyme_{marker} is not supported", "see the manual's table of Enzyme's features"
                )
            if marker == "width":
                width = next((x.constant for x in remaining), None)
                if not isinstance(width, int) or not 1 <= width <= 1024:
                    raise self.error(
                        "enzyme_width needs a constant from 1 to 1024", "write the number after it"
                    )
                self.width = width
            elif marker in markers.OPTIONS:
                self.options.add(marker)
            else:
                rest.append(argument)
        return rest

    def _marker(self) -> str | None:
        return markers.marker(self.rest[0].constant) if self.rest else None

    def _argument(self, parameters: list[Parameter], number: int) -> _Argument:
        name = parameters[0].name.strip('%"').partition(".")[0]
        what = (
            f"argument {number}"
            + ("" if name.isdigit() or not name else f" ('{name}')")
            + f" of '{self.name}'"
        )
        if "sret" in parameters[0].attributes:
            what = f"the struct that '{self.name}' returns"
        leaves = [leaf for parameter in parameters for leaf in parameter.type.leaves]
        copy = _pointee(parameters[0].attributes, "byval")
        kinds = {leaf.kind for leaf in (copy.leaves if copy else leaves)}
        activity = self._marker()
        is_constant = activity == "const"
        if activity is not None:
            del self.rest[0]
        elif "ptr" in kinds or copy or ("float" in kinds and self.site.forward):
            activity = "dup"
        else:
            activity = "out" if "float" in kinds else "const"
        packed = self.sources.variable_type(self.name, name) if ".coerce" in parameters[0].name else None
        if packed and not is_constant and _floats(packed.leaves) > _floats(leaves):
            raise self.error(
                f"{what} is a struct whose floats are passed as integers",
                "pass it by address, with a shadow, or mark it enzyme_const",
            )
        stride = None
        if activity.endswith("v"):
            activity, (stride,) = activity[:-1], self._take([I64], f"the stride of {what}")
        if activity == "out" and (self.site.forward or "ptr" in kinds or "float" not in kinds):
            raise self.error(
                f"{what} cannot be enzyme_out, which is for floating-point values in reverse mode",
                "use enzyme_dup and a shadow, or enzyme_const",
            )
        duplicated = activity.startswith("dup")
        if duplicated and not self.site.forward and "ptr" not in kinds and "float" in kinds and not copy:
            raise self.error(
                f"{what} is passed by value, so its gradient cannot come back in a shadow",
                "mark it enzyme_out, with no shadow, and take its gradient from the result",
            )
        split = ".coerce" in parameters[0].name
        argument = _Argument(activity, self._take(leaves, what, split), copy=copy)
        for lane in range(self.width if duplicated else 0):
            if stride is not None and lane:
                if leaves != [PTR]:
                    raise self.error(f"{what} is not a pointer, so it takes no stride", "use enzyme_dup")
                argument.shadows.append([offset(argument.shadows[0][0], stride * lane)])
            else:
                if self.rest and not self.site.forward and not split and self.rest[0].is_lost:
                    raise self.error(
                        f"the shadow of {what} is passed by value, so its gradient would go to a copy",
                        "pass the addresses of the argument and its shadow, or declare them as references",
                    )
                argument.shadows.append(self._take(leaves, f"the shadow of {what}", split))
        if copy is not None and activity == "out":
            argument.shadows = [[allocate(copy.size, "stack", copy.align)] for _ in range(self.width)]
            for (shadow,) in argument.shadows:
                clear(shadow, copy.size, copy.align)
        return argument

    def _take(self, leaves: Sequence[Type], what: str, split: bool = False) -> list[Value]:
        """The next arguments, as these scalars. With `split`, they are the parts of one struct."""
        values: list[Value] = []
        fix = "give each pointer a shadow after it, or put enzyme_const before it"
        if self.site.forward:
            fix = (
                "give each pointer and floating-point value a shadow after it, or put enzyme_const before it"
            )
        while len(values) < len(leaves):
            if not self.rest or self._marker():
                raise self.error(f"{what} is missing", fix)
            passed = self.rest.pop(0)
            if passed.copy is not None and split:
                # The call had no registers left for this struct.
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
                    f"pass the type that '{self.name}' takes; {fix}",
                )
        return [_converted(value, leaf) for value, leaf in zip(values, leaves, strict=True)]

    def results(self, run: Run) -> list[Value]:
        forward, scalars = self.site.forward, self.header.result.leaves
        values: list[Value] = []
        inputs, unwanted, bound = [], [], []
        duals: list[list[Value]] = [[] for _ in range(self.width)]
        for argument in self.arguments:
            for i, value in enumerate(argument.values):
                if value.name and self.sources.names_function(value.name):
                    bound.append((len(values), value.name))
                    value = Symbol(value.name)
                elif argument.activity != "const" and value.type.kind != "int":
                    inputs.append(len(values))
                    unwanted += [len(values)] if argument.activity == "dupnoneed" and not forward else []
                    for lane, shadow in zip(
                        duals, argument.shadows if forward or value.type == PTR else (), strict=False
                    ):
                        lane.append(shadow[i])
                values.append(value)
        if not forward:
            seed = 0 if "const_return" in self.options else 1
            duals = [lane + [const(type, seed) for type in scalars if type.is_float] for lane in duals]
        results = forward or "primal_return" in self.options
        request = Request(self.site.target, forward, tuple(inputs), tuple(unwanted), tuple(bound), results)
        runs = run(request, values, duals)
        primal, derivatives = runs[-1][: len(scalars)], [found[len(scalars) :] for found in runs]
        wanted = primal if "primal_return" in self.options else []
        if self.returned is not None:
            result = self.arguments[0]
            memory = [
                *(result.values if "primal_return" in self.options else []),
                *(x for (x,) in result.shadows),
            ]
            return [load(leaf, moved(pointer, at)) for pointer in memory for at, leaf in self.returned.placed]
        if not forward:
            return wanted + self._gradients([iter(lane) for lane in derivatives])
        if PTR in scalars and self.site.abi.result != "void" and "const_return" not in self.options:
            raise self._returns_pointer()
        if {"const_return", "noret"} & self.options:
            return wanted
        lanes = [iter(lane) for lane in derivatives]
        return wanted + [
            next(lane) if type.is_float else const(type, 0) for lane in lanes for type in scalars
        ]

    def _gradients(self, lanes: list) -> list[Value]:
        """Argument by argument, each once for every direction."""
        gradients = []
        for argument in self.arguments:
            for position, lane in enumerate(lanes):
                found = [
                    next(lane) for x in argument.values if x.type.is_float and argument.activity != "const"
                ]
                if argument.activity == "out" and argument.copy is not None:
                    (shadow,) = argument.shadows[position]
                    found = [load(leaf, moved(shadow, at)) for at, leaf in argument.copy.placed]
                elif argument.activity == "out":
                    floats = iter(found)
                    found = [next(floats) if x.type.is_float else const(x.type, 0) for x in argument.values]
                elif found:
                    raise self.error(
                        f"'{self.name}' takes a struct by value, so part of its gradient would be lost",
                        "pass the struct and its shadow by address",
                    )
                gradients += found
        return gradients

    def deliver(self, results: list[Value], memory: Value) -> list[Value]:
        """Return results as the call declares them, through `memory` if it is a large struct."""
        abi = self.site.abi
        in_memory = _pointee(abi.parameters[0][1], "sret")
        declared = in_memory or _type(abi.result)
        leaves = declared.leaves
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
            count = _floats([x.type for x in results])
            raise self.error(
                f"this call gives {count} floating-point number{'s' * (count != 1)}, "
                f"which its declared result, {declared.spelling}, does not match",
                "declare it to return that number, or a struct of just those numbers",
            )
        results = [_converted(value, leaf) for value, leaf in zip(results, leaves, strict=True)]
        if in_memory is None:
            return results
        for (at, _), value in zip(in_memory.placed, results, strict=True):
            store(moved(memory, at), value)
        return []


def _converted(value: Value, type: Type) -> Value:
    """Variadic calls widen floats and small integers, and literals are often narrower than parameters."""
    if type.is_float:
        return cast("fpext" if type.bits > value.type.bits else "fptrunc", value, type)
    return value if value.type == type else resize(value, type, signed=value.type.bits > 1)
