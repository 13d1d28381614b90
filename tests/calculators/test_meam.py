"""MEAM: each option against LAMMPS's stored results, and its reference structures against Rose's equation."""

import json
import pickle

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

import libdescriptor as ld
from tests.calculators.cases import DATA, MODELS, assert_close, dimer
from tests.calculators.dialects import ATOMS
from tests.calculators.meam_options import OPTIONS, copy_with

REFERENCES = json.loads((DATA / "meam.json").read_text())


def assert_equals_reference(calc, name):
    assert_close(calc.get_potential_energy(ATOMS), REFERENCES[name]["energy"], 1e-8)
    for key in ("forces", "stress"):
        assert_close(calc.get_property(key, ATOMS), REFERENCES[name][key], MODELS["meam"].accuracy)


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_equals_lammps_and_is_written(name, tmp_path):
    assert name == "none" or abs(REFERENCES[name]["energy"] - REFERENCES["none"]["energy"]) > 1e-5
    copy_with(name, tmp_path)
    # Some lattices depend on the file's order of elements, and none may depend on ours.
    calc = ld.load(tmp_path / "SiGe.meam", ["Ge", "Si"])
    assert_equals_reference(calc, name)
    calc.write(tmp_path / "new.meam")
    written = ld.load(tmp_path / "new.meam")
    assert written.species == ["Si", "Ge"]
    assert_close(written.get_forces(ATOMS), calc.get_forces(ATOMS), 1e-10)


def test_a_pickle_keeps_the_options(tmp_path):
    name = "lattce(1,2)=l12; ialloy=1"
    assert_equals_reference(pickle.loads(pickle.dumps(copy_with(name, tmp_path).build(tmp_path))), name)


def germanide(r):
    positions = [[0, 0, 0], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]]
    return Atoms("GeSi3", scaled_positions=positions, cell=[r * 2**0.5] * 3, pbc=True)


@pytest.mark.parametrize(
    ("lattice", "pair", "crystal"),
    [
        ("b1", (0, 0), lambda r: bulk("Si", a=r * 4 / 3**0.5)),
        ("b1", (1, 1), lambda r: bulk("Ge", "fcc", a=r * 2**0.5)),
        ("b1", (0, 1), lambda r: bulk("SiGe", "rocksalt", a=2 * r)),
        ("b2", (0, 1), lambda r: bulk("SiGe", "cesiumchloride", a=r * 2 / 3**0.5)),
        ("l12", (0, 1), germanide),
        ("dim", (0, 1), lambda r: dimer(r, "SiGe")),
    ],
)
def test_a_reference_structure_has_roses_energy_at_any_spacing(lattice, pair, crystal, tmp_path):
    options = f"lattce(1,2)={lattice}\nialloy=2\nerose_form=2\nrc=5\ndelr=0.1\nCmin(2,2,1)=0.55\n"
    options += "".join(f"zbl({i},{j})=0\n" for i, j in ("11", "12", "22"))
    (tmp_path / "a.meam").write_text((DATA / "SiGe.meam").read_text() + options)
    calc, rng = ld.MEAM(DATA / "library.meam", ["Si", "Ge"], tmp_path / "a.meam"), np.random.default_rng(0)
    for _ in range(5):
        calc.set({key: calc.parameters[key] * rng.uniform(0.95, 1.05) for key in ("A", "t", "beta", "Ec")})
        Ec, alpha, re, attrac, repuls = (
            calc.parameters[key][pair] for key in ("Ec", "alpha", "re", "attrac", "repuls")
        )
        x = rng.uniform(-0.8, 0.8)
        atoms = crystal(re * (1 + x / alpha))
        rose = -Ec * (1 + x + (attrac if x > 0 else repuls) * x**3) * np.exp(-x)
        assert calc.get_potential_energy(atoms) / len(atoms) == pytest.approx(rose, abs=1e-7)


def test_an_atom_in_line_hides_a_pair_even_with_an_ellipse_of_no_width():
    calc = MODELS["meam"].build()
    calc.set(Cmin=0, A=0)  # Now a pair's energy is independent of all else.
    bonds = 2 * calc.get_potential_energy(dimer(2.0))
    line = Atoms("Si3", [[0, 0, 0], [0, 0, 2], [0, 0, 4]])
    assert calc.get_potential_energy(dimer(4.0)) < -0.01
    assert calc.get_potential_energy(line) == pytest.approx(bonds, abs=1e-12)
    assert np.isfinite(calc.get_forces(line)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rc": 0}, "rc must be positive"),
        ({"re": -1}, "re must be positive"),
        ({"Cmax": 1e6}, "Cmax must be at most 100"),
        ({"Ec": [[4, 3], [2, 4]]}, "they are one number"),
        ({"Cmin": np.arange(8.0).reshape(2, 2, 2)}, "they are one number"),
    ],
)
def test_senseless_parameters_are_neither_used_nor_written(change, message, tmp_path):
    for use in (lambda calc: calc.get_forces(ATOMS), lambda calc: calc.write(tmp_path / "new.meam")):
        calc = MODELS["meam"].build()
        with pytest.raises(ld.Error, match=message):
            calc.set(change)
            use(calc)
    assert not list(tmp_path.iterdir())
