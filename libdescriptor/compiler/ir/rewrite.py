"""Copying IR, and replacing values and ops in it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from libdescriptor.compiler.ir.build import into
from libdescriptor.compiler.ir.nodes import Block, Const, Function, Module, Op, Symbol, Value

Renaming = dict[Value, Value]


def clone_op(op: Op, renaming: Renaming) -> Op:
    """Copy an op and all inside it. `renaming` gains the copy of each value defined."""
    blocks = [clone_block(block, renaming) for block in op.blocks]
    args = [renaming.get(x, x) for x in op.args]
    copy = Op(op.name, args, [r.type for r in op.results], blocks, dict(op.attrs), op.location)
    renaming.update(zip(op.results, copy.results, strict=True))
    return copy


def clone_block(block: Block, renaming: Renaming) -> Block:
    copy = Block([Value(p.type, None, p.name) for p in block.params])
    renaming.update(zip(block.params, copy.params, strict=True))
    copy.ops = [clone_op(op, renaming) for op in block.ops]
    copy.yields = [renaming.get(x, x) for x in block.yields]
    return copy


def clone_function(function: Function) -> Function:
    return replace(function, body=clone_block(function.body, {}))


def clone_module(module: Module) -> Module:
    functions = {name: clone_function(f) for name, f in module.functions.items()}
    return replace(module, functions=functions, globals=dict(module.globals))


def substitute(block: Block, renaming: Mapping[Value, Value]) -> None:
    """Replace uses of values, in place. A replacement may itself have been replaced."""

    def final(value: Value) -> Value:
        while value in renaming:
            value = renaming[value]
        return value

    for inner in block.blocks():
        inner.yields = [final(x) for x in inner.yields]
        for op in inner.ops:
            op.args = [final(x) for x in op.args]


def expand(block: Block, rule: Callable[[Op], Sequence[Value] | None]) -> None:
    """Rewrite ops in place, inner blocks first.

    `rule(op)` builds a replacement and returns its results, or returns None to keep the op.
    """
    renaming: Renaming = {}

    def visit(current: Block) -> None:
        ops, current.ops = current.ops, []
        for op in ops:
            op.args = [renaming.get(x, x) for x in op.args]
            for inner in op.blocks:
                visit(inner)
            with into(current, op.location):
                results = rule(op)
            if results is None:
                current.ops.append(op)
            else:
                renaming.update(zip(op.results, results, strict=True))
        current.yields = [renaming.get(x, x) for x in current.yields]

    visit(block)


def operands(block: Block) -> Iterator[Value]:
    """Every use of a value inside a block, yields included."""
    for inner in block.blocks():
        for op in inner.ops:
            yield from op.args
        yield from inner.yields


def producers(steps: Sequence[Op], values: Iterable[Value]) -> list[Op]:
    """Those of some ops that these values come from, in order. It doesn't look into their blocks."""
    needed, found = set(values), []
    for op in reversed(steps):
        if not needed.isdisjoint(op.results):
            needed.update(op.args)
            found.append(op)
    return found[::-1]


def definitions(block: Block) -> Iterator[Value]:
    for inner in block.blocks():
        yield from inner.params
        for op in inner.ops:
            yield from op.results


def use_counts(block: Block) -> Counter[Value]:
    return Counter(operands(block))


def free_values(block: Block) -> list[Value]:
    """The values that a block uses but doesn't define, in order of first use."""
    defined = set(definitions(block))
    outside = (x for x in operands(block) if x not in defined and not isinstance(x, Const | Symbol))
    return list(dict.fromkeys(outside))
