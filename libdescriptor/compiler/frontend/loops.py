"""Finding a graph's loops, and giving each a single way in."""

from __future__ import annotations

from libdescriptor.compiler.frontend.graph import (
    TRUE,
    Edge,
    Graph,
    Loop,
    Node,
    predecessors,
    reverse_postorder,
)
from libdescriptor.compiler.ir.build import compare, into
from libdescriptor.compiler.ir.nodes import I32, Value, const, undef


def find_loops(graph: Graph) -> list[Loop]:
    """Set each node's loop, and return the loops, outer ones first.

    A loop is a cycle that is as large as can be. Without its header, what cycles remain are its
    inner loops. This also holds where a `goto` enters a cycle at several places.
    """
    nodes = graph.nodes()
    before = predecessors(nodes)
    loops: list[Loop] = []
    pending: list[tuple[list[Node], Loop | None]] = [(nodes, None)]
    while pending:
        region, parent = pending.pop()
        for cycle in _cycles(region, before):
            inside = set(cycle)
            entries = [node for node in cycle if any(source not in inside for source in before[node])]
            header = entries[0]
            if len(entries) > 1:
                header, relays = _dispatch(entries, before)
                for relay in relays:
                    if before[relay][0] in inside:
                        cycle.append(relay)
                    else:
                        _place(relay, parent)
                cycle.append(header)
            loop = Loop(header, _preheader(header, set(cycle), before), set(), parent)
            _place(loop.preheader, parent)
            for node in cycle:
                _place(node, loop)
            loops.append(loop)
            pending.append(([node for node in cycle if node is not header], loop))
    return loops


def _place(node: Node, loop: Loop | None) -> None:
    node.loop = loop
    while loop is not None and node not in loop.nodes:
        loop.nodes.add(node)
        loop = loop.parent


def _cycles(region: list[Node], before: dict[Node, list[Node]]) -> list[list[Node]]:
    """The strongly connected components that hold a cycle, by Kosaraju's method."""
    inside = set(region)
    seen: set[Node] = set()
    finished: list[Node] = []
    for node in region:
        if node not in seen:
            finished += reverse_postorder(node, lambda n: filter(inside.__contains__, n.successors()), seen)[
                ::-1
            ]
    seen.clear()
    components = []
    for node in reversed(finished):
        if node not in seen:
            components.append(reverse_postorder(node, lambda n: filter(inside.__contains__, before[n]), seen))
    return [c for c in components if len(c) > 1 or c[0] in c[0].successors()]


def _edge(source: Node, target: Node) -> Edge:
    return next(edge for edge in source.edges if edge.target is target)


def _dispatch(entries: list[Node], before: dict[Node, list[Node]]) -> tuple[Node, list[Node]]:
    """Send every jump to an entry through one new header, which is told where to go on to."""
    choice = Value(I32)
    slots = {entry: [Value(p.type) for p in entry.params] for entry in entries}
    header = Node([choice, *(slot for group in slots.values() for slot in group)])
    relays = []
    for position, entry in enumerate(entries):
        for source in before[entry]:
            edge = _edge(source, entry)
            args: list[Value] = [const(I32, position)]
            for other, group in slots.items():
                args += edge.args if other is entry else [undef(slot.type) for slot in group]
            # The relay keeps a node from having two edges to the same target.
            relays.append(Node(edges=[Edge(TRUE, header, args)]))
            before[relays[-1]] = [source]
            edge.target, edge.args = relays[-1], []
        with into(header.ops):
            header.edges.append(Edge(compare("eq", choice, position), entry, slots[entry]))
        before[entry] = [header]
    before[header] = relays[:]
    return header, relays


def _preheader(header: Node, inside: set[Node], before: dict[Node, list[Node]]) -> Node:
    outside = [source for source in before[header] if source not in inside]
    edges = [_edge(source, header) for source in outside]
    preheader = Node()
    if len(edges) == 1:
        args, edges[0].args = edges[0].args, []
    else:
        preheader.params = [Value(p.type) for p in header.params]
        args = preheader.params[:]
    preheader.edges.append(Edge(TRUE, header, args))
    for edge in edges:
        edge.target = preheader
    before[preheader] = outside
    before[header] = [preheader, *(source for source in before[header] if source in inside)]
    return preheader
