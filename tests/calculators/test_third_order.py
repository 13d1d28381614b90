"""Third-order force constants against differences of the Hessian, and against phono3py's displacements."""

import warnings

import numpy as np
import pytest
from ase import Atoms

from libdescriptor import Coulomb, EnzymeSW, InputError, KernelError, PairPotential, Potential, from_lammps
from libdescriptor.engine import third_order
from tests.calculators.cases import MODELS, STRUCTURES, assert_close, diamond, dimer, models
from tests.calculators.test_relaxation import hybrid


def assert_are_differences(calc, atoms):
    constants = calc.get_force_constants(atoms, order=3)
    move, step = np.random.default_rng(0).normal(size=(len(atoms), 3)), 1e-6
    ahead, behind = atoms.copy(), atoms.copy()
    ahead.positions += step * move
    behind.positions -= step * move
    expected = (calc.get_force_constants(ahead) - calc.get_force_constants(behind)) / (2 * step)
    assert_close(np.einsum("ijkabc,kc->ijab", constants, move), expected, 1e-7)
    assert_close(constants.transpose(2, 1, 0, 5, 4, 3), constants, 1e-11)


@pytest.mark.parametrize("name", models("silicon", among=["silicon", "tersoff", "eam/fs", "snap"]))
@pytest.mark.filterwarnings("ignore:this potential's tables are too rough")
def test_they_are_differences_of_the_hessian(name):
    calc = MODELS[name].build()
    for structure in ("crystal", "slab", "tiny"):
        assert_are_differences(calc, MODELS[name].decorate(STRUCTURES[structure]))


def morse(d, D):
    return D * (np.exp(-2 * (d - 2.4)) - 2 * np.exp(2.4 - d))


@pytest.mark.slow
def test_a_sum_with_a_pair_term_in_python():
    assert_are_differences(EnzymeSW() + PairPotential(morse, 6.5, ["Si"], {"D": 0.3}), STRUCTURES["crystal"])


@pytest.mark.slow
def test_a_hybrid_whose_terms_know_different_elements():
    assert_are_differences(*hybrid())


@pytest.mark.slow
def test_a_table_with_few_digits_gives_a_warning(tmp_path):
    def constants(digits):
        r = np.linspace(2.0, 3.5, 3001)
        forces = 2 * (np.exp(-2 * (r - 2.4)) - np.exp(2.4 - r))
        rows = [f"{k + 1} {x:.4f} {morse(x, 1):.{digits}f} {forces[k]}" for k, x in enumerate(r)]
        (tmp_path / "morse.table").write_text("\n".join(["M", f"N {len(r)}", "", *rows, ""]))
        commands = ["pair_style table spline 3001", f"pair_coeff 1 1 '{tmp_path / 'morse.table'}' M"]
        return from_lammps(commands, species=["Si"]).get_force_constants(dimer(2.6003), order=3)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert constants(16)[1, 1, 1, 2, 2, 2] == pytest.approx(2 * np.exp(-0.2) - 8 * np.exp(-0.4), rel=0.01)
    with pytest.warns(UserWarning, match="tables are too rough"):
        constants(8)


@pytest.mark.slow
def test_phono3py_gets_the_conductivity_of_its_own_displacements():
    pytest.importorskip("phono3py")
    from benchmarks.simulations.statics import by_displacements, conductivity, exactly, silicon_phonons

    ours, theirs = silicon_phonons(2), silicon_phonons(2)
    exactly(ours, EnzymeSW())
    by_displacements(theirs, EnzymeSW())
    assert_close(ours.fc3, theirs.fc3, 2e-3)
    assert conductivity(ours, 7) == pytest.approx(conductivity(theirs, 7), rel=0.005)


def test_rows_are_those_of_the_whole_however_the_work_is_cut(monkeypatch):
    atoms, calc = diamond((2, 2, 1), rattle=0.2), EnzymeSW()
    whole = calc.get_force_constants(atoms, order=3)
    monkeypatch.setattr(third_order, "_COPIES", 20)
    assert_close(calc.get_force_constants(atoms, [17, 2, 17], order=3), whole[[17, 2, 17]], 1e-13)
    assert calc.get_force_constants(atoms, [], order=3).shape == (0, 32, 32, 3, 3, 3)
    for lonely in (Atoms(), dimer(9.0)):
        found = calc.get_force_constants(lonely, order=3)
        assert found.shape == (len(lonely),) * 3 + (3,) * 3 and not found.any()


def test_what_cannot_be_done_is_refused():
    with pytest.raises(InputError, match="order must be 2 or 3"):
        EnzymeSW().get_force_constants(diamond(), order=4)
    with pytest.raises(InputError, match="rows must be"):
        EnzymeSW().get_force_constants(diamond(), [8], order=3)
    with pytest.raises(InputError, match=r"GiB.*rows="):
        EnzymeSW().get_force_constants(diamond(12), order=3)
    with pytest.raises(InputError, match="Coulomb has no third-order"):
        Coulomb({"Na": 1, "Cl": -1}).get_force_constants(dimer(2.5, "NaCl"), order=3)


@pytest.mark.slow
def test_an_infinite_derivative_names_its_atom(tmp_path):
    (tmp_path / "kink.cpp").write_text(
        '#include <cmath>\nextern "C" double energy(int n, const double* r, const int*, int, const double*) {'
        "double e = 0; for (int j = 0; j < n; ++j) e += std::pow(r[3 * j + 2] + 2, 2.5); return e; }"
    )
    atoms = Atoms("Si4", [(9, 0, 0), (9, 0, 1), (0, 0, 0), (0, 0, 2)])
    with pytest.raises(KernelError, match=r"not finite.* at atom 3,"):
        Potential(tmp_path / "kink.cpp", 3.0, ["Si"]).get_force_constants(atoms, order=3)
