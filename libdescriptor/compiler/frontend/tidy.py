"""Clearing away what folding leaves behind: unused flags, empty branches and additions of zero."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from libdescriptor.compiler.frontend.equalities import plain_test
from libdescriptor.compiler.frontend.graph import FALSE, TRUE, negated
from libdescriptor.compiler.ir.build import apply, cast, compare, select
from libdescriptor.compiler.ir.dead_code import drop_dead_code
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import F32, F64, Block, Op, Value, is_undef, number
from libdescriptor.compiler.ir.rewrite import expand


def _both_ways(pairs: str) -> dict[str, str]:
    words = pairs.split()
    return {word: words[position ^ 1] for position, word in enumerate(words)}


_OPPOSITES = {
    "icmp": _both_ways("eq ne  slt sge  sle sgt  ult uge  ule ugt"),
    "fcmp": _both_ways("oeq une  one ueq  olt uge  ole ugt  ogt ule  oge ult  ord uno  true false"),
}


def tidy(body: Block) -> None:
    drop_dead_code(body)
    expand(body, _simplify)
    drop_dead_code(body)


def _simplify(op: Op) -> Sequence[Value] | None:
    if op.name in ("add", "ptradd") and number(op.args[1]) == 0:
        return op.args[:1]
    if op.name == "add" and number(op.args[0]) == 0:
        return op.args[1:]
    if plain := plain_test(op):
        return [plain]
    if op.name == "xor" and op.args[1] == TRUE:
        test = op.args[0].op
        if test is not None and test.name in _OPPOSITES:
            return [compare(_OPPOSITES[test.name][test.attrs["predicate"]], *test.args)]
        if plain := negated(op.args[0]):
            return [plain]
    if (
        (signs := _sign_change(op))
        and (source := made_by(op.args[0], "bitcast"))
        and source[0].type in (F32, F64)
    ):
        return [cast("bitcast", signs(source[0]), op.result.type)]
    masked = op.args[0].op if op.name == "bitcast" and op.result.type in (F32, F64) else None
    if masked and (signs := _sign_change(masked)):
        return [signs(cast("bitcast", masked.args[0], op.result.type))]
    if op.name == "if":
        if not op.blocks[0].ops and not op.blocks[1].ops:
            return [
                _choose(op.args[0], *pair) for pair in zip(*(arm.yields for arm in op.blocks), strict=True)
            ]
        if op.blocks[1].ops and (plain := negated(op.args[0])):
            op.args, op.blocks = [plain], op.blocks[::-1]
    return None


def _sign_change(op: Op) -> Callable[[Value], Value] | None:
    """What a mask does to a float, if it touches only the sign. SIMD code has no other fneg or fabs."""
    if op.name not in ("and", "or", "xor") or (mask := number(op.args[1])) is None:
        return None
    sign = 1 << op.result.type.bits - 1
    changes: dict[tuple[str, int], Callable[[Value], Value]] = {
        ("xor", 0): lambda x: x,
        ("or", 0): lambda x: x,
        ("and", 2 * sign - 1): lambda x: x,
        ("xor", sign): lambda x: apply("fneg", x),
        ("or", sign): lambda x: apply("fneg", apply("fabs", x)),
        ("and", sign - 1): lambda x: apply("fabs", x),
    }
    return changes.get((op.name, mask % (2 * sign)))


def _choose(condition: Value, yes: Value, no: Value) -> Value:
    if yes == no or is_undef(no):
        return yes
    if is_undef(yes):
        return no
    if (yes, no) == (TRUE, FALSE):
        return condition
    plain = negated(condition)
    return select(condition, yes, no) if plain is None else select(plain, no, yes)
