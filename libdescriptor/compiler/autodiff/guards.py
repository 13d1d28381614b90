"""Checks that stop a general program where a derivative would go round by a way that has no shadow.

`aliases.py` and `streams.py` place them, and `compiler/programs/guards.c` makes them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.autodiff.program import unused_name
from libdescriptor.compiler.ir.build import allocate, into
from libdescriptor.compiler.ir.nodes import Function, Global, Module, Op, Symbol, Value, append
from libdescriptor.compiler.ir.rewrite import definitions

_STATE_SIZE = 4096  # As in guards.c.


def check(name: str, args: Sequence[Value]) -> Op:
    return append(Op("call", [Symbol("__ld_guard_" + name), *args], attrs={"aside": True, "guard": True}))


class Guards:
    def __init__(self, module: Module, activity: Activity) -> None:
        self.module, self.activity = module, activity
        self._before: defaultdict[Op, list[Op]] = defaultdict(list)
        self._inside: dict[Op, set[Value]] = {}
        self._messages: dict[str, Symbol] = {}

    def defined_in(self, op: Op) -> set[Value]:
        if op not in self._inside:
            self._inside[op] = set(definitions(op.blocks[0]))
        return self._inside[op]

    @contextmanager
    def before(self, op: Op) -> Iterator[None]:
        with into(self._before[op], op.location):
            yield

    def message(self, op: Op, text: str) -> Symbol:
        text = f"libdescriptor: {op.location}: this {text}\n"
        if text not in self._messages:
            name, data = unused_name(self.module, "message"), text.encode(errors="replace") + bytes(1)
            variable = Global(name, len(data), data, constant=True)
            self.module.globals[name] = self.activity.pointers.module.globals[name] = variable
            self._messages[text] = Symbol(name)
        return self._messages[text]

    def commit(self) -> bool:
        """Whether there are any."""
        for function in self.activity.functions if self._before else ():
            for block in list(function.body.blocks()):
                block.ops = [x for op in block.ops for x in (*self._before.get(op, ()), op)]
        return bool(self._before)


def enclose(derivative: Function) -> None:
    start: list[Op] = []
    with into(start, derivative.location):
        check("enter", [state := allocate(_STATE_SIZE, "stack")])
    with into(derivative.body, derivative.location):
        check("leave", [state])
    derivative.body.ops[:0] = start
