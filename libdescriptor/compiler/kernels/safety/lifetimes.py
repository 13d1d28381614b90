"""Finding the accesses that may come after their object was freed, or went out of scope."""

from __future__ import annotations

from collections import defaultdict

from libdescriptor.compiler.analysis.pointers import Pointers, Region, accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import Block, Op, Value, number
from libdescriptor.compiler.kernels.safety.sandbox import buffers


class Lifetimes:
    """`tests` has the pointers to test before an op, each with the access that needs it."""

    def __init__(self, pointers: Pointers) -> None:
        self.pointers = pointers
        self.tests: defaultdict[Op, list[tuple[Value, Op]]] = defaultdict(list)
        self.watched: set[Region] = set()  # What those may find dead.
        self._anywhere = set().union(*(self._freed_in(f.body) for f in pointers.functions))
        for function in pointers.functions if self._anywhere else ():
            self._visit(function.body, set() if function is pointers.root else set(self._anywhere), set())

    def _freed_in(self, block: Block) -> set[Region]:
        return {r for op in block.walk() if op.name == "free" for r in self.pointers[op.args[0]] if r.op}

    def _may_free(self, op: Op) -> bool:
        inside = op.with_inner()
        return any(x.name == "free" or self._is_own_call(x) for x in inside)

    def _is_own_call(self, op: Op) -> bool:
        return op.name == "call" and bool(self.pointers.callees(op)[0])

    def _visit(self, block: Block, dead: set[Region], tested: set[Value]) -> set[Region]:
        """`dead` may have been freed on the way here, and `tested` are known to be alive."""
        for op in block.ops:
            self._test(op, op, dead, tested)
            if op.name == "if":
                dead = set().union(*(self._visit(side, set(dead), set(tested)) for side in op.blocks))
            elif op.name in ops.LOOPS:
                dead = self._loop(op, dead, tested)
            elif op.name == "alloc" or op.attrs.get("revives"):
                # Only in the arena can an older object from the same place still be reached.
                made = self.pointers[op.result if op.name == "alloc" else op.args[0]]
                dead -= {r for r in made if r.op and r.op.attrs["space"] == "stack"}
            elif op.name == "free":
                dead |= {r for r in self.pointers[op.args[0]] if r.op}
            elif self._is_own_call(op):
                dead |= self._anywhere
            if self._may_free(op):
                tested.clear()
        return dead

    def _loop(self, loop: Op, dead: set[Region], tested: set[Value]) -> set[Region]:
        (body,) = loop.blocks
        if self._may_free(loop):
            calls = any(map(self._is_own_call, body.walk()))
            dead = dead | (self._anywhere if calls else self._freed_in(body))
            self._visit(body, set(dead), set())
            return dead
        tested, own = set(tested), {*body.params, *(x for op in body.ops for x in op.results)}
        for op in body.ops if loop.name == "for" else ():
            if op.name in ("load", "store") and base_pointer(op.args[0]) not in own:
                self._test(loop, op, dead, tested)
        self._visit(body, set(dead), tested)
        return dead

    def _test(self, place: Op, access: Op, dead: set[Region], tested: set[Value]) -> None:
        for pointer in (*(x.pointer for x in accesses(access)), *buffers(access)):
            base, doubtful = base_pointer(pointer), dead & self.pointers[pointer].keys()
            if doubtful and base not in tested:
                self.tests[place].append((base, access))
                self.watched |= doubtful
                if place is not access or access.name in ("load", "store") or number(access.args[-1]):
                    tested.add(base)
