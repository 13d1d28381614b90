"""Which calls have a rule here."""

from __future__ import annotations

from typing import TYPE_CHECKING

from libdescriptor.compiler.autodiff.libraries import linear, mpi
from libdescriptor.compiler.ir.nodes import Module, Op

if TYPE_CHECKING:
    from libdescriptor.compiler.autodiff.shadows import Shadows

LibraryRule = linear.LinearRule | mpi.MessageRule


def note(module: Module, call: Op) -> None:
    """For a call by name. The program's own body or rule for that name comes first."""
    is_taken = call.args[0].name in module.functions or call.attrs.keys() & {"custom", "inactive"}
    if effects := None if is_taken else linear.effects(call) or mpi.effects(call):
        call.attrs["library"] = effects
    else:
        call.attrs.pop("library", None)


def library_rule(shadows: Shadows, call: Op) -> LibraryRule | None:
    """None for a noted call that needs no derivative."""
    rule = (mpi.MessageRule if mpi.is_mpi(call) else linear.LinearRule)(shadows, call)
    return rule if rule.is_needed else None
