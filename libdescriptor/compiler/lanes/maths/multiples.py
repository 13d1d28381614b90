"""exp(n · x) as a power of an exp(x) that is already there, for a few multiplications in place of an `exp`.

This follows differentiation, since the slope of an `exp` is free and that of a power is not.
"""

from __future__ import annotations

import math

from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import F64, Block, Op, Value, const, number

# Of the one `exp` that is computed. It multiplies that one's error.
_LARGEST_MULTIPLE = 32


def share_multiples(body: Block) -> None:
    """In place."""
    for block in list(body.blocks()):
        earlier: dict[Value, list[tuple[float, int, Op]]] = {}
        for op in block.ops:
            factors = made_by(op.args[0], "fmul") if op.name == "exp" and op.result.type == F64 else []
            if not factors or not (rate := number(factors[1])):
                continue
            family = earlier.setdefault(factors[0], [])
            choices = [
                (n, n * multiple, base)
                for other, multiple, base in family
                if 1 < (ratio := rate / other) < _LARGEST_MULTIPLE + 1
                and (n := round(ratio)) * multiple <= _LARGEST_MULTIPLE
                and math.isclose(ratio, n, rel_tol=1e-15)
            ]
            n, multiple, base = min(choices, key=lambda choice: choice[0], default=(1, 1, op))
            if base is not op:
                op.name, op.args = "pow", [base.result, const(F64, n)]
            family.append((rate, multiple, op))
