"""Arguments that are given as their own shadows, where that would spoil the result."""

from __future__ import annotations

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.libraries import spans
from libdescriptor.compiler.analysis.pointers import accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, compare, stop_if
from libdescriptor.compiler.ir.nodes import Op, Value

_MESSAGE = (
    "is given an argument as its own shadow: give it another, or for a constant use enzyme_const or "
    "enzyme_runtime_activity"
)


def need_other_shadows(activity: Activity, is_reverse: bool) -> list[int]:
    """The arguments that, as their own shadows, would be neither constants nor their own tangents.

    Only where a pointer is compared with its shadow are its floats taken for constants.
    """
    found = set[int | None]()
    for op in activity.walk():
        if not is_reverse:
            found.update(r.argument for x, span in spans(op) if span.floats for r in activity.pointers[x])
        for pointer, _, writes in accesses(op) if _moves_floats(activity, op) else ():
            is_compared = activity.is_mixed(pointer) or activity.may_be_shared(pointer)
            if not is_compared if is_reverse else is_compared or writes:
                found.update(region.argument for region in activity.pointers[pointer])
    return [position for position in sorted(activity.inputs) if position in found]


def _moves_floats(activity: Activity, op: Op) -> bool:
    if op.name in ops.COPIES:
        return activity.types.may_move_floats(op, op.args[:2], op.args[2])
    if op.name in ("store", "accumulate"):
        return op.args[1].type.is_float or op.args[1] in activity.varied
    return op.name == "load" and op.result in activity.active


def require_another_shadow(pointer: Value, shadow: Value) -> None:
    """At the cursor."""
    stop_if(apply("and", compare("eq", shadow, pointer), compare("ne", pointer, 0)), _MESSAGE)
