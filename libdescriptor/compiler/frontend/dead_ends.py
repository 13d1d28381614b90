"""Paths that never return: each becomes `if (c) { ...; fail }` where it branches off.

Left in the graph, a bounds check would be one more exit from its loop, with a flag to carry.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from libdescriptor.compiler.frontend.expose import MISUSED
from libdescriptor.compiler.frontend.graph import TRUE, Edge, Graph, Node, predecessors, reverse_postorder
from libdescriptor.compiler.ir.nodes import Block, Function, Global, Op, Symbol, Value
from libdescriptor.compiler.ir.rewrite import Renaming, clone_op
from libdescriptor.compiler.ir.symbols import readable

# Several branches may share a dead end, and each gets a copy. A larger one stays in the graph.
_MOST_COPIED = 200
# By a callee or a thrown type.
_KINDS = {MISUSED: "bounds", "_ZTIN2ld10IndexErrorE": "bounds", "_ZTIN2ld13ExtrapolationE": "extrapolation"}


def fold_dead_ends(graph: Graph, structure: Callable[[Graph], Block]) -> None:
    nodes = graph.nodes()
    before = predecessors(nodes)
    if graph.exit not in before:
        return
    returning = set(reverse_postorder(graph.exit, before.__getitem__))
    for node in nodes:
        for edge in node.edges[:] if node in returning else ():
            if edge.target in returning:
                continue
            region = reverse_postorder(edge.target, Node.successors)
            shared = sum(source in returning for inner in region for source in before[inner]) > 1
            if shared and sum(len(inner.ops) + 1 for inner in region) > _MOST_COPIED:
                continue
            body = structure(Graph(_copy(region, edge), Node()))
            place = next((op.location for op in reversed(node.ops)), None)
            node.ops.append(Op("if", [edge.flag], [], [body, Block()], location=place))
            node.edges.remove(edge)
        if len(node.edges) == 1:
            node.edges[0].flag = TRUE


def _copy(region: list[Node], entry: Edge) -> Node:
    renaming: Renaming = {}
    copies = {node: Node([Value(p.type) for p in node.params]) for node in region}
    for node, copy in copies.items():
        renaming.update(zip(node.params, copy.params, strict=True))
        copy.ops = [clone_op(op, renaming) for op in node.ops]
        for edge in node.edges:
            flag, *args = (renaming.get(x, x) for x in (edge.flag, *edge.args))
            copy.edges.append(Edge(flag, copies[edge.target], args))
    return Node(edges=[Edge(TRUE, copies[entry.target], entry.args)])


def describe_failures(function: Function, variables: Mapping[str, Global]) -> None:
    """Give each `fail` a message, from the calls that lead to it."""
    for block in function.body.blocks():
        for position, op in enumerate(block.ops):
            if op.name == "fail" and "message" not in op.attrs:
                last = block.ops[position - 1] if position else op
                if last.name == "call":
                    op.location = last.location
                    op.attrs["message"] = _message(block.ops[:position], variables)
                    op.attrs["kind"] = next((_KINDS[x.name] for x in last.args if x.name in _KINDS), "thrown")
                else:
                    op.attrs["message"] = "reaches code whose behaviour is undefined"


def _message(path: list[Op], variables: Mapping[str, Global]) -> str:
    callee = path[-1].args[0].name
    start = len(path) - 1
    if callee == MISUSED:
        said = next(filter(None, (_text(x, variables) for x in path[-1].args[:0:-1])), "")
        return "misuses a container: " + (said.partition(" failed: ")[2] or "a check of libc++ fails")
    if callee == "__cxa_throw":
        name = path[-1].args[2].name
        what = f"throws {kind if (kind := readable(name)) != name else 'an exception'}"
        start = next((i for i, op in enumerate(path) if op.results and op.result is path[-1].args[1]), 0)
    elif thrown := re.search(r"__throw_([a-z_]+?)(_fmt)?[A-Z]", callee):
        what = f"throws std::{thrown[1]}"
    elif callee.startswith("__assert"):
        what = "fails an assertion"
    else:
        what = f"calls {readable(callee) or 'a function that never returns'}"
    steps = Block()
    steps.ops = path[start:]
    texts = (_text(x, variables) for op in steps.walk() for x in op.args)
    return f"{what}: {text}" if (text := next(filter(None, texts), "")) else what


def _text(value: Value, variables: Mapping[str, Global]) -> str:
    variable = variables.get(value.name) if isinstance(value, Symbol) else None
    if variable is None or not variable.constant or variable.pointers or variable.layout:
        return ""
    text = (variable.data or b"").rstrip(b"\0").decode(errors="replace").strip()
    return text if text.replace("\n", "").isprintable() else ""
