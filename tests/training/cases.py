"""Structures and models that the tests share, so that few kernels are compiled."""

import copy
import itertools
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

from tests.descriptors.cases import mixed

DATA = Path(__file__).parent / "data"

# The options of a fit whose kernel compiles and runs quickly.
SMALL = (
    "--n-max 3 --l-max 2 --k-max 5 --hidden 9 --cutoff 4.5 --batch-atoms 16 --threads 1 --members 2".split()
)

FUNCTIONS = """
#include <cmath>
extern "C" double chain(const double* x, int n, double k) {
    double sum = 0;
    for (int i = 1; i < n; ++i) sum += k * std::sin(x[i] * x[i - 1]);
    return sum;
}
extern "C" void gather(const double* x, const int* index, int n, double* y) {
    for (int i = 0; i < n; ++i) y[i] = x[i] * std::exp(x[index[i]]);
}
"""


def structures():
    """A sheared crystal with an atom far outside it, nothing, a slab with no third vector, and a molecule."""
    crystal = mixed()[:4]
    crystal.positions[0] += 3 * crystal.cell[1]
    slab = Atoms(
        "SiC", [[0, 0, 0], [1.1, 0.9, 0.7]], cell=[[3.0, 0.2, 0.1], [0.5, 2.8, 0], [0, 0, 0]], pbc=[1, 1, 0]
    )
    return [crystal, Atoms(), slab, Atoms("CSi", [[0, 0, 0], [0.3, 1.7, 0.2]])]


def joined(shuffled=True):
    """The arguments for all of `structures` at once, and the place of each row among their joined atoms."""
    parts = structures()
    batch = np.repeat(np.arange(len(parts)), [len(atoms) for atoms in parts])
    order = np.random.default_rng(0).permutation(len(batch)) if shuffled else np.arange(len(batch))
    positions, numbers = (
        np.concatenate([atoms.arrays[key] for atoms in parts]) for key in ("positions", "numbers")
    )
    cells, pbc = np.array([atoms.cell.array for atoms in parts]), np.array([atoms.pbc for atoms in parts])
    return (positions[order], numbers[order], cells, pbc, batch[order]), order


def formula(xp, positions, numbers, cells, pbc, batch, scale=1.5, eta=(0.1, 0.2), cutoff=4.0):
    """The descriptor of `tests.descriptors.cases.custom` in any framework, for that to differentiate."""
    shifts = np.array(list(itertools.product(range(-5, 6), repeat=3)))
    fixed, fixed_cells = joined()[0][0], joined()[0][2]
    allowed = ((shifts[None] == 0) | pbc[:, None]).all(axis=2)
    i, j, s = np.nonzero((batch[:, None] == batch)[:, :, None] & allowed[batch][:, None, :])
    lengths = np.linalg.norm(
        fixed[j] - fixed[i] + np.einsum("pa,pab->pb", shifts[s], fixed_cells[batch[i]]), axis=1
    )
    i, j, s = (x[(lengths > 0) & (lengths < 4.0)] for x in (i, j, s))
    count, carbon = len(batch), (numbers == 6).astype(float)
    picks = np.eye(count)[j] - np.eye(count)[i]
    images = np.einsum("pc,pa->pca", np.eye(len(pbc))[batch[i]], shifts[s])
    r = xp.einsum("pn,nb->pb", xp.asarray(picks), positions) + xp.einsum(
        "pca,cab->pb", xp.asarray(images), cells
    )
    r2 = xp.einsum("pb,pb->p", r, r)
    rate = eta[0] * xp.asarray(1 - carbon[j]) + eta[1] * xp.asarray(carbon[j])
    term = xp.exp(-rate * r2) * (1 - r2 / cutoff**2) ** 2
    columns = (
        term * xp.asarray(1 - carbon[j]),
        term * xp.asarray(carbon[j]),
        scale * xp.asarray(carbon[i] + 2) * term**2,
    )
    return xp.einsum("pn,cp->nc", xp.asarray(np.eye(count)[i]), xp.stack(columns))


def alloys(count, seed=0):
    """Strained and shaken cells of Cu and Au, labelled by ASE's effective medium theory."""
    generator = np.random.default_rng(seed)
    frames = []
    for _ in range(count):
        gold = generator.random(8) < generator.random()
        atoms = bulk("Cu", a=3.6 + 0.45 * gold.mean()).repeat(2)
        atoms.numbers[gold] = 79
        atoms.set_cell(atoms.cell @ (np.eye(3) + generator.normal(0, 0.02, (3, 3))), scale_atoms=True)
        atoms.positions += generator.normal(0, 0.08, (8, 3))
        atoms.calc = EMT()
        results = {
            "energy": atoms.get_potential_energy(),
            "forces": atoms.get_forces(),
            "stress": atoms.get_stress(),
        }
        atoms.calc = SinglePointCalculator(atoms, **results)
        frames.append(atoms)
    return frames


def labelled(
    teacher, count=6, zeros=(0.0, 0.0), seed=0, symbols=("Si", "Ge"), keys=("energy", "forces", "stress")
):
    """Strained and shaken diamond cells with a calculator's labels, but these zeros of energy."""
    generator, frames = np.random.default_rng(seed), []
    for share in np.linspace(0.2, 0.8, count):
        atoms = bulk(symbols[0], "diamond", a=5.45, cubic=True)
        kinds = (generator.permutation(8) < 8 * share) * (len(symbols) - 1)
        atoms.symbols = [symbols[kind] for kind in kinds]
        atoms.set_cell(atoms.cell @ (np.eye(3) + generator.normal(0, 0.03, (3, 3))), scale_atoms=True)
        atoms.positions += generator.normal(0, 0.15, (8, 3))
        results = teacher.compute(atoms)
        results["energy"] += np.take(zeros, kinds).sum()
        atoms.calc = SinglePointCalculator(atoms, **{key: results[key] for key in keys})
        frames.append(atoms)
    return frames


def altered(calc, names, size=0.05, seed=0):
    """A copy in which each entry of these parameters has a random factor, near 1."""
    other, generator = copy.deepcopy(calc), np.random.default_rng(seed)
    values = calc.parameters
    other.set({x: values[x] * (1 + size * generator.uniform(-1, 1, np.shape(values[x]))) for x in names})
    return other
