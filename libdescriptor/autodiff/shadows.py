"""Shadow memory: a second copy of all active memory, laid out alike, that holds its derivatives.

Both modes need the shadow of each pointer, and compute it beside the pointer in the forward sweep.
A pointer to inactive memory is its own shadow, which a run-time test tells where a pointer may
address either kind.
"""

from __future__ import annotations

from collections.abc import Callable

from libdescriptor.analysis.activity import Activity, only_reports
from libdescriptor.analysis.pointers import may_hold_pointer
from libdescriptor.autodiff.chain import no_rule
from libdescriptor.errors import NotDifferentiableError
from libdescriptor.ir import ops
from libdescriptor.ir.build import branch, clear, compare, effect, into
from libdescriptor.ir.dead_code import has_effect
from libdescriptor.ir.nodes import Block, Function, Op, Value, append, const


class Shadows:
    """Adds shadow pointers to a function, in place. Forward mode extends it to floats."""

    def __init__(self, activity: Activity) -> None:
        self.activity = activity
        self.duals: dict[Value, Value] = {}

    def run(self, function: Function) -> None:
        """Each input that has a dual gains a parameter for it, in order."""
        params, distinct = function.body.params, set(function.distinct)
        for position in sorted(self.activity.inputs):
            param = params[position]
            if param.type.kind == "ptr" or self.has_dual(param, True):
                if position in distinct:
                    distinct.add(len(params))
                params.append(Value(param.type, None, param.name))
                self.bind(param, params[-1])
        function.distinct = frozenset(distinct)
        self.block(function.body)

    def has_dual(self, value: Value, is_input: bool = False) -> bool:
        return may_hold_pointer(value) and self.activity.is_shadowed(value)

    def dual(self, value: Value) -> Value:
        return self.duals.get(value) or (const(value.type, 0) if value.type.is_float else value)

    def bind(self, value: Value, dual: Value) -> None:
        self.duals[value] = dual
        self.activity.pointers.alias(dual, value)

    def where_shadowed(self, pointer: Value, action: Callable[[Value], Value | None]) -> Value | None:
        """Act on a pointer's shadow, if at run time it has one. The result is otherwise zero."""
        shadow = self.dual(pointer)
        if not self.activity.is_mixed(pointer):
            return action(shadow)
        made: list[Value] = []

        def act() -> list[Value]:
            made.extend(filter(None, [action(shadow)]))
            return made

        results = branch(compare("ne", shadow, pointer), act, lambda: [const(x.type, 0) for x in made])
        return results[0] if results else None

    def missing_shadow(self, op: Op) -> NotDifferentiableError | None:
        region = self.activity.unshadowed(op.args[0])
        if region is None:
            return None
        fixes = {
            "argument": f"give '{region.name}' a shadow (enzyme_dup), or use a local array instead",
            "global": "keep the value in a local variable, or pass it as an argument",
        }
        return NotDifferentiableError(
            f"this reads active data from '{region.name}', which has no shadow to hold its derivative",
            op.location,
            fixes.get(region.kind, "keep active data in memory that this code allocates or is given"),
        )

    def block(self, block: Block) -> None:
        originals, block.ops = block.ops, []
        for op in originals:
            with into(block, op.location):
                if op.name in ops.CONTROL:
                    self.control(op)
                else:
                    self.instruction(op)

    def control(self, op: Op) -> None:
        append(op)
        if op.name == "if":
            chosen = [i for i, result in enumerate(op.results) if self.has_dual(result)]
            for i in chosen:
                self.bind(op.results[i], op.add_result(op.results[i].type))
            for block in op.blocks:
                self.block(block)
                block.yields += [self.dual(block.yields[i]) for i in chosen]
            return
        slots = zip(ops.initial(op), ops.carried(op), ops.following(op), op.results[:], strict=True)
        following = []
        for first, param, after, result in slots:
            if self.has_dual(param) or self.has_dual(result):
                for value, dual in zip((param, result), ops.carry(op, self.dual(first)), strict=True):
                    self.bind(value, dual)
                following.append(after)
        self.block(op.blocks[0])
        op.blocks[0].yields += [self.dual(x) for x in following]

    def mirror(self, op: Op, args: list[Value]) -> Value:
        """The same op on other operands, as the dual of its result."""
        twin = append(Op(op.name, args, [op.result.type], attrs=dict(op.attrs)))
        self.bind(op.result, twin.result)
        return twin.result

    def instruction(self, op: Op) -> None:
        name, args = op.name, op.args
        if name == "store" and args[1].type.kind == "ptr" and self.activity.is_shadowed(args[0]):
            self.where_shadowed(args[0], lambda shadow: self.write(op, shadow, self.dual(args[1])))
        append(op)
        if name in ("call", "opaque"):
            self.call(op)
        elif name == "free":
            self.free(op)
        elif not op.results or op.result.type.is_float or not self.has_dual(op.result):
            return
        elif name == "alloc":
            self.allocate(op)
        elif name == "ptradd":
            self.mirror(op, [self.dual(args[0]), args[1]])
        else:
            self.mirror(op, [self.dual(x) for x in args])

    def write(self, op: Op, shadow: Value, *rest: Value) -> None:
        effect(op.name, [shadow, *rest], **op.attrs)

    def allocate(self, op: Op) -> None:
        clear(self.mirror(op, op.args), op.args[0], op.attrs["align"]).attrs["whole"] = True

    def free(self, op: Op) -> None:
        op.attrs["deferred"] = True  # The reverse sweep may still read it.
        self.free_shadow(op)

    def free_shadow(self, op: Op) -> None:
        if self.activity.is_shadowed(op.args[0]):
            self.where_shadowed(op.args[0], lambda shadow: self.write(op, shadow, *op.args[1:]))

    def call(self, op: Op) -> None:
        """A call that could carry a derivative anywhere but in its results is refused at once."""
        activity = self.activity
        if op.name == "call" and only_reports(op):
            return
        has_body = op.name == "call" and activity.pointers.callees(op)[0]
        touches = not activity.varied.isdisjoint(op.args) or activity.reaches_varied(op.args)
        if has_body and (touches or any(map(activity.is_shadowed, op.args + op.results))):
            raise NotDifferentiableError(
                f"cannot differentiate '{op.args[0].name}': it could not be inlined",
                op.location,
                "write the recursion as a loop",
            )
        if touches and has_effect(op):
            raise no_rule(op)
