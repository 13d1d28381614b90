"""Whether a kernel runs faster with near neighbours first."""

from __future__ import annotations

from libdescriptor.compiler.autodiff.tape import recompute_cost
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import Block, Op, Value
from libdescriptor.compiler.kernels.safety.ranges import conjuncts, failing_side
from libdescriptor.compiler.kernels.speedups.recipes import loads_behind

_LEAST_SKIPPED = 200  # An `exp`, in tenths of a multiplication.


def wants_order(body: Block, parameters: Value) -> bool:
    """A branch on a distance is taken by all lanes or by none if their j-th neighbours are equally far."""
    for op in body.walk():
        if op.name == "if" and failing_side(op) is None and any(map(_is_dear, op.blocks)):
            tests = (x.op for outcome in (True, False) for x, _ in conjuncts(op.args[0], outcome))
            compared = [x for test in tests if test and test.name == "fcmp" for x in test.args]
            if any(
                base_pointer(x.args[0]) is not parameters for x in loads_behind(compared, body) if compared
            ):
                return True
    return False


def _is_dear(block: Block) -> bool:
    return sum(map(_cost, block.walk())) >= _LEAST_SKIPPED


def _cost(op: Op) -> int:
    return recompute_cost(op) if op.name in ops.PURE else _LEAST_SKIPPED * (op.name in ("store", *ops.LOOPS))
