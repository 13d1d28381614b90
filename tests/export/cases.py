"""The potentials that the export's tests share."""

from pathlib import Path

from libdescriptor import Potential

HERE = Path(__file__).resolve().parent

# A user's names are any text. This one must reach neither C++ nor CMake as it stands.
AWKWARD = 'r0"\n*/ ${x} \\'


def morse():
    parameters = {"D": [0.3, 0.45], "none": [], "α": 1.4, AWKWARD: 2.4}
    return Potential(HERE / "morse.cpp", cutoff=4.0, species=["Ge", "Si"], parameters=parameters)
