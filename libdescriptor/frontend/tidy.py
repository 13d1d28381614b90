"""Clearing away what folding leaves behind: unused flags, empty branches and additions of zero."""

from __future__ import annotations

from collections.abc import Sequence

from libdescriptor.frontend.graph import FALSE, TRUE
from libdescriptor.ir import ops
from libdescriptor.ir.build import compare, select
from libdescriptor.ir.nodes import Block, Op, Value, is_undef, number
from libdescriptor.ir.rewrite import expand


def _both_ways(pairs: str) -> dict[str, str]:
    words = pairs.split()
    return {word: words[position ^ 1] for position, word in enumerate(words)}


_OPPOSITES = {
    "icmp": _both_ways("eq ne  slt sge  sle sgt  ult uge  ule ugt"),
    "fcmp": _both_ways("oeq une  one ueq  olt uge  ole ugt  ogt ule  oge ult  ord uno  true false"),
}


def tidy(body: Block) -> None:
    _drop_unused(body)
    expand(body, _simplify)
    _drop_unused(body)


def _negated(value: Value) -> Value | None:
    op = value.op
    return op.args[0] if op is not None and op.name == "xor" and op.args[1] == TRUE else None


def _simplify(op: Op) -> Sequence[Value] | None:
    if op.name in ("add", "ptradd") and number(op.args[1]) == 0:
        return op.args[:1]
    if op.name == "add" and number(op.args[0]) == 0:
        return op.args[1:]
    if op.name == "xor" and op.args[1] == TRUE:
        test = op.args[0].op
        if test is not None and test.name in _OPPOSITES:
            return [compare(_OPPOSITES[test.name][test.attrs["predicate"]], *test.args)]
        if plain := _negated(op.args[0]):
            return [plain]
    if op.name == "if":
        if not op.blocks[0].ops and not op.blocks[1].ops:
            return [
                _choose(op.args[0], *pair) for pair in zip(*(arm.yields for arm in op.blocks), strict=True)
            ]
        if op.blocks[1].ops and (plain := _negated(op.args[0])):
            op.args, op.blocks = [plain], op.blocks[::-1]
    return None


def _choose(condition: Value, yes: Value, no: Value) -> Value:
    if yes == no or is_undef(no):
        return yes
    if is_undef(yes):
        return no
    if (yes, no) == (TRUE, FALSE):
        return condition
    plain = _negated(condition)
    return select(condition, yes, no) if plain is None else select(plain, no, yes)


def _has_effect(op: Op) -> bool:
    if op.name == "load":
        return bool(op.attrs.get("volatile"))
    if op.name == "alloc":
        return op.attrs["space"] == "heap"
    # A `while` may never end, and then what follows it must not run.
    return op.name not in ops.PURE and op.name not in ("if", "for")


def _drop_unused(body: Block) -> None:
    parent = {inner: op for op in body.walk() for block in op.blocks for inner in block.ops}
    owner: dict[Value, Op] = {}
    sources: dict[Value, list[Value]] = {}
    for op in body.walk():
        owner.update(dict.fromkeys(op.results, op))
        if op.name in ops.CONTROL:
            sources.update(ops.merges(op))
        if op.name in ops.LOOPS:
            # A slot stays or goes as a whole.
            for inside, result in zip(ops.carried(op), op.results, strict=True):
                sources[inside].append(result)
    live: set[Op | Value] = set()
    pending: list[Op | Value | None] = [*body.yields, *filter(_has_effect, body.walk())]
    while pending:
        item = pending.pop()
        if item is None or item in live:
            continue
        live.add(item)
        if isinstance(item, Value):
            pending += [owner.get(item), *sources.get(item, ())]
        elif item.name == "while":
            pending += [parent.get(item), item.blocks[0].yields[0]]
        else:
            pending += [parent.get(item), *(item.args[:1] if item.blocks else item.args)]

    def sweep(block: Block) -> None:
        block.ops = [op for op in block.ops if op in live]
        for op in block.ops:
            if op.blocks:
                dead = [i - len(op.results) for i, result in enumerate(op.results) if result not in live]
                lists = [op.results, *(inner.yields for inner in op.blocks)]
                for values in lists if op.name == "if" else [*lists, op.args, op.blocks[0].params]:
                    gone = {len(values) + i for i in dead}
                    values[:] = [x for i, x in enumerate(values) if i not in gone]
                for inner in op.blocks:
                    sweep(inner)

    sweep(body)
