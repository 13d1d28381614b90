"""Using what a kernel can't say: that a species is a small number."""

from __future__ import annotations

from itertools import product

from libdescriptor.compiler.analysis.uniformity import Uniformity
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, compare, emit, offset, select
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.fold import base_and_position
from libdescriptor.compiler.ir.nodes import I32, Op, Value, append, const
from libdescriptor.compiler.ir.rewrite import Renaming, clone_op, expand, substitute

# Choosing among more entries than this costs more than fetching one for each lane.
_MOST_CHOICES = 4


class Species:
    """`neighbours` and `centre` are the kernel's arguments that hold species."""

    def __init__(self, facts: Uniformity, count: int, neighbours: Value, centre: Value) -> None:
        self.facts, self.count, self.neighbours, self.centre = facts, count, neighbours, centre
        self.body = facts.pointers.root.body

    def _is_species(self, op: Op | None) -> bool:
        if op is None or op.name != "load" or op.result.type != I32:
            return False
        return self.facts.pointers[op.args[0]].keys() == self.facts.pointers[self.neighbours].keys()

    def assume_one(self) -> None:
        expand(self.body, lambda op: [const(I32, 0)] if self._is_species(op) else None)
        substitute(self.body, {self.centre: const(I32, 0)})

    def choose_instead_of_gathering(self, parameters: Value, size: int) -> None:
        """Read `table[species[j]]` as a choice among the table's entries, which all lanes share."""
        plans = {}
        for op in self.body.walk():
            if op.name == "load" and base_pointer(op.args[0]) is parameters:
                recipe: list[Op] = []
                keys = self._trace(op.args[0], recipe)
                if keys and self.count ** len(keys) <= _MOST_CHOICES:
                    plans[op] = keys, recipe

        def entry(op: Op, renaming: Renaming) -> Value:
            for step in plans[op][1]:
                append(clone_op(step, renaming))
            _, position = base_and_position(renaming[op.args[0]])
            # A branch may have kept this species from this load, so its entry may not exist.
            position = apply("umin", position, size - op.result.type.size)
            return emit("load", [offset(parameters, position)], op.result.type, **op.attrs)

        def rule(op: Op) -> list[Value] | None:
            if op not in plans:
                return None
            keys = plans[op][0]
            values = [
                entry(op, {key: const(I32, s) for key, s in zip(keys, choice, strict=True)})
                for choice in product(range(self.count), repeat=len(keys))
            ]
            for key in reversed(keys):
                groups, values = values, []
                for start in range(0, len(groups), self.count):
                    values.append(groups[start])
                    for s in range(1, self.count):
                        values[-1] = select(compare("eq", key, s), groups[start + s], values[-1])
            return values

        expand(self.body, rule)

    def _trace(self, value: Value, recipe: list[Op]) -> list[Value] | None:
        """The species that a value is computed from, or None if more than species make it vary."""
        op = value.op
        if value not in self.facts.varying:
            return []
        if self._is_species(op):
            return [value]
        if op is None or op.name not in ops.PURE or value.type.is_float or len(recipe) > 64:
            return None
        keys: list[Value] = []
        for x in op.args:
            if (found := self._trace(x, recipe)) is None:
                return None
            keys += found
        recipe.append(op)
        return list(dict.fromkeys(keys))
