"""Atomic instructions, as ones that have derivatives.

Additions to floats may happen in any order, and so may their adjoints. If threads do anything else to what
may be a float, every atomic instruction becomes a critical section, whose order is kept.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from libdescriptor.cc.openmp.calls import lock, refusal, unlock
from libdescriptor.compiler.autodiff.threads import event
from libdescriptor.compiler.frontend.operands import Operands
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.syntax import Tokens
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, cast, compare, effect, into, load, select, store
from libdescriptor.compiler.ir.dead_code import has_effect
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import I1, I64, PTR, Function, Op, Value, append, const, undef
from libdescriptor.compiler.ir.rewrite import clone_op, definitions, expand, operands
from libdescriptor.compiler.ir.simplify import simplify

_NO_NAME = const(PTR, 0)
_INSTRUCTION = re.compile(r"(atomicrmw|cmpxchg|load atomic|store atomic)(?: weak| volatile)* ")


class _Atomic(NamedTuple):
    kind: str  # "load", "store", "cmpxchg", or the operation of an `atomicrmw`.
    pointer: Value
    values: list[Value]


def _kind(op: Op) -> str:
    found = _INSTRUCTION.match(op.attrs["text"]) if op.name == "opaque" else None
    if found is None or any(x.name.startswith("_ZGV") for x in op.args):  # The guard of a static variable.
        return ""
    return op.attrs["text"][found.end() :].split()[0] if found[1] == "atomicrmw" else found[1].split()[0]


def _is_relaxed(op: Op) -> bool:
    return not re.search(r" (acquire|release|acq_rel|seq_cst)\b", op.attrs["text"])


def _read(op: Op) -> _Atomic:
    """Constant operands are part of the text, and addresses among them are built at the cursor."""
    kind, reader = _kind(op), Operands(LlvmModule("").types, str)
    reader.named = {f"%{i}": [x] for i, x in enumerate(op.args)}
    tokens = Tokens(_INSTRUCTION.sub("", op.attrs["text"].format(*reader.named), count=1))
    if kind == "load":
        reader.types.read(tokens)
        tokens.accept(",")
    elif kind not in ("store", "cmpxchg"):
        tokens.take()
    found = [reader.typed(tokens)[1][0] for _ in range({"load": 1, "cmpxchg": 3}.get(kind, 2))]
    pointer, *values = found[::-1] if kind == "store" else found
    return _Atomic(kind, pointer, values)


def _plainly(op: Op) -> list[Value]:
    kind, pointer, values = _read(op)
    if kind == "store":
        store(pointer, values[0])
        return []
    old = load(op.result.type, pointer)
    if kind == "cmpxchg":
        store(pointer, select(is_equal := compare("eq", old, values[0]), values[1], old))
        return [old, is_equal]
    name = "s" + kind if kind in ("min", "max") else kind
    if kind != "load" and kind != "xchg" and name not in ops.PURE:
        raise refusal(f"the atomic operation '{kind}'", op, "use 'critical'")
    if kind != "load":
        store(pointer, values[0] if kind == "xchg" else apply(name, old, values[0]))
    return [old]


def is_busy_waiting(loop: Op) -> bool:
    """Whether a loop only watches a flag. Threads must also be able to run one after another."""
    if loop.name != "while":
        return False
    steps, inside = list(loop.blocks[0].walk()), set(definitions(loop.blocks[0]))
    watches = (op for op in steps if _kind(op) == "load" or (op.name == "load" and op.attrs.get("volatile")))
    works = (op for op in steps if op.name in ops.WRITES or _kind(op) not in ("", "load"))
    return any(inside.isdisjoint(op.args) for op in watches) and not any(works)


def _without_retrying(loop: Op) -> list[Value] | None:
    """A loop that updates a number until nobody else has, as a critical section that does so once."""
    body = loop.blocks[0] if loop.name == "while" else None
    effects = [op for op in body.walk() if has_effect(op)] if body else []
    if body is None or len(effects) != 1 or _kind(swap := effects[0]) != "cmpxchg" or swap not in body.ops:
        return None
    with into([]):
        _, pointer, (expected, _) = _read(swap)
    (old,) = made_by(expected, "bitcast") or [expected]
    is_retried = made_by(body.yields[0], "xor") == [swap.results[1], const(I1, 1)]
    if not is_retried or ops.carried(loop) != [old] or pointer in set(definitions(body)):
        return None
    pointer = _read(swap).pointer
    lock(_NO_NAME)
    renaming = {body.params[0]: const(I64, 0), old: load(old.type, pointer)}
    for op in body.ops:
        if op is swap:
            new = _read(clone_op(op, renaming)).values[1]
            store(pointer, new)
            renaming |= {op.results[0]: cast("bitcast", renaming[old], new.type), op.results[1]: const(I1, 1)}
        else:
            append(clone_op(op, renaming))
    unlock(_NO_NAME)
    return [renaming.get(x, x) for x in ops.following(loop)]


def lower_atomics(functions: Iterable[Function], threaded: Collection[Function]) -> None:
    """In place. Only the `threaded` functions may run in a parallel region."""
    used = {x for function in threaded for x in operands(function.body)}

    def commutes(op: Op) -> bool:
        if _kind(op) in ("fadd", "fsub"):
            return op.result not in used and _is_relaxed(op)
        return _kind(op) in ("", "add", "sub", "and", "or", "xor", "min", "max", "umin", "umax")

    all_commute = all(commutes(op) for function in threaded for op in function.body.walk())

    def in_parallel(op: Op) -> list[Value] | None:
        kind = _kind(op)
        if op.name == "opaque" and op.attrs["text"].startswith("fence"):
            event()
        if kind == "cmpxchg":
            raise refusal("an atomic comparison and exchange", op, "use 'critical'")
        if kind == "load" and op.result not in used and _is_relaxed(op):
            return [undef(op.result.type)]
        if kind and not all_commute:
            lock(_NO_NAME)
            results = _plainly(op)
            unlock(_NO_NAME)
            return results
        if kind in ("fadd", "fsub"):
            _, pointer, (term,) = _read(op)
            effect(
                "accumulate", [pointer, term if kind == "fadd" else -term], align=term.type.size, atomic=True
            )
            return [undef(term.type)]
        if not kind:
            return None
        op.attrs["inactive"] = True
        if _is_relaxed(op):
            return None
        event()
        results = append(clone_op(op, {})).results
        event()
        return results

    for function in functions:
        if not any(op.name == "opaque" for op in function.body.walk()):
            continue
        if function in threaded:
            expand(function.body, _without_retrying)
            simplify(function.body)
            used = set(operands(function.body))
            expand(function.body, in_parallel)
        else:
            expand(function.body, lambda op: _plainly(op) if _kind(op) else None)
