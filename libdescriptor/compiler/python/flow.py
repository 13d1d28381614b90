"""Branches, loops and jumps: where paths meet, the variables that differ between them get slots."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.code import Again, Block, Gone, out, refuse, throw
from libdescriptor.compiler.python.scalars import Scalar
from libdescriptor.compiler.python.slots import Number, Slot, is_kept, is_same, slot_for

Variable = tuple[Any, str]  # A frame, which has a `key` and was `born`, and a name.
NOTHING = object()  # What a function gives if it runs off its end.
_RESULT: Variable = None, "the result"


@dataclass(frozen=True)
class Lost:
    """A variable that was given no slot, in the hope that nothing reads it."""

    fact: Hashable

    def recover(self) -> NoReturn:
        out.learn(self.fact)
        raise Again


def _need(variable: Variable) -> Hashable:
    return "needed", out.site.key, variable[0].key, variable[1]


def _about(name: str) -> Any:
    return out.at(out.site.part(name))


def _found(values: Sequence[Any]) -> Sequence[Any]:
    for value in values:
        if isinstance(value, Lost):
            value.recover()
    return values


def _are_alike(values: Sequence[Any]) -> bool:
    """Whether a slot for them is so cheap that it isn't worth asking if it is needed."""
    return all(isinstance(x, Scalar) for x in values)


class _Exit(NamedTuple):
    gap: Block
    variables: dict[Variable, Any]
    value: Any


def _exit(value: Any) -> _Exit:
    return _Exit(out.attach(out.new_block(is_gap=True)), dict(out.variables), value)


def _merged(exits: Sequence[_Exit]) -> Callable[[], Any]:
    """Declare slots here, and fill them at the exits. The result reads them, where the paths have met."""
    variables: dict[Variable, Any] = {}
    slots: dict[Variable, Slot] = {}
    for variable in dict.fromkeys(key for x in exits for key in x.variables):
        values = [x.variables[variable] for x in exits if variable in x.variables]
        is_everywhere = len(values) == len(exits)
        if is_everywhere and is_kept(values):
            variables[variable] = values[0]
        elif _need(variable) in out.facts or (is_everywhere and _are_alike(values)):
            with _about(variable[1]):
                slots[variable] = slot_for(_found(values), repr(variable[1]), not is_everywhere)
        else:
            variables[variable] = Lost(_need(variable))
    results = [x.value for x in exits if x.value is not NOTHING]
    if all(x is None for x in results):
        results = []
    with _about(_RESULT[1]):
        slots[_RESULT] = slot_for(results or [None], _RESULT[1])
    for gap, own, value in exits:
        with out.inside(gap), suppress(Gone):
            if value is NOTHING and results:
                throw("a function ends without returning a value")
            _fill(slots, own | {_RESULT: value})

    def finish() -> Any:
        out.variables = variables | _read(slots)
        return out.variables.pop(_RESULT)

    return finish


def branch(condition: Scalar, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    if condition.is_constant:
        return first() if condition.value else second()
    before = out.variables
    blocks = out.new_block(f"if ({condition.code})"), out.new_block("else")
    exits = []
    for block, side in zip(blocks, (first, second), strict=True):
        out.variables = dict(before)
        try:
            with out.inside(block):
                exits.append(_exit(side()))
        except Gone:
            # The other side goes on in this scope.
            block.head = f"if ({'!' * bool(exits)}{condition.code})"
            out.attach(block)
            if not exits:
                out.variables = before
                return second()
            out.splice(blocks[0])
            out.variables = exits[0].variables
            return exits[0].value
    finish = _merged(exits)
    for block in blocks:
        out.attach(block)
    return finish()


def first_of(cases: Sequence[tuple[Scalar, Any]], otherwise: str) -> Any:
    """The value of the first case whose condition holds."""
    if not cases:
        throw(otherwise, "IndexError")
    return branch(cases[0][0], lambda: cases[0][1], lambda: first_of(cases[1:], otherwise))


Jump = Callable[[Any], NoReturn]


def leavable(body: Callable[[Jump], Any]) -> Any:
    """Run a body that may jump to its own end, as `break`, `continue` and `return` do."""
    exits: list[_Exit] = []

    def jump(value: Any) -> NoReturn:
        exits.append(_exit(value))
        raise Gone

    block = out.new_block()
    with out.inside(block), suppress(Gone):
        jump(body(jump))
    exits = [x for x in exits if x.gap.is_live]
    if not exits:
        out.attach(block)
        raise Gone
    if len(exits) == 1 and exits[0].gap.parent and exits[0].gap.parent.scope is block:
        out.splice(block)
        out.variables = exits[0].variables
        return exits[0].value
    finish, label = _merged(exits), out.name("end")
    for gap, _, _ in exits:
        with out.inside(gap):
            out.line(f"goto {label};")
    out.attach(block)
    out.line(f"{label}:;")
    return finish()


def loop(
    opened: Callable[[], tuple[Block, Any]], body: Callable[[Any], object], assigned: Collection[Variable]
) -> None:
    """`opened` gives the loop's block and counter. The body is retried until the slots hold what it leaves.

    `assigned` names the variables that the body is expected to set.
    """
    before, began = out.variables, out.tick()
    samples = {key: [before[key]] for key in assigned if isinstance(before.get(key), Scalar)}
    samples |= {key: [] for key in assigned if key not in before}
    for _ in range(20):
        whole = out.new_block()
        with out.inside(whole):
            slots, lost = _carried(before, samples)
            block, counter = opened()
            with out.inside(out.attach(block)):
                out.variables = head = before | lost | _read(slots)
                out.variables, is_settled = dict(head), True
                with suppress(Gone):
                    body(counter)
                    for key, value in out.variables.items():
                        if key in lost or key[0].born > began:
                            continue
                        if key in slots and samples[key] and slots[key].fits(value):
                            continue
                        if key in slots or key not in head or not is_same(value, head[key]):
                            samples.setdefault(key, [before[key]] if key in before else []).append(value)
                            is_settled = False
                    if is_settled:
                        _fill(slots, out.variables)
        if is_settled:
            out.splice(whole)
            out.variables = before | lost | _read(slots)
            return
        whole.is_dropped = True
    refuse("a variable changes its form in each pass of this loop")


def _carried(
    before: dict[Variable, Any], samples: dict[Variable, list[Any]]
) -> tuple[dict[Variable, Slot], dict[Variable, Lost]]:
    slots, lost = {}, {}
    for key, values in samples.items():
        if not (key in before and _are_alike(values)) and _need(key) not in out.facts:
            lost[key] = Lost(_need(key))
            continue
        with _about(key[1]):
            # Until the body has set it, a float is the best guess.
            slots[key] = slot_for(_found(values), repr(key[1]), True) if values else Number([s.constant(0.5)])
    _fill(slots, before)
    return slots, lost


def _fill(slots: dict[Variable, Slot], variables: dict[Variable, Any]) -> None:
    writes = []
    for key in (key for key in slots if key in variables):
        with _about(key[1]):
            writes.append(slots[key].take(variables[key]))
    for write in writes:
        write()


def _read(slots: dict[Variable, Slot]) -> dict[Variable, Any]:
    values = {}
    for key, slot in slots.items():
        with _about(key[1]):
            values[key] = slot.read()
    return values
