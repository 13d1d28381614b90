"""What a varied float is made from, through arithmetic, choices, memory and calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.pointers import Place, Region
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import Op, Value

Node = Value | tuple[Region, Place]
Edges = dict[Node, list[Node]]

_CHOICES = ops.words("select fmin fmax fminimum fmaximum fpext fptrunc fneg fabs")


def closure(edges: Edges, starts: Iterable[Node]) -> set[Node]:
    found, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += edges.get(node, ())
    return found


class Flow:
    """`copies` leads from a value to those that it may equal but for the sign. `uses` leads to all."""

    def __init__(self, activity: Activity) -> None:
        self.activity = activity
        self.copies: Edges = defaultdict(list)
        self.uses: Edges = defaultdict(list)
        self._places: defaultdict[Region, set[Place]] = defaultdict(set)
        self._written: defaultdict[Region, dict[Place, list[Value]]] = defaultdict(lambda: defaultdict(list))
        self.outputs: list[Value] = list(activity.pointers.root.body.yields)
        for op in activity.walk():
            self._visit(op)
        for region, places in self._places.items():
            for place in places:
                for other, values in self._written[region].items():
                    if place.overlaps(1, other, 1):
                        self._copy((region, place), values)

    def _copy(self, node: Node, sources: Iterable[Node]) -> None:
        found = [x for x in sources if not isinstance(x, Value) or x.type.is_float]
        self.copies[node] += found
        self.uses[node] += found

    def _visit(self, op: Op) -> None:
        pointers = self.activity.pointers
        if op.name in ops.CONTROL:
            for value, sources in ops.merges(op):
                self._copy(value, sources)
        elif op.name == "load" and op.result.type.is_float:
            self._copy(op.result, pointers[op.args[0]].items())
            for region, place in pointers[op.args[0]].items():
                self._places[region].add(place)
        elif op.name in ("store", "accumulate") and op.args[1].type.is_float:
            for region, place in pointers[op.args[0]].items():
                self._written[region][place].append(op.args[1])
                if region.kind != "alloc" or region in self.activity.given:
                    self.outputs.append(op.args[1])
        elif op.name == "call":
            for callee in self.activity.callees(op):
                pairs = zip(callee.body.params + op.results, op.args[1:] + callee.body.yields, strict=True)
                for value, source in pairs:
                    self._copy(value, [source])
        elif op.name in _CHOICES:
            self._copy(op.result, op.args)
        elif op.name in ops.PURE and op.result in self.activity.varied:
            self.uses[op.result] += op.args

    def copies_of(self, values: Iterable[Value]) -> set[Node]:
        """All that may be a copy of one of these."""
        onwards: Edges = defaultdict(list)
        for node, sources in self.copies.items():
            for source in sources:
                onwards[source].append(node)
        return closure(onwards, values)

    def inputs(self, values: Iterable[Value]) -> list[Node]:
        """The arguments, and the places in the caller's memory, that these depend on."""
        activity = self.activity
        scalars = {activity.pointers.root.body.params[i] for i in activity.inputs}
        return [
            x
            for x in closure(self.uses, values)
            if (x in scalars if isinstance(x, Value) else x[0].argument in activity.inputs)
        ]


def may_be_same(a: Node, b: Node) -> bool:
    if isinstance(a, Value) or isinstance(b, Value):
        return a is b
    return a[0] is b[0] and a[1].overlaps(1, b[1], 1)
