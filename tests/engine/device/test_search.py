"""The list on a device: any cell, its skin, its limits, and launches in chunks."""

import re

import numpy as np
import pytest
from ase import Atoms

from libdescriptor import EnzymeSW, InputError
from libdescriptor.compiler.kernels.request import FORCES
from libdescriptor.engine.device.lists import DeviceList
from libdescriptor.engine.device.opening import open_device
from libdescriptor.engine.device.terms import enqueue, evaluate
from tests.calculators.cases import ROOT, SHEAR, diamond, dimer, strained
from tests.engine.device.twins import SHAPES, assert_same, assert_same_results, noise, results


@pytest.mark.parametrize("skin", [0.0, 0.3])
def test_every_shape_alone(device, skin):
    assert_same_results(EnzymeSW(skin=skin), device, SHAPES.values())


def test_every_shape_in_one_batch(device):
    batch = [*SHAPES.values()] * 30
    model = EnzymeSW(device=device).to_model()
    assert model.forces(model.neighbors_of(batch)).energy.shape == (len(batch),)
    assert_same(EnzymeSW(device=device).compute(batch), EnzymeSW().compute(batch))
    assert EnzymeSW(device=device).compute([]) == []
    assert model.forces(model.neighbors_of([Atoms(), Atoms()])).energy.tolist() == [0, 0]


def test_random_cells(device):
    rng, batch = np.random.default_rng(0), []
    for _ in range(150):
        cell = np.diag(rng.choice([2.5, 4, 9, 14, 60], 3)) + rng.uniform(-0.8, 0.8, (3, 3))
        count = min(int(abs(np.linalg.det(cell)) / 25) + 1, 150)
        positions = rng.uniform(-0.2, rng.choice([0.4, 2]), (count, 3)) @ cell
        pbc = rng.random(3) < 0.7
        skew = np.eye(3) + np.triu(rng.integers(-3, 4, (3, 3)), 1) * pbc.all()
        batch.append(Atoms(f"Si{count}", positions, cell=skew @ cell, pbc=pbc))
    assert_same(EnzymeSW(device=device).compute(batch), EnzymeSW().compute(batch))


def test_the_list_lasts_as_long_as_its_skin(device):
    atoms, calc, cpu = diamond(3, rattle=0.2), EnzymeSW(device=device, skin=0.6), EnzymeSW()

    def builds():
        assert_same(results(calc, atoms), results(cpu, atoms))
        return calc._tracker.builds

    assert builds() == 1
    atoms.positions += 0.02 * noise(len(atoms), 3)
    atoms.positions[::3] += atoms.cell[1] - 2 * atoms.cell[2]
    atoms.rotate(40, (1, 2, 3), rotate_cell=True)
    atoms = strained(atoms, SHEAR / 10)
    assert builds() == 1
    atoms.positions[5] += 0.3
    assert builds() == 2
    atoms = strained(atoms, -0.15 * np.eye(3))
    assert builds() == 3
    for each in (calc, cpu):
        each.set(sigma=2.6)
    assert builds() == 4
    atoms.pbc[0] = False
    assert builds() == 5


def test_two_atoms_that_close_in_are_never_missed(device):
    calc, cpu = EnzymeSW(device=device, skin=0.5), EnzymeSW()
    for distance in np.arange(4.4, 2.5, -0.07):
        atoms = Atoms("Si2", [[0, 0, -distance / 2], [0, 0, distance / 2]])
        assert_same(calc.get_forces(atoms), cpu.get_forces(atoms))
    assert 1 < calc._tracker.builds < 6


def test_chunks_add_up(device, monkeypatch):
    monkeypatch.setattr(open_device(device), "workspace", 1 << 18)
    assert_same_results(EnzymeSW(), device, [diamond(9, rattle=0.3)])


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_million_atoms(device):
    if device == "emulated":
        pytest.skip("it is for a GPU")
    assert_same_results(EnzymeSW(), device, [diamond(50, rattle=0.2)])


@pytest.mark.parametrize(
    "atoms",
    [
        dimer(1e-8),
        Atoms("Si2", [[0, 0, 0], [0, 0, 5]], cell=[5, 5, 5], pbc=True),
        dimer(np.nan),
        dimer(1e13),
        Atoms("Si", cell=[0.01] * 3, pbc=True),
        Atoms("Si", cell=[[1, 0, 0], [2, 0, 0], [0, 0, 1]], pbc=True),
        Atoms("Si2100", noise(2100, 3) / 9),
        Atoms("SiC", dimer(2).positions),
    ],
)
def test_bad_structures_get_the_same_errors(device, atoms):
    messages = []
    for calc in (EnzymeSW(), EnzymeSW(device=device)):
        calc.get_forces(dimer(2.0))
        with pytest.raises(InputError) as caught:
            calc.get_forces(atoms)
        messages.append(str(caught.value).replace("atom 1 has", "atom 0 has")[-120:])
        assert calc.get_forces(dimer(2.1))[0, 2] < 0
    assert messages[0] == messages[1]


def test_steps_need_no_wait_and_a_stale_list_does_nothing(device, monkeypatch):
    atoms, model, opened = diamond(2, rattle=0.1), EnzymeSW(device=device).to_model(), open_device(device)
    terms, cells = [kernel.on_device for kernel in model.kernels], opened.upload(atoms.cell.array[None])
    listed = DeviceList(
        opened, np.zeros(64, np.int32), np.ones((1, 3), np.int32), np.array([64], np.int32), 1.0
    )
    listed.move(opened.upload(atoms.positions), cells)
    evaluate(terms, FORCES, listed)

    def step(by):
        atoms.positions[0] += by
        with monkeypatch.context() as patch:
            patch.setattr(opened, "download", None)
            listed.move(opened.upload(atoms.positions), cells)
            found = enqueue(terms, FORCES, listed, sign=-1.0).gradient
        return listed.check(), opened.download(found)

    holds, forces = step(0.1)
    assert holds
    assert_same(forces, EnzymeSW().get_forces(atoms))
    holds, forces = step(0.4)
    assert not holds and not forces.any()
    assert_same(opened.download(evaluate(terms, FORCES, listed).gradient), -EnzymeSW().get_forces(atoms))
    assert listed.builds == 2


def test_the_manual(capsys):
    for page in ("devices.md", "runtime.md"):
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        exec(next(x for x in re.findall(r"```python\n(.*?)```", text, re.DOTALL) if "emulated" in x), {})
    first, second = re.findall(r"-[\d.]+", capsys.readouterr().out)
    assert [float(first) / 8000, float(second)] == pytest.approx([-4.3366] * 2, abs=1e-4)
