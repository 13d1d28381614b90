"""The copy of a loop that runs its segments, both the first time and in a replay (see `checkpoints.py`).

One piece of machine code serves both, so that they agree in every bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate

from libdescriptor.cc.repeats import Repeats, callee, is_capacity
from libdescriptor.compiler.analysis.pointers import accesses
from libdescriptor.compiler.autodiff.program import unused_name
from libdescriptor.compiler.autodiff.tape import slot_size
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    apply,
    branch,
    cast,
    compare,
    effect,
    into,
    iterate,
    load,
    offset,
    store,
)
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import (
    I1,
    I8,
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
    number,
)
from libdescriptor.compiler.ir.rewrite import clone_block, clone_op, definitions, expand, free_values

# Each thread's running totals, in bytes: of tape, and of the tape that checkpoints have replaced.
TALLY, DROPPED = Symbol("__ld_tape_tally"), Symbol("__ld_tape_dropped")
_BLOCK_OVERHEAD = 48  # What malloc adds to a small block, and a deferred free.
_LARGEST_BUFFER = 1 << 14
_MARKS_BYTES, _KEEPS_ALIGNMENT = 1, 2  # As in checkpoints.c.


def add_to(counter: Symbol, amount: Value) -> None:
    store(counter, load(I64, counter) + amount)


def tally_allocations(block: Block) -> None:
    def rule(op: Op) -> None:
        if op.name == "alloc" and op.attrs["space"] != "stack" and not op.attrs.get("tallied"):
            op.attrs["tallied"] = True
            add_to(TALLY, op.args[0] + _BLOCK_OVERHEAD * (op.attrs["space"] == "heap"))

    expand(block, rule)


def _put(pointer: Value, value: Value) -> None:
    store(pointer, cast("zext", value, I8) if value.type == I1 else value, 1)


def _get(type: Type, pointer: Value) -> Value:
    return cast("trunc", load(I8 if type == I1 else type, pointer, 1), type)


def _runtime(name: str, *args: Value) -> Op:
    return effect("call", [Symbol("__ld_step_" + name), *args])


class Frame:
    """The `struct Frame` of checkpoints.c: a loop's index, what it carries, and what else it uses."""

    def __init__(self, loop: Op, chains: list[int]) -> None:
        self.chains = chains
        whole = Block()
        whole.ops = [Op("for", loop.args[: loop.name == "for"], blocks=loop.blocks)]
        self._carried, self.outside = ops.carried(loop), free_values(whole)
        order = [*chains, *(i for i in range(len(self._carried)) if i not in chains)]
        fields = [*(self._carried[i] for i in order), *self.outside]
        *starts, self.size = accumulate(map(slot_size, fields), initial=32)
        self._at = dict(zip(fields, starts, strict=True))

    def put(
        self,
        memory: Value,
        index: Value,
        more: Value,
        carried: Sequence[Value],
        outside: Sequence[Value] = (),
    ) -> None:
        store(memory, index)
        store(offset(memory, 8), cast("zext", more, I64))
        for field, value in zip([*self._carried, *self.outside], [*carried, *outside], strict=False):
            _put(offset(memory, self._at[field]), value)

    def get(self, memory: Value) -> tuple[Value, list[Value]]:
        return load(I64, memory), [_get(x.type, offset(memory, self._at[x])) for x in self._carried]

    def get_outside(self, memory: Value) -> dict[Value, Value]:
        return {x: _get(x.type, offset(memory, self._at[x])) for x in self.outside}

    def totals(self, memory: Value) -> tuple[Value, Value]:
        return load(I64, offset(memory, 16)), load(I64, offset(memory, 24))


def stepper(loop: Op, chains: list[int], repeats: Repeats) -> tuple[Symbol, Frame]:
    """Add it to the module, with its own copies of the functions that the loop calls."""
    frame, copier = Frame(loop, chains), _Copier(loop, repeats)
    run, memory = Value(PTR), Value(PTR)
    body = Block([run, memory])
    with into(body, loop.location):
        renaming, (start, first), before = frame.get_outside(memory), frame.get(memory), load(I64, TALLY)
        copy = copier.copy(loop.blocks[0], renaming, run)

        def iteration(step: Value, _more: Value, _taken: Value, *carried: Value) -> list[Value]:
            index = start + step
            inner = dict(zip(copy.params, [index, *carried], strict=True))
            for op in copy.ops:
                append(clone_op(op, inner))
            following = [inner.get(x, x) for x in copy.yields]
            count = renaming.get(loop.args[0], loop.args[0]) if loop.name == "for" else None
            more = following.pop(0) if count is None else compare("slt", index + 1, count)
            again = _runtime("end", run, load(I64, TALLY) - before, cast("zext", more, I32)).add_result(I32)
            return [compare("ne", again, 0), more, index + 1, *following]

        more, taken, *last = iterate(iteration, [const(I1, 0), start, *first])
        frame.put(memory, taken, more, last)
    return copier.publish("stepper", body, loop), frame


