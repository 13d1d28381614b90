"""The potentials that the export's tests share."""

from pathlib import Path

import numpy as np

from libdescriptor import SOAP, NeuralPotential, Potential
from libdescriptor.calculators.envelope import Envelope

HERE = Path(__file__).resolve().parent

# A user's names are any text. This one must reach neither C++ nor CMake as it stands.
AWKWARD = 'r0"\n*/ ${x} \\'


def morse():
    parameters = {"D": [0.3, 0.45], "none": [], "α": 1.4, AWKWARD: 2.4}
    return Potential(HERE / "morse.cpp", 4.0, ["Ge", "Si"], parameters, max_neighbors=80)


def neural():
    """SOAP has a `prepare`, and reaches past its own `cutoff`. Its data has no atoms closer than 1 Å."""
    descriptor = SOAP(["Si", "Ge"], cutoff=3.0, n_max=2, l_max=1, sigma=0.4)
    normal = np.random.default_rng(0).normal

    def layers():
        hidden = ("linear", 0.05 * normal(size=(4, descriptor.width)), normal(size=4))
        return [hidden, "tanh", ("linear", normal(size=(1, 4)), normal(size=1))]

    ends = np.full((2, 2, descriptor.width), 1e6)
    envelope = Envelope(-ends, ends, np.ones((2, 2)), np.ones((2, 2, 2)), np.full(2, 2.0))
    model = NeuralPotential(descriptor, {"Si": layers(), "Ge": layers()}, repulsion=2.5)
    return model.with_envelope(envelope)
