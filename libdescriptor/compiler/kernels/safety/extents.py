"""Following each pointer to the object that it came from, so that an access can be held to that object.

A pointer has twins: its position in the object, the object's size, and the object's ledger. A ledger
has a word for each twin, for each word of an object that holds pointers: the start, the size and the
ledger of what was last stored there. Bits that never were a pointer have the size 0, and so address
nothing. Where an object may be used after its end, a fourth twin leads to a flag that it is alive.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Mapping
from functools import partial

from libdescriptor.compiler.analysis.pointers import Pointers, Region, accesses, may_hold_pointer
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    allocate,
    apply,
    branch,
    cast,
    clear,
    compare,
    effect,
    into,
    load,
    offset,
    store,
)
from libdescriptor.compiler.ir.nodes import (
    I32,
    I64,
    PTR,
    Block,
    Function,
    Global,
    Op,
    Symbol,
    Type,
    Value,
    append,
    const,
)
from libdescriptor.compiler.ir.rewrite import expand
from libdescriptor.compiler.ir.twins import Twins
from libdescriptor.compiler.kernels.safety.bounds import fail_if
from libdescriptor.compiler.kernels.safety.lifetimes import Lifetimes
from libdescriptor.compiler.kernels.safety.sandbox import buffer_length, buffers

_TWINS = {"position": I64, "size": I64, "ledger": PTR}


def mark_accesses(
    pointers: Pointers, sizes: Mapping[Value, Value], names: Mapping[Region, str], only_named: bool = False
) -> None:
    """Put `within(position, length, size)` before each access, or each to the regions that have `names`.

    `sizes` has those of the root's arguments.
    """
    lifetimes = Lifetimes(pointers)
    extents = [_Extents(lifetimes, function, sizes) for function in pointers.functions]
    for each in extents:
        each.mark(names, only_named)
    for each in extents:
        each.commit()


class _Extents:
    def __init__(self, lifetimes: Lifetimes, function: Function, sizes: Mapping[Value, Value]) -> None:
        self.pointers, self.function, self.sizes = lifetimes.pointers, function, sizes
        self.lifetimes = lifetimes
        self.types = _TWINS | ({"life": PTR} if lifetimes.watched else {})
        self.twins = Twins(function.body, self._leaf)
        self.passed: dict[
            tuple[Value, Hashable], Value
        ] = {}  # The twins of parameters and of calls' results.
        self.before: dict[Op, list[Callable[[], object]]] = {}
        self.once = set(_outside_loops(function.body))
        self.params = function.body.params[:]
        self.results = function.body.yields[:]
        self.calls = {op: callee for op in function.body.walk() for callee in _callees(self.pointers, op)}

    def _carries(self, value: Value) -> bool:
        return may_hold_pointer(value) and any(r.kind != "function" for r in self.pointers[value])

    def _of(self, value: Value, key: str) -> Value:
        return self.twins.of(value, self.types[key], key)

    def _all_of(self, value: Value) -> list[Value]:
        return [self._of(value, key) for key in self.types]

    def mark(self, names: Mapping[Region, str], only_named: bool) -> None:
        body = self.function.body
        if self.function is not self.pointers.root:
            for param in filter(may_hold_pointer, self.params):
                self.passed |= {(param, key): Value(type) for key, type in self.types.items()}
                body.params += [self.passed[param, key] for key in self.types]
        for call in self.calls:
            for result in list(filter(may_hold_pointer, call.results)):
                self.passed |= {(result, key): call.add_result(type) for key, type in self.types.items()}
        for op in list(body.walk()):
            if op.name == "sub" and self._in_one_object(*op.args):
                op.args = [self._of(x, "position") for x in op.args]  # So a container's size can be proven.
            elif op in self.calls:
                op.args += [twin for x in op.args[1:] if may_hold_pointer(x) for twin in self._all_of(x)]
            else:
                self._mark(op, names, only_named)
                self._mark_life(op)
        if self.function is not self.pointers.root:
            body.yields += [twin for x in self.results if may_hold_pointer(x) for twin in self._all_of(x)]

    def _is_traced(self, pointer: Value) -> bool:
        """Whether its twins are known, though foreign code and the program's variables keep no ledger."""
        regions = self.pointers[pointer]
        return all(r.kind == "alloc" or (r.kind == "argument" and not r.indirect) for r in regions)

    def _in_one_object(self, end: Value, start: Value) -> bool:
        regions = {*self.pointers[end], *self.pointers[start]}
        is_single = (
            self.function is self.pointers.root and len(regions) == 1 and regions.pop().op in self.once
        )
        return is_single and all(self.pointers[x] and self.pointers.is_address(x) for x in (end, start))

    def _mark(self, op: Op, names: Mapping[Region, str], only_named: bool) -> None:
        steps: list[Callable[[], object]] = []
        for pointer, size, writes in (*accesses(op), *((x, None, False) for x in buffers(op))):
            if only_named and not (
                self._is_traced(pointer)
                and op.name != "call"
                and names.keys() & self.pointers[pointer].keys()
            ):
                continue
            what = " or ".join(sorted({names.get(r) or _describe(r) for r in self.pointers[pointer]}))
            extent = self._of(pointer, "position"), self._of(pointer, "size")
            steps.append(partial(_check, op, size, *extent, "writes" if writes else "reads", what))
        if op.name == "store" and self._carries(op.args[1]):
            steps.append(self._recording(*op.args))
        elif op.name in ops.COPIES and any(map(self._has_ledger, self.pointers[op.args[1]])):
            steps.append(self._copying(*op.args))
        self.before[op] = steps

    def _mark_life(self, op: Op) -> None:
        if op.name == "free" and self.lifetimes.watched & self.pointers[op.args[0]].keys():
            alive = const(I32, op.attrs.get("revives", 0))
            self.before[op].append(partial(_set_life, self._of(op.args[0], "life"), alive))
        for pointer, access in self.lifetimes.tests.get(op, ()):
            what = " or ".join(
                sorted({r.name for r in self.pointers[pointer] if r in self.lifetimes.watched})
            )
            self.before[op].append(partial(_check_life, op, access, self._of(pointer, "life"), what))

    def commit(self) -> None:
        def rule(op: Op) -> list[Value] | None:
            for step in self.before.get(op, ()):
                step()
            return [] if op.name == "free" else None

        self.twins.commit()
        expand(self.function.body, rule)

    # Ledgers

    def _has_ledger(self, region: Region) -> bool:
        if region.kind == "global":
            return bool(self.pointers.module.globals[region.name].pointers)
        return region.kind == "alloc" and any(self.pointers.contents[region].values())

    def _entry(self, pointer: Value) -> Callable[..., list[Value]]:
        """A builder that calls `use(entry)` where the object has a ledger, and else gives `nothing`."""
        having = {self._has_ledger(region) for region in self.pointers[pointer]}
        if True not in having:
            return lambda use, nothing=(): list(nothing)
        ledger, position = self._of(pointer, "ledger"), self._of(pointer, "position")

        def build(use: Callable[[Value], list[Value] | None], nothing: tuple[Value, ...] = ()) -> list[Value]:
            entry = offset(ledger, apply("and", position, -8) * len(self.types))
            if having == {True}:
                return use(entry) or []
            return branch(compare("ne", ledger, 0), lambda: use(entry), lambda: nothing)

        return build

    def _recording(self, pointer: Value, value: Value) -> Callable[[], object]:
        entry, (position, *others) = self._entry(pointer), self._all_of(value)

        def write(at: Value) -> None:
            # The maximum changes no address, but keeps the analyses from following it into the ledger.
            store(at, apply("smax", cast("ptrtoint", value, I64) - position, 0))
            for word, twin in enumerate(others, 1):
                store(offset(at, 8 * word), twin)

        return lambda: entry(write)

    def _copying(self, to: Value, source: Value, length: Value) -> Callable[[], object]:
        there, here = self._entry(to), self._entry(source)

        def copy(a: Value, b: Value) -> None:
            effect("memmove", [a, b, apply("and", length, -8) * len(self.types)], align=8)

        return lambda: there(lambda a: here(lambda b: copy(a, b)))

    def _constant_ledger(self, name: str) -> Value:
        variables = self.pointers.module.globals
        if name not in variables or not variables[name].pointers:
            return const(PTR, 0)
        if name + ".ledger" not in variables:
            words = len(self.types)
            data = bytearray(words * variables[name].size)
            ledger = variables[name + ".ledger"] = Global(name + ".ledger", len(data), None, constant=True)
            for at, (target, _) in variables[name].pointers.items():
                if target in variables and at % 8 == 0:
                    ledger.pointers[words * at] = target, 0
                    struct.pack_into("<q", data, words * at + 8, variables[target].size)
                    if isinstance(inner := self._constant_ledger(target), Symbol):
                        ledger.pointers[words * at + 16] = inner.name, 0
            ledger.data = bytes(data)
        return Symbol(name + ".ledger")

    # Twins

    def _leaf(self, value: Value, type: Type, key: Hashable) -> Value:
        op, nothing = value.op, const(type, 0)
        if (value, key) in self.passed:
            return self.passed[value, key]
        if isinstance(value, Symbol):
            variable = self.pointers.module.globals.get(value.name)
            if key == "ledger":
                return self._constant_ledger(value.name)
            return const(I64, variable.size) if variable and key == "size" else nothing
        if op is None:
            return self.sizes.get(value, nothing) if key == "size" else nothing
        if op.name == "alloc":
            if key == "ledger" and self._has_ledger(self.pointers.allocations[op]):
                ledger = allocate(apply("umin", op.args[0], 1 << 56) * len(self.types), op.attrs["space"])
                clear(ledger, apply("umin", op.args[0], 1 << 56) * len(self.types)).attrs["whole"] = True
                return ledger
            if key == "life" and self.pointers.allocations[op] in self.lifetimes.watched:
                life = allocate(const(I64, 8), op.attrs["space"])
                store(life, const(I32, 1))
                return life
            return op.args[0] if key == "size" else nothing
        if op.name == "ptradd":
            twin = self.twins.of(op.args[0], type, key)
            return twin + op.args[1] if key == "position" else twin
        if op.name == "load" and self._carries(value):
            at = 8 * list(self.types).index(str(key))
            (found,) = self._entry(op.args[0])(lambda entry: [load(type, offset(entry, at))], (nothing,))
            return cast("ptrtoint", value, I64) - found if key == "position" else found
        # Integer arithmetic on an address, or a search in an array, stays in the same object.
        origin = next(filter(self._carries, op.args), None)
        if origin is None or op.name == "load" or not may_hold_pointer(value):
            return nothing
        twin = self.twins.of(origin, type, key)
        if key != "position" or op.name in ops.CASTS:
            return twin
        return twin + (cast("ptrtoint", value, I64) - cast("ptrtoint", origin, I64))


