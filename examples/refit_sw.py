"""Refit Stillinger–Weber silicon to energies and forces, and write a file that LAMMPS reads.

    python refit_sw.py train.xyz --test test.xyz -o refit.sw

The files are extended XYZ, with `energy` and `forces` in eV and Å. With no files, the fit recovers
a set of altered parameters from the forces that they give.
"""

import argparse

import ase.io
import numpy as np
from ase.build import bulk
from scipy.optimize import minimize

from libdescriptor import EnzymeSW

# epsilon only scales A and lambda, so it stays fixed.
BOUNDS = {
    "sigma": (1.5, 3.0),
    "a": (1.3, 2.5),
    "lambda": (0.0, 100.0),
    "gamma": (0.1, 3.0),
    "costheta0": (-1.0, 0.5),
    "A": (0.0, 50.0),
    "B": (0.0, 5.0),
    "p": (0.0, 12.0),
    "q": (0.0, 6.0),
}
# The loss counts these errors as equally bad: eV an atom, and eV/Å.
ENERGY_SCALE, FORCE_SCALE = 0.02, 0.1


def read(path):
    return [(atoms, atoms.get_potential_energy(), atoms.get_forces()) for atoms in ase.io.read(path, ":")]


def made_up_frames(seed):
    teacher = EnzymeSW()
    teacher.set({"lambda": 26.0, "sigma": 2.12, "A": 6.5})
    frames = []
    for i, a in enumerate(np.linspace(5.2, 5.7, 8)):
        atoms = bulk("Si", a=a, cubic=True).repeat(2)
        atoms.rattle(0.15, seed=100 * seed + i)
        frames.append((atoms, teacher.get_potential_energy(atoms), teacher.get_forces(atoms)))
    return frames


def errors(calc, frames):
    """Of each frame's energy per atom, and of its forces."""
    pairs = [
        ((calc.get_potential_energy(atoms) - energy) / len(atoms), calc.get_forces(atoms) - forces)
        for atoms, energy, forces in frames
    ]
    return np.array([energy for energy, _ in pairs]), [forces for _, forces in pairs]


def loss_and_gradient(calc, frames):
    energy_errors, force_errors = errors(calc, frames)
    # DFT has its own zero of energy. At the best offset, the offset adds nothing to the gradient.
    energy_errors -= energy_errors.mean()
    energy_weight = 1 / (len(frames) * ENERGY_SCALE**2)
    force_weight = 1 / (sum(error.size for error in force_errors) * FORCE_SCALE**2)

    loss, gradient = 0.0, np.zeros(len(BOUNDS))
    for (atoms, _, _), de, df in zip(frames, energy_errors, force_errors, strict=True):
        loss += energy_weight * de**2 + force_weight * (df**2).sum()
        slopes = calc.parameter_gradient(
            atoms, energy=2 * energy_weight * de / len(atoms), forces=2 * force_weight * df
        )
        gradient += [slopes[name] for name in BOUNDS]
    return loss, gradient


def fit(calc, frames):
    # The optimiser's first step is about 1 long. In these units that stays near the starting model.
    bounds = np.array(list(BOUNDS.values()))
    unit = 0.02 * (bounds[:, 1] - bounds[:, 0])
    first_loss = loss_and_gradient(calc, frames)[0]

    def objective(x):
        calc.set(dict(zip(BOUNDS, unit * x, strict=True)))
        loss, gradient = loss_and_gradient(calc, frames)
        return loss / first_loss, unit * gradient / first_loss

    start = [calc.parameters[name] for name in BOUNDS] / unit
    options = {"maxiter": 500, "maxcor": 30, "ftol": 1e-12, "gtol": 1e-8}
    result = minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=bounds / unit[:, None], options=options
    )
    calc.set(dict(zip(BOUNDS, unit * result.x, strict=True)))
    return result.nit


def report(title, calc, train, test):
    offset = errors(calc, train)[0].mean()
    for name, frames in (("training", train), ("test", test)):
        if frames:
            energy_errors, force_errors = errors(calc, frames)
            energy = 1000 * np.sqrt(np.mean((energy_errors - offset) ** 2))
            forces = np.sqrt(np.mean(np.concatenate(force_errors) ** 2))
            print(f"{title}, {name} RMS errors: {energy:.1f} meV an atom, {forces:.3f} eV/Å")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", nargs="?")
    parser.add_argument("--test")
    parser.add_argument("-o", "--output", default="refit.sw")
    arguments = parser.parse_args()
    if arguments.train:
        train, test = read(arguments.train), read(arguments.test) if arguments.test else []
    else:
        train, test = made_up_frames(0), made_up_frames(1)

    calc = EnzymeSW(skin=0)
    report("Before", calc, train, test)
    iterations = fit(calc, train)
    report("After", calc, train, test)
    print(", ".join(f"{name} = {calc.parameters[name]:.4f}" for name in BOUNDS))
    calc.write(arguments.output)
    print(f"Wrote {arguments.output} after {iterations} iterations")


if __name__ == "__main__":
    main()
