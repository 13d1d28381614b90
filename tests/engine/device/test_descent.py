"""`relax` on a device walks the CPU's path."""

import warnings

import numpy as np
import pytest
from ase import Atoms
from ase.constraints import FixAtoms

import libdescriptor as ld
from libdescriptor.engine.device.opening import open_device
from tests.calculators.cases import SHEAR, diamond, dimer, strained
from tests.engine.device.test_kernels import FAULTS
from tests.engine.device.twins import SHAPES, assert_same, noise, on


def starts():
    found = [strained(diamond((k, 1, 1), rattle=0.05 * k), SHEAR / k) for k in range(1, 5)]
    found[1].set_constraint(FixAtoms([0, 5]))
    return [*found, dimer(2.6), *(SHAPES[name] for name in ("wire", "slab", "lone", "empty"))]


def assert_same_ends(device, structures, calc=None, tolerance=1e-7, **options):
    calc = calc or ld.EnzymeSW()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "relaxation failed")
        found, expected = (ld.relax(structures, x, **options) for x in (on(device, calc), calc))
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.info == theirs.info and (ours.calc is None) == (theirs.calc is None)
        if theirs.calc:
            assert_same(*([x.positions, x.cell.array] for x in (ours, theirs)), tolerance)
            for name, value in theirs.calc.results.items():
                np.testing.assert_allclose(ours.calc.results[name], value, rtol=0, atol=100 * tolerance)
    return found


@pytest.mark.parametrize("cell", [False, True])
@pytest.mark.parametrize("steps", [0, 3, 25])
def test_the_path_is_the_cpus(device, cell, steps):
    found = assert_same_ends(device, starts(), fmax=1e-3, cell=cell, steps=steps)
    assert max(x.info["relax_steps"] for x in found) == steps


def test_a_large_structure_forgets_old_steps_and_stays_on_the_device(device, copies):
    atoms, counts = strained(diamond(5, rattle=0.15), SHEAR), []
    for steps in (2, 200):
        copies.clear()
        (end,) = assert_same_ends(device, [atoms], fmax=1e-3, cell=True, pressure=0.02, steps=steps)
        counts.append(sum(size >= len(atoms) for size in copies))
    assert end.info["converged"] and end.info["relax_steps"] > 20 and counts[0] == counts[1]


@pytest.mark.slow
def test_rough_starts_reach_a_minimum(device, monkeypatch):
    """Their searches reject steps, and meet ground that curves down."""
    monkeypatch.setattr(open_device(device), "workspace", 1 << 20)
    rough = [Atoms(f"Si{n}", 1.6 * noise(n, 3)) for n in range(2, 16)]
    assert_same_ends(device, rough, tolerance=1e-6, steps=25)
    for atoms in ld.relax(rough, ld.EnzymeSW(device=device), fmax=1e-4):
        assert atoms.info["converged"]
        assert np.linalg.norm(ld.EnzymeSW().get_forces(atoms), axis=1).max() < 1e-4


def test_failures_cost_the_others_nothing(device):
    lost = diamond()
    lost.positions[3] = np.nan
    bad = [Atoms("Au"), dimer(0.0), lost, strained(diamond(), -0.9 * np.eye(3)), Atoms("Si", pbc=True)]
    found = assert_same_ends(device, [*starts()[:2], *bad, *starts()[2:5]], cell=True, steps=20)
    assert ["relax_error" in x.info for x in found] == [False] * 2 + [True] * 5 + [False] * 3
    with pytest.warns(UserWarning, match="2 of 2"):
        calc = ld.EnzymeSW(device=device, max_neighbors=40)
        crushed, molecule = ld.relax([diamond(), dimer(2.5)], calc, cell=True, pressure=1000.0)
    assert "neighbours" in crushed.info["relax_error"] and "all three" in molecule.info["relax_error"]
    assert crushed.get_volume() < 0.8 * diamond().get_volume()
    assert crushed.get_potential_energy() == pytest.approx(ld.EnzymeSW().get_potential_energy(crushed))


def test_a_kernels_error_names_its_line(device, tmp_path):
    (tmp_path / "faulty.cpp").write_text(FAULTS)
    calc = ld.Potential(tmp_path / "faulty.cpp", 3.0, ["Si"], {"fault": 1, "size": 6})
    sound, failed = assert_same_ends(device, [Atoms("Si2", [[0, 0, 0], [2, 0, 0]]), dimer(2.0)], calc)
    assert sound.info["converged"] and "faulty.cpp:5:" in failed.info["relax_error"]


@pytest.mark.slow
def test_the_hessian_settles_a_thin_wire(device):
    wire = diamond((1, 1, 24), rattle=0.03)
    wire.pbc = False
    end = ld.relax(wire, ld.EnzymeSW(device=device), fmax=1e-7, steps=3000)
    assert end.info["converged"] and end.info["relax_steps"] > 150
    assert np.abs(ld.EnzymeSW().get_forces(end)).max() < 1e-7
