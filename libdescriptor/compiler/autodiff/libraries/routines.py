"""Recognising a call to BLAS or LAPACK, and applying its row of the table in either mode."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from libdescriptor.compiler.analysis.libraries import Effects, Extent, spans
from libdescriptor.compiler.autodiff.libraries.arguments import (
    CBLAS,
    FORTRAN,
    LAPACKE,
    OURS,
    Arguments,
    Convention,
    Signature,
)
from libdescriptor.compiler.autodiff.libraries.blas import BLAS, LAPACK, STEPS, Routine
from libdescriptor.compiler.autodiff.libraries.linear import Linear
from libdescriptor.compiler.ir.nodes import F32, F64, I32, I64, Op, Symbol, Value, append

if TYPE_CHECKING:
    from libdescriptor.compiler.autodiff.shadows import Shadows

# As in dgemm_, DGEMM, cblas_dgemm, LAPACKE_dgesv_work and scipy_cblas_dgemm64_.
_NAME = re.compile(
    rf"(scipy_)?({CBLAS}|{LAPACKE}|)(?i:(i?)([sd])({'|'.join([*BLAS, *LAPACK])}))(?:_work)?(|_|_?64_|_64)"
)
# A step, and then the `library` that it calls.
STEP = re.compile(r"__ld_blas_([a-z]+)\.(\w*([sdSD])\.\w*)")


class _Known(NamedTuple):
    routine: Routine
    signature: Signature
    library: str  # What comes before and after a routine's name, with a dot between.


@cache
def _look_up(name: str) -> _Known | None:
    if found := STEP.fullmatch(name):
        step, real = STEPS[found[1]], F64 if found[3] in "dD" else F32
        return _Known(step, Signature(step.parameters, Convention(OURS, real)), found[2])
    if not (found := _NAME.fullmatch(name)):
        return None
    lead, style, index, letter, base, suffix = found.groups("")
    table = {CBLAS: BLAS, LAPACKE: LAPACK, FORTRAN: BLAS | LAPACK}[style]
    if not (routine := table.get(base.lower())) or bool(index) != (base.lower() == "amax"):
        return None
    convention = Convention(style, F64 if letter in "dD" else F32, I64 if "64" in suffix else I32)
    if style == LAPACKE:  # It rests on the Fortran routines.
        style, suffix = FORTRAN, "_64_" if suffix else "_"
    return _Known(routine, Signature(routine.parameters, convention), f"{lead}{style}{letter}.{suffix}")


def effects(call: Op) -> Effects | None:
    known = _look_up(call.args[0].name)
    if known is None or not known.signature.fits(call.args):
        return None
    real = known.signature.convention.real
    if [x.type for x in call.results if x.type.kind != "int"] != [real] * known.routine.returns:
        return None

    def extents(args: list[Value]) -> dict[int, Extent]:
        known.routine.operands(arguments := Arguments(known.signature, args))
        return {position: x.extent(real.size) for position, x in arguments.arrays.items()}

    return Effects(tuple(known.signature.spans), extents)


class RoutineRule:
    """One call, with the methods of `Custom`."""

    def __init__(self, shadows: Shadows, call: Op) -> None:
        known = _look_up(call.args[0].name)
        assert known is not None
        self.shadows, self.call, self.known = shadows, call, known
        self.arguments = Arguments(known.signature, call.args)
        self.steps = Linear(shadows, known.signature.convention.real, self._invoke, self._run)

    @property
    def is_needed(self) -> bool:
        written = (x for x, span in spans(self.call) if span.floats and span.writes)
        is_active = not self.shadows.activity.active.isdisjoint(self.call.results)
        return is_active or any(x in self.shadows.duals for x in written)

    def _invoke(self, name: str, args: list[Value]) -> list[Value]:
        callee = Symbol(f"__ld_blas_{name}.{self.known.library}")
        op = append(Op("call", [callee, *args], [self.steps.real] * STEPS[name].returns))
        op.attrs["library"] = effects(op)
        return op.results

    def _run(self) -> Value:
        append(self.call)
        if "info" in self.known.signature.positions:
            return self.arguments.integer("info")
        return self.call.result if self.call.results else self.call.args[0]

    def augment(self) -> None:
        shadows, operands = self.shadows, self.known.routine.operands(self.arguments)
        inputs = [x for x, span in spans(self.call) if span.floats]
        for pointer in inputs:
            if error := shadows.missing_shadow(self.call, pointer):
                raise error
        for position, x in self.arguments.arrays.items():
            if self._writes_active_data(position):
                shadows.require_own_shadow(x.data, x.rows * x.columns)
        self.known.routine.tangent(self.steps, *operands)

    def _writes_active_data(self, position: int) -> bool:
        activity = self.shadows.activity
        is_written = any(span.position == position and span.writes for _, span in spans(self.call))
        return is_written and activity.reads_varied(self.call)

    def forward(self) -> list[Value]:
        self.augment()
        self.steps.finish()
        return [self.steps.result for _ in self.call.results]

    def gradient(self, bars: list[Value]) -> list[tuple[Value, Value]]:
        self.steps.result = bars[0] if bars else self.steps.result
        self.steps.finish()
        return self.steps.adjoints
