"""Which values and which memory depend on the inputs being differentiated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from itertools import chain

from libdescriptor.compiler.analysis.calls import is_harmless
from libdescriptor.compiler.analysis.libraries import communicates, spans
from libdescriptor.compiler.analysis.memory_types import MemoryTypes, moves_integers
from libdescriptor.compiler.analysis.pointers import Pointers, Region
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import Function, Op, Value
from libdescriptor.compiler.ir.rewrite import definitions, operands

# Results that are constant wherever they are differentiable.
_STEPS = ops.ROUNDINGS | {"logb", "fcmp", "icmp", "fptosi", "fptoui", "sitofp", "uitofp", "ptradd", "detach"}


def is_inactive(op: Op) -> bool:
    """Whether a call or an opaque instruction is known to let no derivative through."""
    return bool(op.attrs.get("inactive")) or is_harmless(op)


class Activity:
    """`inputs` are positions of the root's arguments: floats that vary, and pointers with shadows.

    A float is varied if it depends on an input. So is an integer that holds such a float's bits.
    `involved` lists the callees that need derivatives of their own.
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
        self.functions = [pointers.root]
        self._callees: dict[Op, list[Function]] = {}
        for function in self.functions:
            for op in function.body.walk():
                if op.name == "call" and not is_inactive(op):
                    self._callees[op] = pointers.callees(op)[0]
                    self.functions += [f for f in self._callees[op] if f not in self.functions]
        self._moves_floats = cache(self._may_move_floats)
        count, program = -1, list(self.walk())
        self._merges = {op: ops.merges(op) for op in program if op.name in ops.CONTROL}
        while count != (count := len(self.varied) + len(self._varied_regions) + len(self._suspects)):
            for op in program:
                self._visit(op)
                self._follow_suspects(op)
            program = [op for op in program if not self._is_settled(op)]
        self.given = pointers.reachable(params[i] for i in inputs)
        self._shadowed = self._find_shadowed()
        self.active = self.varied & self._find_useful()
        self.involved = self._find_involved()

    def walk(self) -> Iterator[Op]:
        for function in self.functions:
            yield from function.body.walk()

    def callees(self, op: Op) -> list[Function]:
        """Those that a derivative may enter."""
        return self._callees.get(op, [])

    def shadowed_globals(self) -> list[Region]:
        return sorted((r for r in self._shadowed if r.kind == "global"), key=lambda region: region.name)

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

    def may_be_shared(self, value: Value) -> bool:
        """Whether the caller may have put one pointer in both an argument and its shadow, as for a table."""
        is_any = self.pointers.module.own_shadows == "constant"
        return any(r.argument in self.inputs and (is_any or r.indirect) for r in self.pointers[value])

    def unshadowed(self, pointer: Value) -> Region | None:
        """A region that holds varied data, but has nowhere to keep its derivative."""
        lacking = (r for r in self.pointers[pointer] if self.region_varies(r) and not self.has_shadow(r))
        return next(lacking, None)

    def hides_shadow(self, load: Op) -> Region | None:
        """A region without a shadow from which a load may take a pointer that has one."""
        for region, place in self.pointers[load.args[0]].items():
            held = (t for slot, t in self.pointers.contents[region].items() if slot.overlaps(1, place, 1))
            if not self.has_shadow(region) and any(map(self.has_shadow, chain(*held))):
                return region
        return None

    def reuses(self, store: Op) -> bool:
        """Whether a store puts a float where our own memory at times holds a pointer, or the reverse."""
        pointer, type = store.args[0], store.args[1].type
        is_ours = all(r.kind == "alloc" and r not in self.given for r in self.pointers[pointer])
        return is_ours and self.types.may_overlap(pointer, type.size, "ptr" if type.is_float else "float")

    def touches(self, op: Op) -> bool:
        """Whether code that we can't see into may meet varied data, in its arguments or in a global."""
        if not self.varied.isdisjoint(op.args) or any(
            map(self.region_varies, self.pointers.reachable(op.args))
        ):
            return True
        sees_globals = op.name == "call" and op.attrs.get("effects") != "none" and "custom" not in op.attrs
        return sees_globals and any(region.kind in ("global", "unknown") for region in self._varied_regions)

    def reads_varied(self, call: Op) -> bool:
        """Like `touches`, for a library call whose effects are known."""
        read = (pointer for pointer, span in spans(call) if span.floats and span.reads)
        return not self.varied.isdisjoint(call.args) or any(map(self.points_to_varied, read))

    def _may_vary(self, region: Region) -> bool:
        is_exempt = region.kind == "global" and region.name in self.pointers.module.inactive
        return not region.constant and not is_exempt

    def _taint(self, pointer: Value) -> None:
        self._varied_regions.update(filter(self._may_vary, self.pointers[pointer]))

    def _is_settled(self, op: Op) -> bool:
        """Whether another visit can't tell us more."""
        if op.name not in ops.PURE and op.name != "load":
            return False
        return op.name in _STEPS or (op.result.type.is_float and op.result in self.varied)

    def _visit(self, op: Op) -> None:
        name, args, varied = op.name, op.args, self.varied
        if name in ops.CONTROL:
            varied.update(value for value, sources in self._merges[op] if not varied.isdisjoint(sources))
        elif name == "load":
            if op.result not in varied and self.points_to_varied(args[0]) and self._loads_float(op):
                varied.add(op.result)
        elif name in ("store", "accumulate"):
            if args[1] in varied or (args[1].type.kind == "int" and self._copies_varied_bytes(op)):
                self._taint(args[0])
        elif name in ops.COPIES:
            if self.points_to_varied(args[1]) and self._moves_floats(op):
                self._taint(args[0])
        elif "library" in op.attrs:
            self._library(op)
        elif name in ("call", "opaque"):
            self._call(op)
        elif name in ops.PURE and name not in _STEPS and not varied.isdisjoint(args[name == "select" :]):
            varied.update(op.results)

    def _follow_suspects(self, op: Op) -> None:
        name, args, suspects = op.name, op.args, self._suspects
        if name in ops.CONTROL:
            suspects.update(value for value, sources in self._merges[op] if not suspects.isdisjoint(sources))
        elif name == "load":
            passed_on = not suspects.isdisjoint(self.pointers[args[0]])
            if op.result.type.kind == "int" and not op.attrs.get("inert"):
                suspects.update(op.results if passed_on or self.points_to_varied(args[0]) else ())
        elif suspects.isdisjoint(args[name == "select" :]) or name in _STEPS:
            return
        elif name == "store" and args[1] in suspects:
            suspects.update(self.pointers[args[0]])
            if not moves_integers(op) and self.types.may_hold(args[0], args[1].type.size, "float"):
                self.varied.add(args[1])
        elif name == "bitcast" and op.result.type.is_float:
            self.varied.add(op.result)
        elif name in ops.PURE and op.result.type.kind == "int":
            suspects.add(op.result)

    def _loads_float(self, op: Op) -> bool:
        type = op.result.type
        if type.kind != "int" or moves_integers(op):
            return type.is_float
        return self.types.may_hold(op.args[0], type.size, "float")

    def _copies_varied_bytes(self, store: Op) -> bool:
        loads = [] if moves_integers(store) else self.types.loads(store.args[1])
        return any(self.points_to_varied(load.args[0]) for load in loads) and self._moves_floats(store)

    def _may_move_floats(self, op: Op) -> bool:
        if op.name == "store":
            return self.types.may_move_floats(op, op.args[:1], op.args[1].type.size)
        return self.types.may_move_floats(op, op.args[:2], op.args[2])

    def _call(self, op: Op) -> None:
        if op.attrs.get("inactive") or op.attrs.get("fallback"):
            return
        for function in self.callees(op):
            values, sources = function.body.params + op.results, op.args[1:] + function.body.yields
            for marked in (self.varied, self._suspects):
                marked.update(x for x, source in zip(values, sources, strict=True) if source in marked)
        if op.name == "call" and (is_harmless(op) or not self.pointers.callees(op)[1]):
            return
        if self.touches(op):
            self.varied.update(x for x in op.results if x.type.is_float)
            self._suspects.update(x for x in op.results if x.type.kind == "int")
            if "custom" in op.attrs:
                self._varied_regions.update(r for r in self.pointers.reachable(op.args) if r.kind == "alloc")

    def _library(self, op: Op) -> None:
        """What other ranks send to memory that can have no shadow is checked at run time to be constant."""
        is_varied = self.reads_varied(op)
        self.varied.update(x for x in op.results if is_varied and x.type.is_float)
        for pointer, span in spans(op):
            if span.source == "always" or (
                is_varied and span.floats and span.writes and span.source != "itself"
            ):
                self._taint(pointer)
            elif span.source == "ranks":
                self._varied_regions.update(
                    filter(self._may_vary, filter(self._is_ours, self.pointers[pointer]))
                )

    def _is_ours(self, region: Region) -> bool:
        """Whether we know how large it is, and so can make it a shadow."""
        is_sized = region.kind == "global" and self.pointers.module.globals[region.name].size > 0
        return is_sized or region.kind == "alloc"

    def _find_shadowed(self) -> set[Region]:
        """Our own memory needs a shadow if it varies, or if it holds a pointer that has one.

        So does what is left in an argument with a shadow, as its owner will free both.
        """
        pointers = self.pointers
        self._shadowed = set(filter(self._is_ours, self._varied_regions))
        allocated = set(self.walk())
        self._shadowed.update(
            r for r in self.given if r.op in allocated and r.op and r.op.attrs["space"] == "heap"
        )
        count = -1
        while count != (count := len(self._shadowed)):
            for region, slots in pointers.contents.items():
                if self._is_ours(region) and any(map(self.has_shadow, chain(*slots.values()))):
                    self._shadowed.add(region)
        return self._shadowed

    def _find_involved(self) -> list[Function]:
        def is_involved(function: Function) -> bool:
            values = chain(definitions(function.body), operands(function.body))
            is_guarded = any(
                op.attrs.keys() & {"guard", "threads"} or communicates(op) for op in function.body.walk()
            )
            return is_guarded or any(x in self.varied or self.is_shadowed(x) for x in values)

        callees = self.functions[1:]
        found = set(filter(is_involved, callees))
        calls = {f: {g for op in f.body.walk() for g in self.callees(op)} for f in callees}
        while more := [f for f in callees if f not in found and not found.isdisjoint(calls[f])]:
            found.update(more)
        return [f for f in callees if f in found]

    def _find_useful(self) -> set[Value]:
        """The values that may reach a result or memory through differentiable steps."""
        sources: defaultdict[Value, list[Value]] = defaultdict(list)
        pending = [y for function in self.functions for y in function.body.yields]
        for op in self.walk():
            if op.name in ops.CONTROL:
                sources.update(ops.merges(op))
            elif op.name in ops.PURE:
                sources[op.result] = [] if op.name in _STEPS else op.args
            elif op.name != "call" or not is_inactive(op):
                pending += op.args
        useful = set()
        while pending:
            value = pending.pop()
            if value not in useful:
                useful.add(value)
                pending += sources.get(value, ())
        return useful
