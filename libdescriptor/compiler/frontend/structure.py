"""Folding a graph into a tree, without copying any of it.

The state between two statements is a set of *arrivals*: the nodes that control may be on its way
to. Each has a flag, of which exactly one is true, and its own version of the values that it needs.
A node is *ready* once all the edges into it have arrived. If it is the only arrival, it is written
in place. Otherwise it goes in an `if` on its flag, with the other arrivals in the `else`, and the
two outcomes are merged. Where the source is structured, no flag outlives its branch.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from libdescriptor.compiler.frontend.dead_ends import fold_dead_ends
from libdescriptor.compiler.frontend.graph import FALSE, TRUE, Graph, Loop, Node, live_values
from libdescriptor.compiler.frontend.induction import rewrite_induction
from libdescriptor.compiler.frontend.leaving import LoopResults
from libdescriptor.compiler.frontend.loops import find_loops
from libdescriptor.compiler.frontend.stack import place_allocations
from libdescriptor.compiler.ir.build import into, negate
from libdescriptor.compiler.ir.nodes import PTR, Block, Location, Op, Value, is_undef, undef

# Past this depth, a chain of early returns goes on as a sequence of `if`s: later passes recurse.
_DEEPEST = 20


@dataclass
class _Arrival:
    flag: Value
    edges: int
    values: dict[Value, Value]


_State = dict[Node, _Arrival]


def structure(graph: Graph) -> Block:
    """The graph is used up. Its entry's parameters become the block's."""
    fold_dead_ends(graph, structure)
    loops = find_loops(graph)
    uses_arena = place_allocations(graph)
    order = {node: position for position, node in enumerate(graph.nodes())}
    for loop in reversed(loops):
        rewrite_induction(loop, order)
    body = Block(graph.entry.params)
    start = {graph.entry: _Arrival(TRUE, 0, {})}
    arrival = _Folder(graph, order).run(body, start, None, 0).get(graph.exit)
    body.yields = [arrival.values[p] if arrival else undef(p.type) for p in graph.exit.params]
    if uses_arena and arrival:
        body.ops.insert(0, Op("mark", [], [PTR]))
        body.ops.append(Op("release", [body.ops[0].result]))
    return body


def _rename(op: Op, values: dict[Value, Value]) -> None:
    op.args = [values.get(x, x) for x in op.args]
    for block in op.blocks:
        block.yields = [values.get(x, x) for x in block.yields]
        for inner in block.ops:
            _rename(inner, values)


class _Folder:
    def __init__(self, graph: Graph, order: dict[Node, int]) -> None:
        self.exit = graph.exit
        self.order = order
        self.live = live_values(list(order))
        # An edge to a node no later in the order is a loop's way back.
        self.edges = Counter(to for node in order for to in node.successors() if order[to] > order[node])
        self.place: Location | None = None

    def _is_ready(self, node: Node, arrival: _Arrival, loop: Loop | None) -> bool:
        if node is self.exit or arrival.edges != self.edges[node]:
            return False
        if node.loop is not None and node.loop.header is node:
            return node.loop.parent is loop  # Never the header of `loop` itself, or of an outer one.
        return node.loop is loop

    def run(self, block: Block, state: _State, loop: Loop | None, depth: int) -> _State:
        """Write nodes of `loop` for as long as one is ready."""
        while ready := [node for node, arrival in state.items() if self._is_ready(node, arrival, loop)]:
            node = min(ready, key=self.order.__getitem__)
            if len(state) > 1:
                if depth >= _DEEPEST:
                    break
                state = self._branch(block, state, node, loop, depth + 1)
            elif node.loop is not None and node.loop is not loop:
                state = self._loop(block, node.loop, state[node].values, depth)
            else:
                state = self._write(block, node, state[node].values)
        return state

    def _write(self, block: Block, node: Node, values: dict[Value, Value]) -> _State:
        for op in node.ops:
            _rename(op, values)
            self.place = op.location or self.place
        block.ops += node.ops
        state = {}
        for edge in node.edges:
            passed = {x: values.get(x, x) for x in self.live[edge.target]}
            passed.update((p, values.get(x, x)) for p, x in zip(edge.target.params, edge.args, strict=True))
            state[edge.target] = _Arrival(values.get(edge.flag, edge.flag), 1, passed)
        return state

    def _branch(self, block: Block, state: _State, node: Node, loop: Loop | None, depth: int) -> _State:
        condition = state[node].flag
        op = Op("if", [condition], [], [Block(), Block()], location=self.place)
        rest = {other: arrival for other, arrival in state.items() if other is not node}
        yes = self.run(op.blocks[0], {node: state[node]}, loop, depth)
        no = self.run(op.blocks[1], rest, loop, depth)
        block.ops.append(op)
        inside = {value for arm in op.blocks for inner in arm.ops for value in inner.results}
        results: dict[tuple[Value, Value], Value] = {}

        def join(a: Value, b: Value) -> Value:
            if (a == b or is_undef(b)) and a not in inside:
                return a
            if is_undef(a) and b not in inside:
                return b
            if (a, b) not in results:
                results[a, b] = op.add_result(a.type)
                op.blocks[0].yields.append(a)
                op.blocks[1].yields.append(b)
            return results[a, b]

        def flag(outcome: _State, target: Node) -> Value:
            if target not in outcome:
                return FALSE if outcome else undef(FALSE.type)
            return TRUE if len(outcome) == 1 else outcome[target].flag

        merged = {}
        for target in yes | no:
            a, b = yes.get(target), no.get(target)
            if a is None and b is not None and b is rest.get(target):
                merged[target] = b
                continue
            flags = flag(yes, target), flag(no, target)
            with into(block, op.location):
                reached = (
                    condition
                    if flags == (TRUE, FALSE)
                    else negate(condition)
                    if flags == (FALSE, TRUE)
                    else join(*flags)
                )
            values = {
                x: join(a.values[x] if a else undef(x.type), b.values[x] if b else undef(x.type))
                for x in (a or no[target]).values
            }
            merged[target] = _Arrival(reached, sum(side.edges for side in (a, b) if side), values)
        return merged

    def _loop(self, block: Block, loop: Loop, values: dict[Value, Value], depth: int) -> _State:
        header = loop.header
        body = Block([loop.index, *header.params])
        first = [values[p] for p in header.params]
        place = next((op.location for op in header.ops if op.location), self.place)
        state = self._write(body, header, values | {p: p for p in header.params})
        state = self.run(body, state, loop, min(depth + 1, _DEEPEST - 1))
        back = state.pop(header)
        count = None if loop.count is None else values.get(loop.count, loop.count)
        following = [back.values[p] for p in header.params]
        results = LoopResults(block, body, count, first, back.flag if state else TRUE, following, place)
        for node in loop.nodes:
            if node.tag is not None and header in node.successors():
                results.op.attrs["tag"] = node.tag
            if node.is_simd and header in node.successors():
                results.op.attrs["simd"] = True
        if not state:  # The loop would go, if it has no effect.
            block.ops.append(
                Op("fail", [], attrs={"message": "never leaves a loop", "kind": "endless"}, location=place)
            )
        return {
            target: _Arrival(
                results.after(arrival.flag) if len(state) > 1 else TRUE,
                arrival.edges,
                results.leave(arrival.flag, arrival.values),
            )
            for target, arrival in state.items()
        }
