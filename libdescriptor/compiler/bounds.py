"""Turning the commonest undefined behaviour of a kernel into failures that name their line."""

from __future__ import annotations

from collections.abc import Mapping

from libdescriptor.ir.build import branch, compare, effect
from libdescriptor.ir.dead_code import base_pointer
from libdescriptor.ir.fold import base_and_position
from libdescriptor.ir.nodes import I32, Function, Op, Value, append, number
from libdescriptor.ir.ops import DIVISIONS
from libdescriptor.ir.rewrite import clone_op, expand


def check_bounds(function: Function, sizes: Mapping[str, int], species: int) -> None:
    """`sizes` gives the number of doubles behind some of the function's arguments, by name.

    The usual fault is a dictionary that is shorter than the source expects. An access gets a check only
    where its largest offset is known and too large, so a kernel that fits its arrays pays nothing.
    """
    arguments = {param.name: param for param in function.body.params}
    largest: dict[Value, int] = {arguments["center"]: species - 1} if "center" in arguments else {}
    largest |= {arguments[name]: 0 for name in sizes}
    suspects = set()

    def bound(value: Value) -> int | None:
        return largest.get(value, number(value))

    for op in function.body.walk():
        if op.name == "for" and (count := number(op.args[0])):
            largest[op.blocks[0].params[0]] = count - 1
        elif op.name in ("load", "store", "accumulate"):
            base, type = base_pointer(op.args[0]), (op.result if op.name == "load" else op.args[1]).type
            if base is arguments.get("species") and op.name == "load" and type == I32:
                largest[op.result] = species - 1
            elif (
                base.op is None and base.name in sizes and largest.get(op.args[0], 0) >= 8 * sizes[base.name]
            ):
                suspects.add(op)
        elif op.name in ("add", "ptradd", "mul", "shl", "zext", "sext"):
            known = [x for x in map(bound, op.args) if x is not None]
            if len(known) < len(op.args) or (op.name in ("mul", "shl") and min(known) < 0):
                continue
            a, b = known[0], known[-1]
            largest[op.result] = (
                a * b if op.name == "mul" else a << b % 64 if op.name == "shl" else sum(known)
            )

    def rule(op: Op) -> list[Value] | None:
        if op not in suspects:
            return None
        pointer, position = base_and_position(op.args[0])
        size, verb = sizes[pointer.name], "reads" if op.name == "load" else "writes"
        name = pointer.name if "center" in arguments or pointer.name != "out" else "derived"
        message = f"{verb} past the end of '{name}', whose length is {size}"
        branch(compare("sge", position, 8 * size), lambda: effect("fail", [], message=message).results)
        return append(clone_op(op, {})).results

    expand(function.body, rule)


def check_divisors(function: Function) -> None:
    """`k % n` for an atom with no neighbours would otherwise kill the process."""

    def rule(op: Op) -> list[Value] | None:
        if op.name not in DIVISIONS or number(op.args[1]):
            return None
        message = "divides an integer by zero"
        branch(compare("eq", op.args[1], 0), lambda: effect("fail", [], message=message).results)
        return append(clone_op(op, {})).results

    expand(function.body, rule)
