"""The invariants of the IR, checked between passes."""

from __future__ import annotations

from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import I1, I64, Block, Const, Function, Op, Symbol, Value
from libdescriptor.compiler.ir.printer import show

_SAME_TYPES = ops.INTEGER | ops.FLOAT | ops.MATHS - ops.WITH_INTEGER


def verify(function: Function) -> None:
    """Raise AssertionError, a fault of the compiler's own, on a scoping or typing mistake."""
    visible: set[Value] = set()

    def require(holds: bool, what: str) -> None:
        if not holds:
            raise AssertionError(f"invalid IR: {what}\n{show(function)}")

    def check_uses(values: list[Value], user: str) -> None:
        for value in values:
            if value not in visible and not isinstance(value, Const | Symbol):
                origin = value.op.name if value.op else "a parameter"
                require(False, f"{user} uses a value from {origin} that is out of scope")

    def check_control(op: Op) -> None:
        if op.name == "if":
            require(op.args[0].type == I1, "a condition is not i1")
            groups = [block.yields for block in op.blocks]
        else:
            require(op.name == "while" or op.args[0].type == I64, "a count is not i64")
            groups = [ops.initial(op), ops.carried(op), ops.following(op)]
        types = [r.type for r in op.results]
        require(all([x.type for x in g] == types for g in groups), f"the types of {op.name} differ")

    def check(block: Block) -> None:
        defined = list(block.params)
        visible.update(defined)
        for op in block.ops:
            check_uses(op.args, op.name)
            if op.name in ops.CONTROL:
                check_control(op)
            elif op.name in _SAME_TYPES:
                require(all(x.type == op.result.type for x in op.args), f"{op.name} mixes types")
            for inner in op.blocks:
                check(inner)
            require(all(r.op is op and r not in visible for r in op.results), "a value has two homes")
            defined += op.results
            visible.update(op.results)
        check_uses(block.yields, "a yield")
        visible.difference_update(defined)

    check(function.body)
