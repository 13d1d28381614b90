import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones

from libdescriptor import InputError
from libdescriptor.training.frames import Frame
from libdescriptor.training.names import QUANTITIES
from libdescriptor.training.units import check_units


def labelled(atoms, calculator):
    stress = (
        calculator.get_stress(atoms)[[0, 5, 4, 5, 1, 3, 4, 3, 2]].reshape(3, 3) if atoms.pbc.all() else None
    )
    return Frame(atoms, calculator.get_potential_energy(atoms), calculator.get_forces(atoms), stress, "here")


def shaken(start, amplitude, strain=0.02, calculator=EMT, count=10):
    generator, frames = np.random.default_rng(0), []
    for _ in range(count):
        atoms = start.copy()
        if atoms.pbc.all():
            atoms.set_cell(atoms.cell @ (np.eye(3) + generator.normal(0, strain, (3, 3))), scale_atoms=True)
        atoms.positions += generator.normal(0, amplitude, atoms.positions.shape)
        frames.append(labelled(atoms, calculator()))
    return frames


@pytest.fixture(scope="module")
def copper():
    return shaken(bulk("Cu", cubic=True), 0.08)


def scaled(frames, **factors):
    return [
        x._replace(**{name: getattr(x, name) * factor for name, factor in factors.items()}) for x in frames
    ]


@pytest.mark.parametrize(
    ("culprit", "factors"),
    [
        ("stress", {"stress": 1 / units.bar}),
        ("stress", {"stress": 1 / units.GPa}),
        ("stress", {"stress": units.Bohr**3 / units.Hartree}),
        ("stress", {"stress": -1}),
        ("stress", {"stress": -47}),  # A virial.
        ("energy", {"energy": 1 / units.Hartree}),
        ("energy", {"energy": 1 / units.Rydberg}),
        ("energy", {"energy": 1 / 4}),  # Per atom.
        ("energy", {"energy": units.mol / units.kcal}),
        ("energy", {"energy": 0}),
        ("forces", {"forces": -1}),
        ("forces", {"forces": units.Bohr / units.Hartree}),
        ("forces", dict.fromkeys(QUANTITIES, 1 / units.Hartree)),
        ("forces", dict.fromkeys(QUANTITIES[:2], units.mol / units.kJ)),
    ],
)
def test_a_wrong_unit_is_laid_to_its_quantity(copper, culprit, factors):
    with pytest.raises(InputError, match=f"data.xyz: '{culprit}' has a wrong unit or sign"):
        check_units(scaled(copper, **factors), "data.xyz", QUANTITIES)


def test_one_part_of_a_joined_file_is_found_out(copper):
    other = [x._replace(names=(("energy", "E"),)) for x in scaled(copper, energy=1 / units.Hartree)]
    with pytest.raises(InputError, match="'E' has a wrong unit"):
        check_units(copper * 3 + other, "data.xyz", QUANTITIES)
    with pytest.raises(InputError, match="'energy' has a wrong unit"):
        check_units(copper + scaled(copper, energy=1 / units.Hartree), "data.xyz", QUANTITIES)
    with pytest.raises(InputError, match=r"in here it would be [\d,]+ GPa"):
        check_units(copper * 3 + scaled(copper[:1], stress=1e3 / units.GPa), "data.xyz", QUANTITIES)


SOUND = {
    "squeezed": lambda: shaken(bulk("Cu", a=2.9, cubic=True), 0.02),
    "perfect": lambda: shaken(bulk("Cu", cubic=True), 0.0, 0.05),
    "slab": lambda: shaken(fcc111("Pt", (2, 2, 2), vacuum=5), 0.05),
    "molecule": lambda: shaken(molecule("CH3OH"), 0.05),
    "dimers": lambda: [
        labelled(Atoms("Cu2", [[0, 0, 0], [0, 0, r]]), EMT()) for r in np.linspace(1.5, 4, 12)
    ],
    "argon": lambda: shaken(
        bulk("Ar", cubic=True), 0.1, calculator=lambda: LennardJones(sigma=3.4, epsilon=0.0104, rc=7)
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_unusual_data_in_the_right_units_passes(name):
    frames = SOUND[name]()
    for count in (1, 4, 7, len(frames)):
        assert check_units(frames[:count], name, QUANTITIES) is None


def test_an_offset_an_outlier_and_a_label_that_is_not_fitted_pass(copper):
    frames = [x._replace(energy=x.energy - 1e4 + 50 * (i == 3)) for i, x in enumerate(copper)]
    assert check_units(scaled(frames, stress=1e6), "data.xyz", ["energy", "forces"]) is None
