"""OpenKIM's analytic model, through ASE, as a rival. This runs in a worker that has kimpy."""

from __future__ import annotations

from ase.calculators.kim import KIM

from benchmarks.si64.moving import Moving
from benchmarks.si64.silicon import CUTOFF, PARAMETERS, SKIN, crystal, frames

MODEL = "SW_StillingerWeber_1985_Si__MO_405512056662_005"


def rival(cells: int) -> Moving:
    calculator = KIM(MODEL, options={"neigh_skin_ratio": SKIN / CUTOFF})
    # The model rounds epsilon differently, and folds it into A and lambda.
    ours = {name: PARAMETERS[name] * PARAMETERS["epsilon"] for name in ("A", "lambda")}
    ours["costheta0"] = PARAMETERS["cos0"]
    calculator.set_parameters(**{name: [0, value] for name, value in ours.items()})
    atoms = crystal(cells)
    return Moving.through_ase(atoms, calculator, frames(atoms))