class _Copier:
    def __init__(self, loop: Op, repeats: Repeats) -> None:
        self.repeats, self.pointers, self.module = repeats, repeats.pointers, repeats.pointers.module
        self.inside = set(repeats.ops)
        self.touched = {r for op in repeats.ops for x in self.touches(op) for r in self.pointers[op.args[x]]}
        # Code may sum an array in another order where it is aligned differently, as Eigen does.
        self.sees_alignment = any(
            op.name in ("and", "urem", "lshr", "trunc") and self.pointers[op.args[0]] for op in repeats.ops
        )
        self.fixed = {
            op
            for op in loop.blocks[0].walk()
            if op.attrs.get("space") == "stack" and 0 < (number(op.args[0]) or 0) <= _LARGEST_BUFFER
        }
        self.copies: dict[Function, Symbol] = {}
        self.frees: dict[object, Symbol] = {}

    def publish(self, stem: str, body: Block, source: Op | Function) -> Symbol:
        name = unused_name(self.module, stem)
        self.module.functions[name] = Function(name, body, location=source.location)
        return Symbol(name)

    def touches(self, op: Op) -> list[int]:
        """The operands that address memory which may be older than the segment."""

        def is_older(pointer: Value) -> bool:
            regions, owner = self.pointers[pointer], base_pointer(pointer).op
            if owner in self.inside and owner is not None and owner.name == "alloc":
                return False
            return not regions or not all(
                r.op in self.inside and r.op and r.op.attrs["space"] != "heap" for r in regions
            )

        repeats = self.repeats
        return [
            position
            for position, (pointer, _, writes) in enumerate(accesses(op))
            if is_older(pointer)
            and not (repeats.is_foreign(pointer) if writes else repeats.is_steady(op) or repeats.is_told(op))
        ]

    def copy(self, block: Block, renaming: dict[Value, Value], run: Value) -> Block:
        copy = clone_block(block, renaming)
        originals = {
            new: old for new, old in zip(copy.walk(), block.walk(), strict=True) if old in self.inside
        }
        _Reporter(self, originals, run).rewrite(copy)
        return copy

    def function(self, function: Function) -> Symbol:
        if function not in self.copies:
            name = self.copies[function] = self.publish(function.name + ".stepped", Block(), function)
            copy, run = self.module.functions[name.name], Value(PTR)
            copy.body = self.copy(function.body, {}, run)
            copy.body.params.append(run)
        return self.copies[function]

    def free(self, op: Op) -> Symbol:
        """A `Free` of checkpoints.c."""
        key = (
            op.attrs.get("via"),
            op.attrs.get("lasting"),
            op.location if op.attrs.get("watched") else None,
            *(x.type for x in op.args),
        )
        if key not in self.frees:
            body = Block([Value(type) for type in (PTR, I64, I64, I32)])
            with into(body, op.location):
                rest = zip(body.params[1:], op.args[1:], strict=False)
                args = [
                    body.params[0],
                    *(cast("inttoptr" if x.type == PTR else "trunc", word, x.type) for word, x in rest),
                ]

                def free(**attrs: bool) -> None:
                    effect("free", args, **op.attrs | attrs)

                branch(
                    compare("ne", body.params[3], 0),
                    lambda: free(deferred=True),
                    lambda: free(deferred="lasting" in op.attrs),
                )
            self.frees[key] = self.publish("free", body, op)
        return self.frees[key]