def _check(op: Op, known: int | None, position: Value, size: Value, verb: str, what: str) -> None:
    length = buffer_length(op) if op.name == "call" else op.args[2] if known is None else const(I64, known)
    effect("within", [position, length, size], verb=verb, what=what or "any array")


def _set_life(life: Value, alive: Value) -> None:
    def write() -> None:
        store(life, alive)

    branch(compare("ne", life, 0), write)


def _check_life(place: Op, access: Op, life: Value, what: str) -> None:
    message = f"uses {what} after it was freed, moved or out of scope"
    made: list[Op] = []
    with into(made, access.location):
        matters = compare("ne", life, 0)
        if place.name == "for":
            matters = apply("and", matters, compare("sgt", place.args[0], 0))
        elif place.name in (*ops.COPIES, "memset"):
            matters = apply("and", matters, compare("ne", place.args[2], 0))
        branch(matters, lambda: fail_if(compare("eq", load(I32, life), 0), message, "dangling"))
    for op in made:
        append(op)


def _outside_loops(block: Block) -> list[Op]:
    inner = (x for op in block.ops if op.name == "if" for side in op.blocks for x in _outside_loops(side))
    return [*block.ops, *inner]


def _callees(pointers: Pointers, op: Op) -> list[Function]:
    return pointers.callees(op)[0] if op.name == "call" else []


def _describe(region: Region) -> str:
    if region.op is None:
        return "a constant table"
    return region.name
