"""What a calculator does when a watched term meets an atom outside its training data."""

from __future__ import annotations

import re
import warnings

from libdescriptor.engine.model import Model
from libdescriptor.engine.terms import Watch
from libdescriptor.errors import ExtrapolationWarning, KernelError

_THROWN = re.compile(r"(.*?) failed at (atom .*?): .*Extrapolation: (.*)", re.DOTALL)


def signal_in(error: KernelError, model: Model) -> tuple[str, str] | None:
    """The atom and the reason, if a watched term threw this."""
    found = _THROWN.fullmatch(str(error)) if error.kind == "extrapolation" else None
    is_watched = found and any(term.watched and term.source.name == found[1] for term in model.terms)
    return (found[2], found[3]) if found and is_watched else None


def recover(model: Model, atom: str, reason: str, stops: bool) -> bool:
    """Whether another try makes sense. If the caller `stops` for a lost model, that is an error."""
    if model.watch == Watch.OFF:
        return False
    is_first = model.watch == Watch.FAR
    if stops and not is_first:
        raise KernelError(
            f"the model is lost, since {atom} is very far outside its training data: {reason}. The atoms are "
            "as they were before this step. Check the time step, or train on frames like this run's last. "
            "To go on all the same, set the integrator's stop_when_lost to False",
            "extrapolation",
        ) from None
    model.set_watch(Watch.LOST if stops else Watch.OFF)
    if is_first:
        message = (
            f"{atom} is outside the model's training data: {reason}. Energies and forces there may be wrong. "
            "This warning is given only once"
        )
        warnings.warn(message, ExtrapolationWarning, stacklevel=4)
    return True
