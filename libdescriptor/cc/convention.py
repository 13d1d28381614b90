"""Enzyme's convention for derivatives: what a call asks for, and which results it gets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from libdescriptor.cc import markers
from libdescriptor.cc.gather import Sources
from libdescriptor.cc.passing import Call, Passed, contents, count_floats, pointee, scratch, source_name
from libdescriptor.cc.sites import Site
from libdescriptor.compiler.frontend.llvm_types import LlvmType
from libdescriptor.compiler.frontend.reader import Parameter
from libdescriptor.compiler.ir.build import (
    allocate,
    apply,
    clear,
    compare,
    load,
    offset,
    stop_if,
)
from libdescriptor.compiler.ir.nodes import I64, PTR, Symbol, Value, const

_NO_SHADOW = "returns a pointer to memory that has no shadow: return one into an enzyme_dup argument"


@dataclass(frozen=True)
class Request:
    """A derivative of `target` in `width` directions. Positions count its arguments' scalars.

    `bound` pairs a position with the function that is always passed there. With `pointers`, the function
    has one more argument, where it leaves the pointers that it returns. With `shares`, an argument that is
    its own shadow is a constant.
    """

    target: str
    forward: bool
    inputs: tuple[int, ...]
    unwanted: tuple[int, ...] = ()
    bound: tuple[tuple[int, str], ...] = ()
    results: bool = True  # Whether the caller uses what the function itself returns.
    width: int = 1
    pointers: bool = False
    shares: bool = False


# Calls a derivative. Each dual, and each derivative that it returns, comes once for every direction.
Run = Callable[[Request, list[Value]], list[Value]]


@dataclass
class Argument:
    """One argument of the function: its scalars, and its shadow in each direction."""

    activity: str
    values: list[Value]
    shadows: list[list[Value]] = field(default_factory=list)
    copy: LlvmType | None = None


class Derivative(Call):
    """A call of `__enzyme_autodiff` or `__enzyme_fwddiff`."""

    MARKERS = frozenset([*markers.ACTIVITIES, *markers.OPTIONS, "width", "interleave", "byref"]) - {"nofree"}
    gives_gradients = True

    def __init__(self, site: Site, sources: Sources, passed: list[Passed]) -> None:
        super().__init__(site, sources, passed)
        self.forward = site.mode in ("fwddiff", "fwdsplit")
        self.fix = (
            f"give each pointer {'and floating-point value ' * self.forward}a shadow after it, "
            "or put enzyme_const before it"
        )
        self.later: list[Passed] | None = None  # The shadows, where they follow all the values.
        for position, argument in enumerate(self.rest):
            if markers.marker(argument.constant) == "interleave":
                self.rest, self.later = self.rest[:position], self.rest[position + 1 :]
                break
        self.arguments: list[Argument] = []
        self.returned = self.returned if self.forward else None
        if self.returned is not None:
            hidden = "primal_return" not in self.options
            memory = [scratch(self.returned)] if hidden else []
            memory += self.places(self.returned, self.width + 1 - hidden)
            for pointer in memory:
                clear(pointer, self.returned.size, self.returned.align)
            self.arguments.append(Argument("dup", memory[:1], [[x] for x in memory[1:]]))
        for parameters, what in self.parameters(start=len(self.arguments)):
            self.arguments.append(self.argument(parameters, what))
        self.rest += self.later or []
        self.scalars = self.header.result.leaves
        self.slots: Argument | None = None  # For the pointers that the function returns.

    def finish(self) -> None:
        if self.rest:
            raise self.error(
                f"too many arguments for '{self.name}'",
                "only pointers and enzyme_dup arguments take a shadow, and enzyme_const ones never do",
            )

    def activity(self, parameters: list[Parameter], what: str) -> str:
        leaves = [leaf for parameter in parameters for leaf in parameter.type.leaves]
        copy = pointee(parameters[0].attributes, "byval")
        kinds = {leaf.kind for leaf in (copy.leaves if copy else leaves)}
        activity = self.marker()
        is_constant = activity == "const"
        if activity is not None:
            del self.rest[0]
        elif "ptr" in kinds or copy or ("float" in kinds and self.forward):
            activity = "dup"
        else:
            activity = "out" if "float" in kinds else "const"
        is_split = ".coerce" in parameters[0].name
        packed = self.sources.variable_type(self.name, source_name(parameters[0])) if is_split else None
        if packed and not is_constant and count_floats(packed.leaves) > count_floats(leaves):
            raise self.error(
                f"{what} is a struct whose floats are passed as integers",
                "pass it by address, with a shadow, or mark it enzyme_const",
            )
        if activity == "out" and (self.forward or "ptr" in kinds or "float" not in kinds):
            raise self.error(
                f"{what} cannot be enzyme_out, which is for floating-point values in reverse mode",
                "use enzyme_dup and a shadow, or enzyme_const",
            )
        is_value = "ptr" not in kinds and "float" in kinds and not copy
        if activity.startswith("dup") and self.gives_gradients and not self.forward and is_value:
            raise self.error(
                f"{what} is passed by value, so its gradient cannot come back in a shadow",
                "mark it enzyme_out, with no shadow, and take its gradient from the result",
            )
        return activity

    def argument(self, parameters: list[Parameter], what: str) -> Argument:
        activity, stride = self.activity(parameters, what), None
        leaves = [leaf for parameter in parameters for leaf in parameter.type.leaves]
        copy, split = pointee(parameters[0].attributes, "byval"), ".coerce" in parameters[0].name
        if activity.endswith("v"):
            activity, (stride,) = activity[:-1], self.take([I64], f"the stride of {what}")
        argument = Argument(activity, self.take(leaves, what, split), copy=copy)
        values, self.rest = self.rest, self.rest if self.later is None else self.later
        for _ in range(0 if not activity.startswith("dup") else 1 if stride else self.width):
            if self.rest and self.gives_gradients and not self.forward and not split and self.rest[0].is_lost:
                raise self.error(
                    f"the shadow of {what} is passed by value, so its gradient would go to a copy",
                    "pass the addresses of the argument and its shadow, or declare them as references",
                )
            argument.shadows.append(self.take(leaves, f"the shadow of {what}", split))
        self.rest = values
        if stride is not None and self.width > 1:
            argument.shadows = self.strided(argument.shadows[0], stride, what)
        if copy is not None and activity == "out":
            argument.shadows = [[allocate(copy.size, "stack", copy.align)] for _ in range(self.width)]
            for (shadow,) in argument.shadows:
                clear(shadow, copy.size, copy.align)
        return argument

    def catch_pointers(self) -> None:
        """The shadow of a pointer that is returned comes back through memory."""
        if not self.slots and (size := 8 * self.scalars.count(PTR)):
            own, *shadows = (allocate(size, "stack") for _ in range(self.width + 1))
            self.slots = Argument("dup", [own], [[x] for x in shadows])
            self.arguments.append(self.slots)

    def request(self, binds: bool = True) -> tuple[Request, list[Value], list[Value]]:
        """With the function's arguments, and their duals."""
        values: list[Value] = []
        duals: list[Value] = []
        inputs, unwanted, bound = [], [], []
        for argument in self.arguments:
            for i, value in enumerate(argument.values):
                if binds and value.name and self.sources.names_function(value.name):
                    bound.append((len(values), value.name))
                    value = Symbol(value.name)
                elif argument.activity != "const" and value.type.kind != "int":
                    inputs.append(len(values))
                    unwanted += [len(values)] * (argument.activity == "dupnoneed" and not self.forward)
                    duals += [shadow[i] for shadow in argument.shadows if self.forward or value.type == PTR]
                values.append(value)
        results = self.forward or "primal_return" in self.options
        positions = tuple(inputs), tuple(unwanted), tuple(bound)
        shares = "runtime_activity" in self.options
        return (
            Request(self.name, self.forward, *positions, results, self.width, bool(self.slots), shares),
            values,
            duals,
        )

    def seeds(self) -> list[Value]:
        seed = 0 if "const_return" in self.options else 1
        return [const(type, seed) for type in self.scalars if type.is_float for _ in range(self.width)]

    def results(self, run: Run) -> list[Value]:
        self.finish()
        if self.forward and self.declared.leaves and self.gives_tangents():
            self.catch_pointers()
        request, values, duals = self.request()
        found = run(request, values + duals + ([] if self.forward else self.seeds()))
        primal, derivatives = found[: len(self.scalars)], found[len(self.scalars) :]
        wanted = primal if "primal_return" in self.options else []
        if self.returned is not None:
            result = self.arguments[0]
            places = [
                *(result.values if "primal_return" in self.options else []),
                *(x for (x,) in result.shadows),
            ]
            return contents(self.returned, places)
        if not self.forward:
            return wanted + self.gradients(derivatives)
        return wanted + self.tangents(derivatives) if self.gives_tangents() else wanted

    def gives_tangents(self) -> bool:
        # In forward mode, enzyme_noret with enzyme_dup_return asks for the tangent alone.
        return "const_return" not in self.options and (
            "noret" not in self.options or "dup_return" in self.options
        )

    def _lanes(self, derivatives: list[Value]) -> list[Iterator[Value]]:
        return [iter(derivatives[lane :: self.width]) for lane in range(self.width)]

    def tangents(self, derivatives: list[Value]) -> list[Value]:
        """The function's result in each direction."""
        tangents = []
        for position, lane in enumerate(self._lanes(derivatives)):
            pointers = iter(self.shadow_pointers(position))
            for type in self.scalars:
                found = lane if type.is_float else pointers if type == PTR else iter([])
                tangents.append(next(found, const(type, 0)))
        return tangents

    def shadow_pointers(self, lane: int) -> list[Value]:
        if self.slots is None:
            return []
        count = self.scalars.count(PTR)
        found = [load(PTR, offset(self.slots.shadows[lane][0], 8 * i)) for i in range(count)]
        if self.scalars == (PTR,):  # Among the members of a struct, a constant table may be its own shadow.
            own = load(PTR, self.slots.values[0])
            stop_if(apply("and", compare("eq", found[0], own), compare("ne", own, 0)), _NO_SHADOW)
        return found

    def gradients(self, derivatives: list[Value]) -> list[Value]:
        """Argument by argument, each once for every direction."""
        gradients, lanes = [], self._lanes(derivatives)
        for argument in self.arguments:
            for position, lane in enumerate(lanes):
                found = [
                    next(lane) for x in argument.values if x.type.is_float and argument.activity != "const"
                ]
                if argument.activity == "out" and argument.copy is not None:
                    found = contents(argument.copy, argument.shadows[position])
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
