"""A region gets the variables that it uses by address. Here it gets their values instead."""

from __future__ import annotations

from libdescriptor.cc.openmp.phases import escaping
from libdescriptor.compiler.analysis.pointers import accesses
from libdescriptor.compiler.ir.build import emit, offset
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.fold import record_and_field
from libdescriptor.compiler.ir.nodes import Block, Op, Value
from libdescriptor.compiler.ir.rewrite import expand, free_values, substitute
from libdescriptor.compiler.ir.simplify import simplify


def capture_by_value(body: Block) -> None:
    """In place."""
    variables = {op.result for op in body.walk() if op.attrs.get("space") == "stack"} - escaping(body)
    expand(body, lambda op: _read_before(op.blocks[0], variables) if op.attrs.get("region") else None)
    simplify(body)
    values: dict[Value, Value] = {}
    _follow(body, variables, {}, values)
    substitute(body, values)


def _written(steps: list[Op]) -> set[Value]:
    return {base_pointer(x.pointer) for op in steps for x in accesses(op) if x.writes}


def _read_before(region: Block, variables: set[Value]) -> None:
    captured = variables.intersection(free_values(region)) - _written(list(region.walk()))
    values = {}
    for op in region.walk():
        variable, field = record_and_field(op.args[0]) if op.name == "load" else (None, 0)
        if variable is not None and variable in captured and not op.attrs.get("volatile"):
            values[op.result] = emit("load", [offset(variable, field)], op.result.type, **op.attrs)
    substitute(region, values)


def _follow(
    block: Block, variables: set[Value], held: dict[Value, Value], values: dict[Value, Value]
) -> None:
    """Note what each load of a variable gives, where that is what was stored last, outside all regions."""
    for op in block.ops:
        for variable in _written(op.with_inner()):
            held.pop(variable, None)
        for inner in op.blocks if not op.attrs.keys() & {"region", "team"} else ():
            _follow(inner, variables, dict(held), values)
        if op.name not in ("load", "store") or op.args[0] not in variables or op.attrs.get("volatile"):
            continue
        if op.name == "store":
            held[op.args[0]] = values.get(op.args[1], op.args[1])
        elif (value := held.get(op.args[0])) is not None and value.type == op.result.type:
            values[op.result] = value
