"""`fit`: any calculator's named parameters, fitted to labelled frames by least squares."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import finite, positive_integer
from libdescriptor.support.memory import room_for
from libdescriptor.support.parameters import unknown_name
from libdescriptor.training.file_rules import FileRules
from libdescriptor.training.frames import read_labelled
from libdescriptor.training.least_squares import LeastSquares
from libdescriptor.training.loss import Weights
from libdescriptor.training.names import OPTIONS
from libdescriptor.training.residuals import Residuals
from libdescriptor.training.sources import Sources
from libdescriptor.training.unknowns import Unknowns

C = TypeVar("C", bound=ModelCalculator)

_COPIES_OF_JACOBIAN = 6


def fit(
    calc: C,
    frames: Sources,
    parameters: str | Iterable[str] = (),
    *,
    bounds: Mapping[str, Any] | None = None,
    energy_weight: float = 30.0,
    force_weight: float = 1.0,
    stress_weight: float = 10.0,
    offsets: bool = True,
    steps: int = 1000,
    format: str | None = None,
    **keys: str | None,
) -> C:
    """A copy of `calc`, with these `parameters` fitted to the frames' energies, forces and stresses.

    `frames` is a list of labelled `Atoms`, or files. A name may pick entries, as "beta[:, 1:]" does, and
    `bounds` maps such names to (lowest, highest). The ties and limits of the potential's file are kept. With
    `offsets`, the labels may have another zero of energy for each element. The weights, `format` and keys
    such as `energy_key` are those of `train`. `steps` limits the trials.

    The copy's `fit_result` says how it went. Ctrl-C gives the best so far, with a warning.
    """
    if not isinstance(calc, ModelCalculator) or type(calc).calculate is not ModelCalculator.calculate:
        raise InputError(f"fit takes one of libdescriptor's own calculators, not a {type(calc).__name__}")
    names = [parameters] if isinstance(parameters, str) or not np.iterable(parameters) else list(parameters)
    if isinstance(parameters, Mapping):
        raise InputError("parameters is a list of names: give limits as bounds=, and a start with calc.set")
    if not names:
        raise InputError(
            f"say which to fit with parameters=[...]. It has {', '.join(calc.named()) or 'none'}"
        )
    weights = _weights(energy_weight=energy_weight, force_weight=force_weight, stress_weight=stress_weight)
    steps = positive_integer(steps, "steps")
    labelled = read_labelled(frames, _keys(keys), format=format, noun="the frames")[0]

    model, rules = calc._snapshot(), FileRules(calc)
    model.execution.require_double("fit")
    unknowns = Unknowns(model, rules, names, bounds, [x.atoms for x in labelled])  # type: ignore[arg-type]
    if not len(unknowns.start):
        raise InputError("nothing is left to fit: bounds, or the neutrality of charges, fix every parameter")
    residuals = Residuals(model, labelled, weights)
    before = _summary(residuals, bool(offsets))[0]
    size = 8 * _COPIES_OF_JACOBIAN * residuals.count * len(unknowns.start)
    with room_for(size, "this fit", "fit fewer parameters or frames. For a network, use train with init="):
        problem = LeastSquares(residuals, unknowns, bool(offsets))
        if not problem.active.any():
            raise InputError(f"these frames' labels don't depend on {', '.join(map(repr, unknowns.picked))}")
        shortfall = _solved(problem, steps)

    fitted = copy.deepcopy(calc)
    fitted.set(unknowns.values(problem.best))
    fitted.reset()
    model.set_parameters(unknowns.flat(problem.best))
    errors, zeros = _summary(residuals, problem.has_offsets)
    at_bounds = problem.active & ((problem.best == unknowns.low) | (problem.best == unknowns.high))
    fitted.__dict__["fit_result"] = {
        "errors": errors,
        "errors_before": before,
        "offsets": zeros,
        "at_bounds": unknowns.names(at_bounds),
        "converged": shortfall is None,
        "linear": problem.is_linear,
    }
    doubts = [shortfall and f"{shortfall}: the result is the best so far, and another fit can go on from it"]
    if idle := unknowns.idle(problem.active):
        doubts.append(
            f"these frames' labels don't depend on {', '.join(map(repr, idle))}, so it isn't fitted"
        )
    if (count := problem.active.sum()) > residuals.count:
        doubts.append(f"{residuals.count} labels can't determine {count} numbers: add frames, or fit fewer")
    if fault := rules.fault(fitted.named()):
        doubts.append(f"the fitted calculator can't be written, nor could the one it started from. {fault}")
    for doubt in filter(None, doubts):
        warnings.warn(doubt, stacklevel=2)
    return fitted


def _solved(problem: LeastSquares, steps: int) -> str | None:
    """Why it stopped short, if it did."""
    start = problem.best
    try:
        return None if problem.solve(steps) else f"the fit has not converged in {steps} steps"
    except (KeyboardInterrupt, KernelError) as error:
        if problem.best is start:
            raise
        return f"the fit stopped ({error})" if isinstance(error, KernelError) else "the fit was interrupted"


def _summary(residuals: Residuals, shifted: bool) -> tuple[dict[str, float], dict[str, float]]:
    """The errors, and the offsets that they are taken after."""
    values, shares = residuals.values(), residuals.compositions()
    zeros = residuals.offsets(values) * shifted
    own = zip(residuals.model.species, zeros.tolist(), map(np.any, shares.T), strict=True)
    return residuals.errors(values + shares @ zeros), {symbol: zero for symbol, zero, seen in own if seen}


def _weights(**given: float) -> Weights:
    for name, weight in given.items():
        if finite(weight, name) < 0:
            raise InputError(f"{name} must not be negative, but is {weight}")
    return Weights(*map(float, given.values()))


def _keys(given: Mapping[str, str | None]) -> dict[str, str | None]:
    kinds = {option[2:].replace("-", "_"): kind for kind, option in OPTIONS.items()}
    for name, key in given.items():
        if name not in kinds:
            others = [
                "bounds",
                "energy_weight",
                "force_weight",
                "stress_weight",
                "offsets",
                "steps",
                "format",
            ]
            raise unknown_name(name, [*others, *kinds], "option")
        if not isinstance(key, str | None):
            raise InputError(f"{name} must be a name, not {key!r:.80}")
    return {
        kinds[name]: None if key.lower() == "none" else key for name, key in given.items() if key is not None
    }
