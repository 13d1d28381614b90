"""The control-flow graph that the front end folds into a tree.

A node takes parameters in place of phis. It leaves by the one edge whose flag is true, and a node
with no edges ends in `fail`. The function's results are the parameters of the graph's exit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from libdescriptor.compiler.ir.nodes import I1, I64, Op, Value, const
from libdescriptor.compiler.ir.rewrite import operands

TRUE, FALSE = const(I1, 1), const(I1, 0)
T = TypeVar("T")


@dataclass(eq=False)
class Edge:
    flag: Value
    target: Node
    args: list[Value]


@dataclass(eq=False)
class Node:
    params: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    loop: Loop | None = None  # The innermost one around it.
    tag: int | None = None  # That of the loop whose way back it is.
    is_simd: bool = False

    def successors(self) -> list[Node]:
        return [edge.target for edge in self.edges]

    def definitions(self) -> Iterator[Value]:
        yield from self.params
        if self.loop is not None and self.loop.header is self:
            yield self.loop.index
        for op in self.ops:
            yield from op.results

    def uses(self) -> Iterator[Value]:
        for op in self.ops:
            yield from uses(op)
        if self.loop is not None and self.loop.header is self and self.loop.count is not None:
            yield self.loop.count
        for edge in self.edges:
            yield edge.flag
            yield from edge.args


@dataclass(eq=False)
class Loop:
    """Entered only by the one edge from `preheader` to `header`. `nodes` includes inner loops' nodes."""

    header: Node
    preheader: Node
    nodes: set[Node]
    parent: Loop | None
    index: Value = field(default_factory=lambda: Value(I64))
    count: Value | None = None  # How often the header runs, where that is known on entry.


@dataclass(eq=False)
class Graph:
    entry: Node
    exit: Node

    def nodes(self) -> list[Node]:
        """Those that the entry reaches, each after all that dominate it."""
        return reverse_postorder(self.entry, Node.successors)


def negated(value: Value) -> Value | None:
    """The flag that this one is the opposite of, if it is made so."""
    op = value.op
    return op.args[0] if op is not None and op.name == "xor" and op.args[1] == TRUE else None


def uses(op: Op) -> Iterator[Value]:
    yield from op.args
    for block in op.blocks:
        yield from operands(block)


def reverse_postorder(
    start: T, successors: Callable[[T], Iterable[T]], seen: set[T] | None = None
) -> list[T]:
    """What `start` reaches without passing through `seen`, to which it is added."""
    seen = set() if seen is None else seen
    seen.add(start)
    order, stack = [], [(start, reversed(list(successors(start))))]
    while stack:
        for child in stack[-1][1]:
            if child not in seen:
                seen.add(child)
                stack.append((child, reversed(list(successors(child)))))
                break
        else:
            order.append(stack.pop()[0])
    return order[::-1]


def predecessors(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    found: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in list(found):
        for edge in node.edges:
            found.setdefault(edge.target, []).append(node)
    return found


def live_values(nodes: list[Node]) -> dict[Node, list[Value]]:
    """For each node, the values from other nodes that it or a later node uses."""
    home = {value: node for node in nodes for value in node.definitions()}
    before = predecessors(nodes)
    live: dict[Node, dict[Value, None]] = {node: {} for node in nodes}
    for user in nodes:
        for value in user.uses():
            definer = home.get(value, user)
            pending = [user] if definer is not user else []
            while pending:
                node = pending.pop()
                if node is not definer and value not in live[node]:
                    live[node][value] = None
                    pending += before[node]
    return {node: list(values) for node, values in live.items()}
