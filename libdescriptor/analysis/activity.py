"""Which values and which memory depend on the inputs being differentiated."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection

from libdescriptor.analysis.memory_types import MemoryTypes
from libdescriptor.analysis.pointers import Pointers, Region
from libdescriptor.ir import ops
from libdescriptor.ir.nodes import Op, Symbol, Value, number

# Results that are constant wherever they are differentiable.
_STEPS = ops.ROUNDINGS | {"logb", "fcmp", "icmp", "fptosi", "fptoui", "sitofp", "uitofp", "ptradd"}
# Functions that only report their arguments.
_OUTPUT = re.compile(
    r"_*(v?[fds]?n?printf(_chk)?|f?puts|f?putc|putchar|fwrite|fflush|perror|assert_fail|abort|exit)$"
    r"|_ZN?K?(So|St3__1.*basic_ostream|St.*basic_ostream|St\d+__ostream_insert)"
)


def only_reports(call: Op) -> bool:
    """Whether a call is known to let no derivative through."""
    callee = call.args[0]
    return bool(call.attrs.get("inactive") or (isinstance(callee, Symbol) and _OUTPUT.match(callee.name)))


class Activity:
    """`inputs` are positions of the root's arguments: floats that vary, and pointers with shadows.

    A float is varied if it depends on an input. So is an integer that holds such a float's bits.
    """

    def __init__(self, pointers: Pointers, types: MemoryTypes, inputs: Collection[int]) -> None:
        self.pointers = pointers
        self.types = types
        self.inputs = inputs
        params = pointers.root.body.params
        self.varied: set[Value] = {params[i] for i in inputs if params[i].type.is_float}
        self._varied_regions: set[Region] = set()
        # Integers that come from varied memory and are harmless until they are taken for floats.
        self._suspects: set[Value | Region] = set()
        count = -1
        while count != (count := len(self.varied) + len(self._varied_regions) + len(self._suspects)):
            for op in pointers.walk():
                self._visit(op)
                self._follow_suspects(op)
        self._shadowed = self._find_shadowed()
        self.active = self.varied & self._find_useful()

    def region_varies(self, region: Region) -> bool:
        return region in self._varied_regions or region.argument in self.inputs or region.kind == "forged"

    def has_shadow(self, region: Region) -> bool:
        return region in self._shadowed or region.argument in self.inputs

    def points_to_varied(self, pointer: Value) -> bool:
        return any(map(self.region_varies, self.pointers[pointer]))

    def is_shadowed(self, value: Value) -> bool:
        return any(map(self.has_shadow, self.pointers[value]))

    def is_mixed(self, value: Value) -> bool:
        """Whether a shadowed pointer may also address memory that has no shadow."""
        return not all(self.has_shadow(r) or r.kind == "function" for r in self.pointers[value])

    def unshadowed(self, pointer: Value) -> Region | None:
        """A region that holds varied data, but has nowhere to keep its derivative."""
        lacking = (r for r in self.pointers[pointer] if self.region_varies(r) and not self.has_shadow(r))
        return next(lacking, None)

    def reaches_varied(self, values: list[Value]) -> bool:
        return any(map(self.region_varies, self.pointers.reachable(values)))

    def _taint(self, pointer: Value) -> None:
        self._varied_regions.update(r for r in self.pointers[pointer] if not r.constant)

    def _visit(self, op: Op) -> None:
        name, args, varied = op.name, op.args, self.varied
        if name in ops.CONTROL:
            varied.update(value for value, sources in ops.merges(op) if not varied.isdisjoint(sources))
        elif name == "load":
            if op.result not in varied and self.points_to_varied(args[0]) and self._loads_float(op):
                varied.add(op.result)
        elif name in ("store", "accumulate"):
            if args[1] in varied:
                self._taint(args[0])
        elif name in ops.COPIES:
            if self.points_to_varied(args[1]) and not self._copies_no_floats(op):
                self._taint(args[0])
        elif name in ("call", "opaque"):
            self._call(op)
        elif name in ops.PURE and name not in _STEPS and not varied.isdisjoint(args[name == "select" :]):
            varied.update(op.results)

    def _follow_suspects(self, op: Op) -> None:
        name, args, suspects = op.name, op.args, self._suspects
        if name in ops.CONTROL:
            suspects.update(value for value, sources in ops.merges(op) if not suspects.isdisjoint(sources))
        elif name == "load":
            passed_on = not suspects.isdisjoint(self.pointers[args[0]])
            if op.result.type.kind == "int" and not op.attrs.get("inert"):
                suspects.update(op.results if passed_on or self.points_to_varied(args[0]) else ())
        elif suspects.isdisjoint(args[name == "select" :]) or name in _STEPS:
            return
        elif name == "store" and args[1] in suspects:
            suspects.update(self.pointers[args[0]])
            if self.types.may_hold(args[0], args[1].type.size, "float"):
                self.varied.add(args[1])
        elif name == "bitcast" and op.result.type.is_float:
            self.varied.add(op.result)
        elif name in ops.PURE and op.result.type.kind == "int":
            suspects.add(op.result)

    def _loads_float(self, op: Op) -> bool:
        type = op.result.type
        if type.kind != "int" or op.attrs.get("inert"):
            return type.is_float
        return self.types.may_hold(op.args[0], type.size, "float")

    def _copies_no_floats(self, op: Op) -> bool:
        source, size = op.args[1], number(op.args[2])
        is_local = all(region.kind == "alloc" for region in self.pointers[op.args[0]])
        return is_local and not any(self.types.may_hold(p, size, "float") for p in (source, op.args[0]))

    def _call(self, op: Op) -> None:
        if op.name == "call" and only_reports(op):
            return
        functions, foreign = self.pointers.callees(op) if op.name == "call" else ([], True)
        for function in functions:
            pairs = [
                *zip(function.body.params, op.args[1:], strict=True),
                *zip(op.results, function.body.yields, strict=True),
            ]
            self.varied.update(value for value, source in pairs if source in self.varied)
        if foreign and (not self.varied.isdisjoint(op.args) or self.reaches_varied(op.args)):
            self.varied.update(result for result in op.results if result.type.is_float)

    def _find_shadowed(self) -> set[Region]:
        """Local memory needs a shadow if it varies, or if it holds a pointer that has one."""
        self._shadowed = {region for region in self._varied_regions if region.kind == "alloc"}
        count = -1
        while count != (count := len(self._shadowed)):
            for region, slots in self.pointers.contents.items():
                if region.kind == "alloc" and any(self.has_shadow(r) for t in slots.values() for r in t):
                    self._shadowed.add(region)
        return self._shadowed

    def _find_useful(self) -> set[Value]:
        """The values that may reach a result or memory through differentiable steps."""
        sources: defaultdict[Value, list[Value]] = defaultdict(list)
        pending = [y for function in self.pointers.functions for y in function.body.yields]
        for op in self.pointers.walk():
            if op.name in ops.CONTROL:
                sources.update(ops.merges(op))
            elif op.name in ops.PURE:
                sources[op.result] = [] if op.name in _STEPS else op.args
            elif op.name != "call" or not only_reports(op):
                pending += op.args
        useful = set()
        while pending:
            value = pending.pop()
            if value not in useful:
                useful.add(value)
                pending += sources.get(value, ())
        return useful
