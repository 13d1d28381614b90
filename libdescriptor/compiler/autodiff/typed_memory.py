"""Making every move of active data typed, so that the modes need rules for loads and stores alone."""

from __future__ import annotations

from collections.abc import Collection, Hashable

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.memory_types import MemoryTypes, is_complete, moves_integers
from libdescriptor.compiler.analysis.origins import Origins
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.autodiff.aliases import guard_aliases
from libdescriptor.compiler.autodiff.guards import Guards
from libdescriptor.compiler.autodiff.libraries.calls import note_libraries
from libdescriptor.compiler.autodiff.orders import count_derivative
from libdescriptor.compiler.autodiff.program import settle_fallbacks, working_copy
from libdescriptor.compiler.autodiff.shortcuts import Detour, Kernel, take_general_paths
from libdescriptor.compiler.autodiff.signs import as_arithmetic
from libdescriptor.compiler.autodiff.streams import guard_streams
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, cast, effect, emit, load, offset, store
from libdescriptor.compiler.ir.copies import spell_out
from libdescriptor.compiler.ir.nodes import (
    PTR,
    Const,
    Function,
    Module,
    Op,
    Type,
    Value,
    is_undef,
    number,
    undef,
)
from libdescriptor.compiler.ir.rewrite import expand
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.ir.twins import Twins
from libdescriptor.errors import NotDifferentiableError


def analyse(
    module: Module, function: Function, inputs: Collection[int], rule: str, kernel: Kernel | None
) -> tuple[Activity, Detour]:
    """The facts about a typed `working_copy`, whose root is `pointers.root`, and what its shortcuts need."""
    work, root = working_copy(module, function, rule)
    note_libraries(work, root)

    def facts() -> Activity:
        pointers = Pointers(work, root)
        return Activity(pointers, MemoryTypes(pointers), inputs)

    activity = facts()
    if settle_fallbacks(activity):
        activity = facts()
    changed = [f for f in (root, *activity.involved) if _Retyping(f, activity).run()]
    for retyped in changed:
        simplify(retyped.body)
    activity = facts() if changed else activity
    count_derivative(activity)
    detour = take_general_paths(module, activity, kernel, rule == "gradient")
    activity, detour = (facts(), detour) if detour else (activity, Detour())
    if kernel is None:
        guards = Guards(module, activity)
        guard_aliases(guards)
        guard_streams(guards)
        detour.is_guarded = guards.commit()
    return facts() if detour.is_guarded else activity, detour


def _bytes_of(value: Value, start: int, size: int) -> Value:
    return cast("trunc", apply("lshr", value, 8 * start), Type("int", 8 * size))


class _Retyping:
    def __init__(self, function: Function, activity: Activity) -> None:
        self.body = function.body
        self.activity = activity
        self.origins = Origins(self.body)
        self.floats = Twins(self.body, self._float_in)
        self.addresses = Twins(self.body, self._pointer_in)
        self.stores: dict[Op, list[tuple[int, Value]]] = {}
        self.casts: dict[Op, Value] = {}
        self.copies: dict[Op, tuple[int, dict[int, Type]]] = {}

    def run(self) -> bool:
        for op in list(self.body.walk()):
            if op.name == "bitcast" and op.result.type.is_float and op.args[0] in self.activity.varied:
                self.casts[op] = self.floats.of(op.args[0], op.result.type, 0)
            elif op.name in ops.WRITES and not op.attrs.get("inert"):
                self._plan_write(op)
        self.floats.commit()
        self.addresses.commit()
        changed = bool(self.stores or self.casts or self.copies)
        if changed:
            expand(self.body, self._rewrite)
        return changed

    def _plan_write(self, op: Op) -> None:
        activity, types = self.activity, self.activity.types
        to, source = op.args[:2]
        if not (activity.is_shadowed(to) or activity.points_to_varied(to)):
            return
        if op.name == "memset":
            if not op.attrs.get("fresh") and types.may_hold(to, number(op.args[2]), "ptr"):
                self.copies[op] = types.pattern(op, [to], op.args[2])
        elif op.name in ops.COPIES:
            period, known = self.copies[op] = types.pattern(op, [to, source], op.args[2])
            self._require_known(op, [source], period, known)
        elif (
            source.type.size == 1
            and isinstance(source, Const)
            and not types.may_overlap(to, 3, "int", skip=1)
        ):
            return  # A lone byte, as in an empty std::optional, at worst changes the last bits of a float.
        elif source.type.kind == "int" and (activity.pointers[source] or not moves_integers(op)):
            sources = [origin.args[0] for origin in types.loads(source)]
            period, known = types.pattern(op, [to, *sources], source.type.size)
            self._require_known(op, sources, period, known)
            found = {at: known[at % period] for at in range(source.type.size) if at % period in known}
            if any(type.kind != "int" for type in found.values()):
                self.stores[op] = [
                    (at, (self.floats if type.is_float else self.addresses).of(source, type, at))
                    for at, type in found.items()
                    if type.kind != "int"
                ]

    def _require_known(self, op: Op, sources: list[Value], period: int, known: dict[int, Type]) -> None:
        """Bytes that nothing types can't matter here, but may to the caller who gave and gets them."""
        if is_complete(period, known) or not any(map(self.activity.points_to_varied, sources)):
            return
        if any(region.argument in self.activity.inputs for region in self.activity.pointers[op.args[0]]):
            raise NotDifferentiableError(
                "cannot tell the type of the active memory that is copied here",
                op.location,
                "copy it through typed pointers, element by element",
            )

    def _pointer_in(self, bits: Value, type: Type, at: Hashable) -> Value:
        assert isinstance(at, int)
        if bits.op is not None and bits.op.name == "load":
            return load(PTR, offset(bits.op.args[0], at), min(bits.op.attrs["align"], 8))
        return emit("inttoptr", [_bytes_of(bits, at, 8)], PTR, inert=True)

    def _float_in(self, bits: Value, type: Type, at: Hashable) -> Value:
        """The float whose bytes lie in an integer, from byte `at` on."""
        assert isinstance(at, int)
        if is_undef(bits):
            return undef(type)
        if bits in self.activity.varied:
            source, start = self.origins.of(bits, at, type.size)
            op = source.op
            if source is not bits:
                return self.floats.of(source, type, start)
            if op is not None and op.name == "load":
                return load(type, offset(op.args[0], at), min(op.attrs["align"], type.size))
            if op is not None and op.name == "bitcast" and op.args[0].type == type:
                return op.args[0]
            if op is not None and (signed := as_arithmetic(op, at, type, self.floats)) is not None:
                return signed
        # If this is varied, differentiation reports it, but only where the derivative is needed.
        return cast("bitcast", _bytes_of(bits, at, type.size), type)

    def _rewrite(self, op: Op) -> list[Value] | None:
        if op in self.casts:
            return [self.casts[op]]
        if op in self.copies:
            spell_out(op, *self.copies[op])
            return []
        if op not in self.stores:
            return None
        to, bits = op.args
        rest = set(range(bits.type.size))
        for at, twin in self.stores[op]:
            rest -= set(range(at, at + twin.type.size))
            store(offset(to, at), twin, min(op.attrs["align"], twin.type.size))
        while rest:
            at = min(rest)
            size = next(s for s in (8, 4, 2, 1) if at % s == 0 and rest.issuperset(range(at, at + s)))
            effect("store", [offset(to, at), _bytes_of(bits, at, size)], align=1, inert=True)
            rest -= set(range(at, at + size))
        return []
