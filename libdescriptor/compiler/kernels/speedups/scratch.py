"""Letting the other passes see which memory a load reads. The checks of a safe kernel are kept."""

from __future__ import annotations

from libdescriptor.compiler.analysis.pointers import Pointers, accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import into, offset, select
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import Block, Function, Module, Op, Value, is_undef, number
from libdescriptor.compiler.ir.rewrite import producers, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels.safety.ranges import Ranges


def changes(memory: Value, pointers: Pointers) -> list[Op]:
    """The ops that may write to an allocation, or free it."""

    def targets(op: Op) -> list[Value]:
        return op.args[:1] if op.name == "free" else [x for x, _, is_write in accesses(op) if is_write]

    regions = pointers[memory].keys()
    return [op for op in pointers.walk() if any(not regions.isdisjoint(pointers[x]) for x in targets(op))]


def read_parameters_in_place(module: Module, function: Function, parameters: Value) -> None:
    """A whole copy that nothing changes, as in `Parameters p = *pointer`, gives way to the original."""
    body = function.body
    copies = [op for op in body.walk() if op.name in ops.COPIES and base_pointer(op.args[1]) is parameters]
    if not copies:
        return
    pointers, ranges = Pointers(module, function), Ranges(module, function, {}, None, 0)
    for copy in copies:
        made, start, size = copy.args[0].op, ranges.position(copy.args[1]), number(copy.args[2])
        if made is None or made.name != "alloc" or made.attrs.get("unset") or start.terms:
            continue
        if changes(made.result, pointers) == [copy] and size is not None and size == number(made.args[0]):
            for block in body.blocks():
                block.ops = [op for op in block.ops if op is not copy]
            first: list[Op] = []
            with into(first, copy.location):
                original = offset(parameters, start.constant)
            body.ops[:0] = first
            substitute(body, {made.result: original})
            simplify(body)
            read_parameters_in_place(module, function, parameters)
            return


def allocate_before_branches(block: Block) -> None:
    """`std::vector<double> v(n)` has memory only if n isn't 0. Give it an empty block otherwise."""
    originals, block.ops = block.ops, []
    for op in originals:
        for inner in op.blocks:
            allocate_before_branches(inner)
        for side, inner in enumerate(op.blocks) if op.name == "if" else ():
            for value, other in zip(inner.yields, op.blocks[1 - side].yields, strict=True):
                made = value.op
                if made not in inner.ops or made.attrs.get("space") != "stack" or not is_undef(other):
                    continue
                if (steps := _arithmetic(made.args[0], inner)) is None:
                    continue
                inner.ops = [x for x in inner.ops if x not in steps and x is not made]
                block.ops += steps
                if number(size := made.args[0]) is None:
                    with into(block, made.location):
                        made.args = [select(op.args[0], 0, size) if side else select(op.args[0], size, 0)]
                block.ops.append(made)
        block.ops.append(op)


def _arithmetic(value: Value, block: Block) -> list[Op] | None:
    """The ops of a block that make a value, if they could run before it."""
    found = producers(block.ops, [value])
    return found if all(op.name in ops.PURE - ops.DIVISIONS for op in found) else None