class _Reporter:
    """Rewrites one copy. `originals` has the ops that the analyses know, for those that need it."""

    def __init__(self, copier: _Copier, originals: dict[Op, Op], run: Value) -> None:
        self.copier, self.repeats, self.originals, self.run = copier, copier.repeats, originals, run
        self.pending = {op: copier.touches(old) for op, old in originals.items()}

    def rewrite(self, block: Block) -> None:
        tally_allocations(block)
        expand(block, self._touch_before_loop)
        expand(block, self._rule)

    def _touch_before_loop(self, loop: Op) -> None:
        """One report serves for evenly spaced addresses, and leaves LLVM a plain loop."""
        loop.attrs.pop("steps", None)
        if loop.name != "for" or any(map(_may_end_program, loop.blocks[0].walk())):
            return
        body = loop.blocks[0]
        inside = set(definitions(body))

        @cache
        def degree(value: Value) -> int:
            op = value.op
            if value not in inside or value is body.params[0]:
                return int(value in inside)
            if op is None or op.name not in ops.words("ptradd add sub mul shl sext zext trunc"):
                return 2
            degrees = list(map(degree, op.args))
            if op.name in ("mul", "shl"):
                return degrees[0] + degrees[1] * (2 if op.name == "shl" else 1)
            return 2 * degrees[0] if op.name in ops.CASTS else max(degrees)

        def at(value: Value, renaming: dict[Value, Value]) -> Value:
            if value in inside and value not in renaming and value.op is not None:
                for operand in value.op.args:
                    at(operand, renaming)
                append(clone_op(value.op, renaming)).attrs.pop("flags", None)
            return renaming.get(value, value)

        ends: list[dict[Value, Value]] = [{body.params[0]: const(I64, i)} for i in (0, 1)]
        for op in body.ops:
            for position in self.pending.get(op, [])[:]:
                pointer, size = op.args[position], _size(op)
                if size not in inside and degree(pointer) <= 1:
                    start, second = (at(pointer, renaming) for renaming in ends)
                    stride = cast("ptrtoint", second, I64) - cast("ptrtoint", start, I64)
                    _runtime("touch_each", self.run, start, size, stride, loop.args[0])
                    self.pending[op].remove(position)

    def _rule(self, op: Op) -> Sequence[Value] | None:
        old, repeats = self.originals.get(op), self.repeats
        if old is None:
            return None
        for position in self.pending[op]:
            _runtime("touch", self.run, op.args[position], _size(op))
        if op.name == "alloc":
            return self._allocate(op, old)
        if op.name == "free":
            words = [cast("ptrtoint" if x.type == PTR else "zext", x, I64) for x in op.args[1:]]
            words += [const(I64, 0)] * (2 - len(words))
            _runtime("free", self.run, self.copier.free(op), op.args[0], *words)
            return []
        if op.name == "call" and (function := callee(old, repeats.pointers)):
            return append(
                Op(
                    "call",
                    [self.copier.function(function), *op.args[1:], self.run],
                    [x.type for x in op.results],
                )
            ).results
        if is_capacity(op):
            return self._told(lambda: [_runtime("capacity", self.run, op.args[1]).add_result(I64)], [I64])
        if (
            old in repeats.once
            or (op.name in ops.WRITES and repeats.is_foreign(old.args[0]))
            or (op.name == "load" and repeats.is_told(old))
        ):
            return self._told(lambda: append(clone_op(op, {})).results, [x.type for x in op.results])
        if op.name in ops.COPIES and repeats.is_told(old):
            note = _runtime("note", self.run, op.args[2]).add_result(PTR)
            branch(self._is_first(), lambda: _copy(note, op.args[1], op.args[2]))
            _copy(op.args[0], note, op.args[2])
            return []
        return None

    def _is_first(self) -> Value:
        return compare("ne", load(I32, self.run), 0)

    def _told(self, act: Callable[[], list[Value]], types: list[Type]) -> list[Value]:
        """Act only the first time, and note the results for the replay."""

        def note(type: Type) -> Value:
            return _runtime("note", self.run, const(I64, type.size)).add_result(PTR)

        def first() -> list[Value]:
            results = act()
            for value in results:
                _put(note(value.type), value)
            return results

        return branch(self._is_first(), first, lambda: [_get(type, note(type)) for type in types])

    def _allocate(self, op: Op, old: Op) -> list[Value]:
        copier, size = self.copier, op.args[0]
        is_touched = not copier.touched.isdisjoint(copier.pointers[old.result])

        def allocate() -> Value:
            return append(clone_op(op, {})).result

        if old in copier.fixed and self.repeats.is_foreign(old.result):
            # With one address for good, there is nothing to tell the replay in each iteration.
            name, align = unused_name(copier.module, "buffer"), max(16, op.attrs["align"])
            copier.module.globals[name] = Global(name, number(size), b"", align=align, thread_local=True)
            return [Symbol(name)]
        if op.attrs["space"] != "heap":
            if copier.sees_alignment and not op.attrs.get("once"):
                op.attrs["align"] = max(64, op.attrs["align"])
            block = allocate()
            if self.repeats.is_foreign(old.result):
                return self._told(lambda: [block], [PTR])
            if is_touched:
                _runtime("own", self.run, block, size)
            return [block]
        if self.repeats.is_foreign(old.result):
            return self._told(lambda: [allocate()], [PTR])
        flags = const(I32, _MARKS_BYTES * is_touched + _KEEPS_ALIGNMENT * copier.sees_alignment)
        align = const(I64, max(16, op.attrs.get("align") or 0))

        def born() -> list[Value]:
            block = allocate()
            _runtime("born", self.run, block, size, flags)
            return [block]

        def reborn() -> list[Value]:
            asked = [apply("umax", x, align) for x in op.args[1:2] if x.type == I64]
            return [_runtime("reborn", self.run, size, *asked or [align], flags).add_result(PTR)]

        return branch(self._is_first(), born, reborn)


def _may_end_program(op: Op) -> bool:
    """Our own checks don't count: the function runs on past them, so its later addresses are valid."""
    return op.name == "call" or (op.name == "fail" and not op.attrs.get("announce"))


def _size(op: Op) -> Value:
    size = accesses(op)[0].size
    return op.args[2] if size is None else const(I64, size)


def _copy(to: Value, source: Value, size: Value) -> None:
    effect("memcpy", [to, source, size], align=1)
