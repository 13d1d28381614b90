"""`compute` against the calculator on one structure at a time."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from libdescriptor import Coulomb, EnzymeSW, InputError, relax
from tests.calculators.cases import MODELS, STRUCTURES, attach, diamond, dimer, models, strained
from tests.warned import user_warnings


def assert_as_alone(calc, structures):
    found = calc.compute(iter(structures))
    assert not calc.results
    for results, atoms in zip(found, (attach(x, calc) for x in structures), strict=True):
        expected = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces()}
        expected |= {"stress": atoms.get_stress()} if atoms.cell.rank == 3 else {}
        assert results.keys() == expected.keys() and isinstance(results["energy"], float)
        for name, value in expected.items():
            np.testing.assert_allclose(results[name], value, rtol=1e-11, atol=1e-11, strict=True)


@pytest.mark.parametrize("name", models("sw", "eam/alloy", among=["sw", "eam/alloy", "snap"]))
@pytest.mark.parametrize("threads", [1, 3])
def test_a_mixed_list(name, threads):
    calc = MODELS[name].build()
    calc.threads = threads
    assert_as_alone(calc, [*map(MODELS[name].decorate, STRUCTURES.values()), Atoms(), Atoms("Ge")] * 40)


def test_one_structure_none_and_edited_parameters():
    calc = EnzymeSW()
    before = calc.compute(dimer(2.4))["energy"]
    calc.parameters["epsilon"] *= 2
    assert calc.compute(dimer(2.4))["energy"] == pytest.approx(2 * before) and calc.compute([]) == []


def test_an_error_names_its_structure():
    with pytest.raises(InputError, match=r"^structure 700 \(counting from 0\): atom 1 is Au"):
        EnzymeSW(threads=1).compute([dimer(2.4)] * 700 + [dimer(2.4, "SiAu")])
    with pytest.raises(InputError, match="got a str"):
        EnzymeSW().compute([dimer(2.4), "Si"])


def test_a_subclass_calculates_in_its_own_way():
    class Raised(EnzymeSW):
        def calculate(self, *arguments):
            super().calculate(*arguments)
            self.results["energy"] += 1

    class Pushed(EnzymeSW):
        def get_forces(self, atoms=None):
            return super().get_forces(atoms) + 1

    for calc in (Raised(), Pushed()):
        assert_as_alone(calc, [dimer(2.4), diamond(rattle=0.1)])


@pytest.mark.parametrize("run", [lambda calc, x: calc.compute(x), lambda calc, x: relax(x, calc, steps=0)])
def test_going_past_a_table_warns_once(run):
    dense = strained(diamond(), -0.6 * np.eye(3))
    with pytest.warns(UserWarning) as caught:
        found = run(MODELS["eam/alloy"].build(), [diamond(), dense, dense])
    assert (
        len(user_warnings(caught)) == 1
        and "density" in str(caught.pop(UserWarning).message)
        and len(found) == 3
    )


@pytest.mark.slow
def test_coulomb():
    salt = bulk("NaCl", "rocksalt", a=5.6)
    salt.set_initial_charges([1, -1])
    weaker = strained(salt, 0.05 * np.eye(3))
    weaker.set_initial_charges([0.5, -0.5])
    assert_as_alone(Coulomb(), [salt, weaker])
