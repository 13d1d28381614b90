"""Which calls have a rule here."""

from __future__ import annotations

from typing import TYPE_CHECKING

from libdescriptor.compiler.autodiff.libraries import mpi, routines
from libdescriptor.compiler.ir.nodes import Function, Module, Op, Symbol

if TYPE_CHECKING:
    from libdescriptor.compiler.autodiff.shadows import Shadows

LibraryRule = routines.RoutineRule | mpi.MessageRule


def note_libraries(module: Module, root: Function) -> None:
    """The program's own body or rule for a name comes first."""
    for op in (op for function in (root, *module.functions.values()) for op in function.body.walk()):
        if op.name == "call" and isinstance(op.args[0], Symbol):
            op.attrs.pop("library", None)
            is_taken = op.args[0].name in module.functions or op.attrs.keys() & {"custom", "inactive"}
            if effects := None if is_taken else routines.effects(op) or mpi.effects(op):
                op.attrs["library"] = effects


def library_rule(shadows: Shadows, call: Op) -> LibraryRule | None:
    """None for a noted call that needs no derivative."""
    rule = (mpi.MessageRule if mpi.is_mpi(call) else routines.RoutineRule)(shadows, call)
    return rule if rule.is_needed else None
