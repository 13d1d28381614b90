"""Runs in KLIFF's own environment: its descriptor transform, unchanged, on the cases of a JSON file."""

import json
import sys

import numpy as np
from ase import Atoms
from kliff.dataset import Configuration
from kliff.transforms.configuration_transforms import Descriptor


def run(case):
    transform = Descriptor(case["cutoff"], case["species"], case["kind"], case["hyperparameters"])
    atoms = Atoms(case["symbols"], case["positions"], cell=case["cell"], pbc=True)

    def configuration(step):
        return Configuration(atoms.cell.array, case["symbols"], atoms.positions + step, [True] * 3)

    values = transform.forward(configuration(0.0))
    generator = np.random.default_rng(0)
    cotangent, direction = generator.normal(size=values.shape), generator.normal(size=(len(atoms), 3))
    gradient = transform.backward(configuration(0.0), cotangent)
    ahead, behind = (np.sum(cotangent * transform(configuration(h * direction))) for h in (1e-5, -1e-5))
    return {
        "forward": values.tolist(),
        "called": transform(configuration(0.0)).tolist(),
        "cotangent": cotangent.tolist(),
        "backward": gradient.tolist(),
        "slopes": [np.sum(gradient * direction), (ahead - behind) / 2e-5],
    }


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        results = [run(case) for case in json.load(file)]
    with open(sys.argv[2], "w") as file:
        json.dump(results, file)
