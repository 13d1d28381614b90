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
from libdescriptor.compiler.ir.build import allocate, apply, cast, effect, emit, into, load, offset, store
from libdescriptor.compiler.ir.copies import spell_out
from libdescriptor.compiler.ir.nodes import (
    F32,
    F64,
    PTR,
    Block,
    Const,
    Function,
    Module,
    Op,
    Type,
    Value,
    append,
    is_undef,
    number,
    undef,
)
from libdescriptor.compiler.ir.rewrite import expand
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.ir.twins import Twins
from libdescriptor.errors import NotDifferentiableError


def analyse(
    module: Module,
    function: Function,
    inputs: Collection[int],
    rule: str,
    kernel: Kernel | None,
    apart: bool = False,
) -> tuple[Activity, Detour]:
    """The facts about a typed `working_copy`, whose root is `pointers.root`, and what its shortcuts need.

    With `apart`, the caller may put seeds in the memory that the function allocates for it.
    """
    work, root = working_copy(module, function, rule)
    note_libraries(work, root)

    def facts() -> Activity:
        pointers = Pointers(work, root)
        return Activity(pointers, MemoryTypes(pointers), inputs)

    activity = facts()
    if settle_fallbacks(activity):
        activity = facts()
    plans = {f: _Retyping(f, activity) for f in (root, *activity.involved)}
    _settle_untyped(activity, plans.values(), rule == "forward", apart)
    changed = [f for f, plan in plans.items() if plan.run()]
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


def _settle_untyped(activity: Activity, plans: Collection[_Retyping], is_forward: bool, apart: bool) -> None:
    """Bytes that nothing types can't matter here, but may to the caller who gave and gets them."""
    fresh = activity.given if is_forward or apart else ()
    seen = [
        op
        for plan in plans
        for op in plan.untyped
        if any(r.argument in activity.inputs or r in fresh for r in activity.pointers[op.args[0]])
    ]
    if not is_forward and (seen := seen or [op for op in activity.walk() if op.attrs.get("guessed")]):
        raise NotDifferentiableError(
            "cannot tell the type of the active memory that is copied here",
            seen[0].location,
            "copy it through typed pointers, element by element",
        )
    for plan in plans if seen else ():
        plan.guess_floats()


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
        self.untyped: dict[Op, tuple[int, dict[int, Type]]] = {}
        self.is_guessing = False
        for op in list(self.body.walk()):
            if op.name == "bitcast" and op.result.type.is_float and op.args[0] in self.activity.varied:
                self.casts[op] = self.floats.of(op.args[0], op.result.type, 0)
            elif op.name in ops.WRITES and not op.attrs.get("inert"):
                self._plan_write(op)

    def run(self) -> bool:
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
            self._note_gaps(op, [source], period, known)
        elif (
            source.type.size == 1
            and isinstance(source, Const)
            and not types.may_overlap(to, 3, "int", skip=1)
        ):
            return  # A lone byte, as in an empty std::optional, at worst changes the last bits of a float.
        elif source.type.kind == "int" and (activity.pointers[source] or not moves_integers(op)):
            sources = [origin.args[0] for origin in types.loads(source)]
            period, known = types.pattern(op, [to, *sources], source.type.size)
            self._note_gaps(op, sources, period, known)
            self._plan_store(op, period, known)

    def _plan_store(self, op: Op, period: int, known: dict[int, Type]) -> None:
        source = op.args[1]
        found = {at: known[at % period] for at in range(source.type.size) if at % period in known}
        if any(type.kind != "int" for type in found.values()):
            self.stores[op] = [
                (at, (self.floats if type.is_float else self.addresses).of(source, type, at))
                for at, type in found.items()
                if type.kind != "int"
            ]

    def _note_gaps(self, op: Op, sources: list[Value], period: int, known: dict[int, Type]) -> None:
        if not is_complete(period, known) and any(map(self.activity.points_to_varied, sources)):
            self.untyped[op] = period, known

    def guess_floats(self) -> None:
        """Forward mode only copies a tangent's bits, so it needs no true types."""
        self.is_guessing = True
        for op, (period, known) in self.untyped.items():
            type = F32 if period % 8 else F64
            period, words = period if known else max(period, 4), {at // 8 for at in known}
            guessed = known | {
                at: type for at in range(0, period - type.size + 1, type.size) if at // 8 not in words
            }
            if op.name in ops.COPIES:
                self.copies[op] = period, guessed
            elif op.args[1].type.size % 4 == 0:
                self.activity.varied.update(x.result for x in self.activity.types.loads(op.args[1]))
                self._plan_store(op, period, guessed)

    def _spell_guess(self, op: Op, period: int, types: dict[int, Type]) -> list[Value]:
        to, source, size = op.args
        if period == 4:  # The last few bytes are no float.
            op.args[2] = whole = apply("and", size, -4)
            spare = allocate(4, "stack")
            effect("memcpy", [spare, offset(source, whole), size - whole], align=1, inert=True)
        spell_out(op, period, types)
        if period == 4:
            effect("memcpy", [offset(to, whole), spare, size - whole], align=1, inert=True)
        return []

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
        if not self.is_guessing or op not in self.untyped:
            return self._retype(op)
        made = Block()
        with into(made):
            results = self._spell_guess(op, *self.copies[op]) if op in self.copies else self._retype(op)
        for new in made.walk():
            new.attrs |= {"guessed": True} if new.name == "store" else {}
        for new in made.ops:
            append(new)
        return results

    def _retype(self, op: Op) -> list[Value] | None:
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
