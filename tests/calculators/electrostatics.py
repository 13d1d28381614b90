"""Charged structures, and converged sums of Coulomb's law in NumPy that share no code with ours."""

import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.spacegroup import crystal
from scipy.spatial import cKDTree
from scipy.special import erfc

from benchmarks.common.lammps import Lammps

K = units.Hartree * units.Bohr
CHARGES = {"Si": 2.4, "O": -1.2, "Na": 1.0, "Cl": -1.0}
SHEAR = np.array([[1.0, 0.04, -0.03], [0.02, 0.97, 0.05], [-0.06, 0.01, 1.03]])


def charged(atoms):
    atoms.set_initial_charges([CHARGES[symbol] for symbol in atoms.symbols])
    return atoms


def quartz(cells=1, pbc=True):
    """Rattled and sheared."""
    sites = [(0.4697, 0, 2 / 3), (0.4135, 0.2669, 0.1191 + 2 / 3)]
    atoms = crystal("SiO", sites, spacegroup=154, cellpar=[4.916, 4.916, 5.405, 90, 90, 120]).repeat(cells)
    atoms.set_cell(atoms.cell @ SHEAR, scale_atoms=True)
    atoms.rattle(0.05, seed=1)
    return charged(Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=pbc))


def salt(cells, rattle=0.1):
    atoms = bulk("NaCl", "rocksalt", a=5.64, cubic=True).repeat(cells)
    atoms.rattle(rattle, seed=2)
    return charged(atoms)


def melt(count, cell, pbc=True, seed=3):
    """Ions anywhere."""
    fractions = np.random.default_rng(seed).random((count, 3))
    return charged(Atoms("NaCl" * (count // 2), scaled_positions=fractions, cell=cell, pbc=pbc))


def converged(atoms):
    """(energies, forces). A wire must be neutral."""
    x, q, periods = atoms.positions, atoms.get_initial_charges(), atoms.cell.array[atoms.pbc]
    if len(periods) == 3:
        return _crystal(x, q, periods)
    if len(periods) == 2:
        return _slab(x, q, periods)
    if len(periods) == 0:
        return _copies(x, q, np.zeros((1, 3)))
    # What is left of a neutral wire's sum falls as even powers of the length.
    counts = np.array([40, 60, 90, 135])
    sums = [_copies(x, q, np.arange(-n, n + 1)[:, None] * periods) for n in counts]
    weights = np.linalg.inv(np.vander((40 / (counts + 0.5)) ** 2))[-1]
    return tuple(np.tensordot(weights, part, 1) for part in zip(*sums, strict=True))


def _copies(x, q, shifts):
    potential, field = np.zeros(len(x)), np.zeros_like(x)
    for shift in shifts:
        d = x[:, None] - x - shift
        r = np.linalg.norm(d, axis=2)
        r[r == 0] = np.inf
        potential += (q / r).sum(axis=1)
        field += np.einsum("ij,ijc->ic", q / r**3, d)
    return K * q * potential / 2, K * q[:, None] * field


def _slab(x, q, periods):
    """A crystal with a wide gap, less the field of its copies: Ballenegger et al., JCP 131, 094107 (2009)."""
    area = np.linalg.norm(normal := np.cross(*periods))
    normal /= area
    z = x @ normal
    height = np.ptp(z) + 5 * np.linalg.norm(periods, axis=1).max()
    energies, forces = _crystal(x, q, np.array([*periods, height * normal]))
    gaps, scale = z[:, None] - z, K * 2 * np.pi / (area * height)
    energies -= scale * q * ((gaps**2 + height**2 / 6) @ q) / 2
    return energies, forces + (2 * scale * q * (gaps @ q))[:, None] * normal


def _crystal(x, q, cell):
    volume, dual, depth = abs(np.linalg.det(cell)), np.linalg.inv(cell).T, 5.6
    alpha = 2.6 * (len(x) / volume**2) ** (1 / 6)
    x = x @ dual.T % 1 @ cell

    def lattice(limits):
        return np.mgrid[tuple(slice(-n, n + 1) for n in np.ceil(limits).astype(int))].reshape(3, -1).T

    copies = (lattice(depth / alpha * np.linalg.norm(dual, axis=1)) @ cell)[:, None] + x
    found = cKDTree(x).sparse_distance_matrix(
        cKDTree(copies.reshape(-1, 3)), depth / alpha, output_type="ndarray"
    )
    i, j, r = (found[name][found["v"] > 0] for name in "ijv")
    other, screened = q[j % len(x)], erfc(alpha * r) / r
    potential = np.bincount(i, other * screened, len(x)) - 2 * alpha / np.pi**0.5 * q
    potential -= np.pi * q.sum() / (volume * alpha**2)
    slopes = other * (screened + 2 * alpha / np.pi**0.5 * np.exp(-((alpha * r) ** 2))) / r**2
    field = np.transpose([np.bincount(i, slopes * d, len(x)) for d in (x[i] - copies.reshape(-1, 3)[j]).T])

    indices = lattice(depth * alpha / np.pi * np.linalg.norm(cell, axis=1))
    waves = 2 * np.pi * indices[: len(indices) // 2] @ dual
    waves = waves[np.linalg.norm(waves, axis=1) < 2 * alpha * depth]
    for k in np.array_split(waves, len(waves) // 500 + 1):
        squares, phases = (k * k).sum(axis=1), np.exp(1j * x @ k.T)
        terms = phases * (
            8 * np.pi / volume * np.exp(-squares / (4 * alpha**2)) / squares * (q @ phases).conj()
        )
        potential += terms.real.sum(axis=1)
        field += terms.imag @ k
    return K * q * potential / 2, K * q[:, None] * field


def lammps_ewald(atoms):
    """The Gaussians are narrow, so that LAMMPS's short formula for erfc has no part."""
    commands = [
        "pair_style coul/long 3",
        "pair_coeff * *",
        "pair_modify table 0",
        "set type 1 charge 2.4",
        "set type 2 charge -1.2",
        "kspace_style ewald 1e-12",
        "kspace_modify gewald 2.8",
    ]
    with Lammps(atoms, commands, ["Si", "O"], preamble=("units metal", "atom_style charge")) as lammps:
        results = lammps.results()
    # LAMMPS rounds Coulomb's constant.
    return {name: (np.array(value) * K / 14.399645).tolist() for name, value in results.items()}
