"""Where stack memory is allocated.

Ours lasts to the end of the loop iteration that allocates it, and LLVM's until a marker says so.
A variable that each iteration makes afresh moves into its loop, where nothing needs to save its old
contents. Memory that must outlive the iteration that allocates it comes from the arena instead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from libdescriptor.compiler.frontend.graph import Graph, Loop, Node, reverse_postorder, uses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import PTR, Const, Op, Value, const

_MARKERS = frozenset(["lifetime.start", "lifetime.end", "stacksave", "stackrestore"])


def place_allocations(graph: Graph) -> bool:
    """Remove the markers too. Return whether anything was sent to the arena."""
    nodes = graph.nodes()
    home = {op: node for node in nodes for op in node.ops}
    users: dict[Value, list[tuple[Node, Op | None]]] = defaultdict(list)
    for op, node in home.items():
        for value in uses(op):
            users[value].append((node, op))
    for node in nodes:
        for edge in node.edges:
            for value in (edge.flag, *edge.args):
                users[value].append((node, None))
    uses_arena = False
    for op, node in list(home.items()):
        if op.name == "alloc" and op.attrs["space"] == "stack":
            if node is graph.entry and isinstance(op.args[0], Const):
                _sink(op, home, users)
            elif node.loop is not None and not _ends_with_iteration(op, node):
                op.attrs["space"], uses_arena = "arena", True
    for node in nodes:
        for op in node.ops:
            if op.name == "stacksave":
                # A phi may still name the token.
                op.name, op.args = "bitcast", [const(PTR, 0)]
        node.ops = [op for op in node.ops if op.name not in _MARKERS]
    return uses_arena


def mark_scopes(graph: Graph) -> None:
    """Give each variable that a pointer may outlive a `free` where it ends, and one that `revives` it."""
    nodes = graph.nodes()
    ends: defaultdict[Value, list[tuple[Node, Op]]] = defaultdict(list)
    leads: defaultdict[Value, list[Value]] = defaultdict(list)
    for node in nodes:
        for edge in node.edges:
            for value, param in zip(edge.args, edge.target.params, strict=True):
                leads[value].append(param)
        for op in node.ops:
            if op.name == "lifetime.end":
                ends[op.args[0]].append((node, op))
            for value in op.args if op.name in ("ptradd", "select") else ():
                leads[value].append(op.result)

    def may_dangle(variable: Value) -> bool:
        addresses = set(reverse_postorder(variable, leads.__getitem__))
        if any(op.name == "store" and op.args[1] in addresses for node in nodes for op in node.ops):
            return True
        seen: set[Node] = set()
        pending = [(node, node.ops.index(op)) for node, op in ends[variable]]
        for node, position in pending:
            for op in node.ops[position:]:
                if op.name == "lifetime.start" and op.args[0] is variable:
                    break
                if op.name not in ops.PURE and op.name not in _MARKERS and addresses.intersection(op.args):
                    return True
            else:
                pending += [(target, 0) for target in node.successors() if target not in seen]
                seen.update(node.successors())
        return False

    doubtful = set(filter(may_dangle, ends))
    for node in nodes:
        for op in [op for op in node.ops if op.name.startswith("lifetime.") and op.args[0] in doubtful]:
            starts = op.name == "lifetime.start"
            free = Op("free", op.args[:1], attrs={"revives": starts}, location=op.location)
            node.ops.insert(node.ops.index(op) + starts, free)


def _lifetime(starts: list[tuple[Node, Op]], ends: Callable[[Op], bool]) -> tuple[set[Node], set[Node]]:
    """The nodes that may touch the memory while it is alive, and those that it enters alive."""
    touching: set[Node] = set()
    entered: set[Node] = set()
    pending = [(node, node.ops.index(op) + 1) for node, op in starts]
    while pending:
        node, position = pending.pop()
        for op in node.ops[position:]:
            if ends(op):
                break
            if op.name not in ops.PURE and op.name not in _MARKERS:
                touching.add(node)
        else:
            fresh = [target for target in node.successors() if target not in entered]
            entered.update(fresh)
            pending += [(target, 0) for target in fresh]
    return touching, entered


def _ends_with_iteration(allocation: Op, node: Node) -> bool:
    later_tokens: set[Value] = set()

    def ends(op: Op) -> bool:
        if op.name == "stacksave":
            later_tokens.add(op.result)
        return op.name == "stackrestore" and op.args[0].op is not None and op.args[0] not in later_tokens

    touching, entered = _lifetime([(node, allocation)], ends)
    assert node.loop is not None
    return node.loop.header not in entered and touching <= node.loop.nodes


def _sink(allocation: Op, home: dict[Op, Node], users: dict[Value, list[tuple[Node, Op | None]]]) -> None:
    pointer = allocation.result
    starts = [(node, op) for node, op in users[pointer] if op and op.name == "lifetime.start"]
    loop = starts[0][0].loop if starts else None
    if loop is None:
        return
    touching, entered = _lifetime(starts, lambda op: op.name == "lifetime.end" and op.args[0] is pointer)
    touching.update(node for node, _ in starts)
    while loop is not None:
        if loop.header not in entered and touching <= loop.nodes:
            moving = _hoisted(allocation, loop, users)
            if moving is not None:
                for op in moving:
                    home[op].ops.remove(op)
                    home[op] = loop.header
                    for value in op.args:
                        users[value] = [(loop.header if u is op else n, u) for n, u in users[value]]
                loop.header.ops[:0] = moving
                return
        loop = loop.parent


def _hoisted(allocation: Op, loop: Loop, users: dict[Value, list[tuple[Node, Op | None]]]) -> list[Op] | None:
    """The allocation, and the addresses in it that LLVM moved out of the loop. None if more is outside."""
    found: list[Op] = [allocation]
    for op in found:
        outside = [user for node, user in users[op.result] if node not in loop.nodes]
        if op is not allocation and not any(
            user is None or user.name not in _MARKERS for _, user in users[op.result]
        ):
            return None
        for user in outside:
            if user is None or user.name not in ("ptradd", "lifetime.end"):
                return None
            if user.name == "ptradd":
                found.append(user)
    return found
