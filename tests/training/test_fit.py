import pickle
import warnings

import ase.io
import numpy as np
import pytest
import scipy.sparse
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

import libdescriptor as ld
from benchmarks.common import lammps
from libdescriptor.training.file_rules import FileRules
from libdescriptor.training.frames import read_labelled
from libdescriptor.training.loss import Weights
from libdescriptor.training.residuals import Residuals
from libdescriptor.training.unknowns import Unknowns
from tests.calculators.cases import DATA, MODELS, assert_close
from tests.training.cases import altered, labelled

TRUTH = {"A": 6.5, "lambda": 26.0, "sigma": 2.12}


def silicon(changes=TRUTH, **options):
    teacher = ld.EnzymeSW()
    teacher.set(changes)
    return labelled(teacher, symbols=("Si",), **options)


def picked(calc, names=TRUTH):
    return {name: calc.parameters[name] for name in names}


@pytest.mark.parametrize("keys", [("energy", "forces", "stress"), ("forces",), ("energy",), ("stress",)])
def test_it_finds_the_parameters_behind_any_labels_with_another_zero(keys):
    start = ld.EnzymeSW()
    fitted = ld.fit(start, silicon(zeros=[-103.0], count=8, keys=keys), parameters=list(TRUTH))
    assert picked(fitted) == pytest.approx(TRUTH, rel=1e-7)
    assert start.parameters == ld.EnzymeSW().parameters
    assert fitted.parameters == start.parameters | picked(fitted)
    result = pickle.loads(pickle.dumps(fitted)).fit_result
    assert result["offsets"] == pytest.approx({"Si": -103.0} if "energy" in keys else {})
    assert result["converged"] and not result["linear"]
    assert tuple(result["errors"]) == keys
    assert max(result["errors"].values()) < 1e-8 < 1e-4 < min(result["errors_before"].values())


def test_files_whose_frames_each_lack_a_label(tmp_path):
    ase.io.write(tmp_path / "a.xyz", silicon(keys=["energy"]))
    ase.io.write(tmp_path / "b.xyz", silicon(keys=["forces"], seed=1))
    fitted = ld.fit(ld.EnzymeSW(), [tmp_path / "a.xyz", tmp_path / "b.xyz"], list(TRUTH))
    assert picked(fitted) == pytest.approx(TRUTH, rel=1e-5)


@pytest.mark.parametrize("offsets", [False, True])
def test_a_linear_fit_minimises_the_stated_loss(offsets):
    """The oracle has its columns from differences of the calculator's own results."""
    frames = silicon(zeros=[0.1])
    frames[0].info["weight"] = 3.0

    def errors(A, strength):
        calc, rows = ld.EnzymeSW(), []
        calc.set({"A": A, "lambda": strength})
        for atoms in frames:
            gap = {key: value - atoms.calc.results[key] for key, value in calc.compute(atoms).items()}
            stress = gap["stress"] * np.sqrt(np.repeat([1, 2], 3) * 50 / 9)
            own = [np.sqrt(7) * gap["energy"] / 8, *np.sqrt(2 / 24) * gap["forces"].ravel(), *stress]
            rows.append(np.sqrt(atoms.info.get("weight", 1)) * np.array(own))
        return np.ravel(rows)

    shift = np.outer([3**0.5, *[1] * 5], np.eye(31)[0]).ravel()
    columns = [errors(1, 0) - errors(0, 0), errors(0, 1) - errors(0, 0), *[shift] * offsets]
    expected = np.linalg.lstsq(np.transpose(columns), -errors(0, 0), rcond=None)[0][:2]
    weights = {"energy_weight": 7, "force_weight": 2, "stress_weight": 50}
    fitted = ld.fit(ld.EnzymeSW(), frames, ["A", "lambda"], offsets=offsets, **weights)
    assert list(picked(fitted, ["A", "lambda"]).values()) == pytest.approx(expected, rel=1e-9)
    assert fitted.fit_result["linear"]


@pytest.mark.parametrize("others", [[], ["sigma"]])
def test_a_bound_that_holds_gives_the_best_of_the_rest(others):
    frames = silicon({"lambda": 26.0})
    fitted = ld.fit(ld.EnzymeSW(), frames, ["lambda", "A", *others], bounds={"lambda": (None, 20)})
    assert fitted.parameters["lambda"] == 20
    assert fitted.fit_result["at_bounds"] == ["lambda"]
    assert fitted.fit_result["linear"] == (not others)
    fixed = ld.fit(ld.EnzymeSW(), frames, ["lambda", "A", *others], bounds={"lambda": (20, 20)})
    assert fitted.parameters == pytest.approx(fixed.parameters, rel=1e-4)


def test_it_keeps_to_what_lammps_allows():
    fitted = ld.fit(ld.EnzymeSW(), silicon({"lambda": -3.0}), "lambda")
    assert fitted.parameters["lambda"] == 0


def test_it_leaves_a_bound_and_wakes_a_parameter_that_had_no_say():
    start, truth = ld.EnzymeSW(), {"lambda": 26.0, "gamma": 1.3}
    start.set({"lambda": 0.0})
    assert picked(ld.fit(start, silicon(truth), list(truth)), truth) == pytest.approx(truth, rel=1e-7)
    assert ld.fit(start, silicon({"lambda": 0.0, "q": 0.2}), "q").parameters["q"] == pytest.approx(0.2)


def test_it_says_what_it_could_not_do():
    with pytest.warns(UserWarning, match="don't depend on 'tol'"):
        assert ld.fit(ld.EnzymeSW(), silicon(), ["A", "tol"]).parameters["tol"] == 0
    with pytest.warns(UserWarning, match="has not converged in 4 steps"):
        assert not ld.fit(ld.EnzymeSW(), silicon(), list(TRUTH), steps=4).fit_result["converged"]
    with pytest.warns(UserWarning, match="2 labels can't determine 3 numbers"):
        ld.fit(ld.EnzymeSW(), silicon(count=2, keys=["energy"]), list(TRUTH))


def test_ctrl_c_gives_the_best_so_far(monkeypatch):
    calls, jacobian = [], Residuals.jacobian

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return jacobian(*arguments)

    monkeypatch.setattr(Residuals, "jacobian", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        result = ld.fit(ld.EnzymeSW(), silicon(), list(TRUTH)).fit_result
    assert not result["converged"]
    assert 0 < result["errors"]["forces"] < 0.2 * result["errors_before"]["forces"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parameters": []}, "say which to fit.*epsilon, sigma"),
        ({"parameters": ["sigmas"]}, "did you mean 'sigma'"),
        ({"parameters": [3]}, "must be a string"),
        ({"parameters": {"A": (0, 1)}}, "list of names"),
        ({"parameters": ["A[0]"]}, "A is one number"),
        ({"parameters": ["tol"]}, "don't depend on 'tol'"),
        ({"bounds": {"B": (0, 1)}}, "'B' has bounds, but is not among"),
        ({"bounds": {"A": (2, 1)}}, "A can't be at least 2 and at most 1"),
        ({"bounds": {"A": (None, -1)}}, "A can't be at least 0"),
        ({"bounds": {"A": (1, 1)}}, "nothing is left"),
        ({"bounds": {"A": 3}}, "must be .lowest, highest"),
        ({"bounds": {"A": (np.nan, 1)}}, "must be .lowest, highest"),
        ({"bounds": [(0, 1)]}, "must be a dictionary"),
        ({"force_weight": -1}, "must not be negative"),
        ({"energy_weight": 0, "force_weight": 0, "stress_weight": 0}, "nothing to fit"),
        ({"forces_weight": 1}, "did you mean 'force_weight'"),
        ({"steps": 0}, "steps"),
        ({"frames": []}, "no frames"),
        ({"frames": [bulk("Si")]}, "frame 0.* no energy"),
        ({"calc": EMT()}, "not a EMT"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ld.InputError, match=message):
        ld.fit(**{"calc": ld.EnzymeSW(), "frames": silicon(count=2), "parameters": ["A"]} | arguments)


@pytest.mark.parametrize("bad", [Atoms("C"), Atoms("Si2")])
def test_a_frame_that_the_model_refuses_is_named(bad):
    bad.calc = SinglePointCalculator(bad, energy=0.0)
    with pytest.raises(ld.Error, match=r"frame 2 \(counting from 0\)"):
        ld.fit(ld.EnzymeSW(), [*silicon(count=2), bad], "A")


def test_jacobians_by_rows_and_by_columns_equal_finite_differences():
    calc, generator = ld.EnzymeSW(), np.random.default_rng(0)
    frames = read_labelled([*silicon(count=2), *silicon(count=1, keys=["forces"])], {})[0]
    residuals = Residuals(model := calc.to_model(), frames, Weights(30, 1, 10))
    directions, start = generator.normal(size=(11, 40)) * (np.arange(11) < 9)[:, None], model.parameters
    by_rows, by_columns = (residuals.jacobian(scipy.sparse.csc_matrix(directions[:, :n])) for n in (40, 3))
    assert_close(by_rows[:, :3], by_columns, 1e-12)
    sides = []
    for step in (1e-6, -1e-6):
        model.set_parameters(start + step * directions[:, 0])
        sides.append(residuals.values())
    assert_close(by_columns[:, 0], (sides[0] - sides[1]) / 2e-6, 1e-7)


def assert_lammps_agrees(case, calc, atoms, path):
    calc.write(path)
    commands = [case.commands[0], f"pair_coeff * * {path} Si Ge"]
    for ordered in (atoms, atoms[::-1]):
        assert_close(lammps.evaluate(ordered, commands, case.types)["forces"], calc.get_forces(ordered), 1e-9)


@pytest.mark.slow
def test_lammps_runs_the_fit_of_an_alloy(tmp_path):
    frames = labelled(MODELS["tersoff"].build())
    with pytest.warns(UserWarning, match="has not converged"):
        fitted = ld.fit(MODELS["sw"].build(), frames, ["sigma", "B", "A", "costheta0", "lambda"], steps=12)
    assert fitted.fit_result["errors"]["forces"] < 0.9 * fitted.fit_result["errors_before"]["forces"]
    assert_lammps_agrees(MODELS["sw"], fitted, frames[2], tmp_path / "fitted")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tersoff", "tersoff/zbl", "tersoff/mod/c", "vashishta", "edip"])
def test_lammps_runs_any_move_of_the_unknowns(tmp_path, name):
    calc = MODELS[name].build()
    (atoms,) = labelled(calc, 1)
    exponents = {"m", "beta", "beta_ters"} if "tersoff" in name else set()
    unknowns = Unknowns(calc.to_model(), FileRules(calc), calc.parameters.keys() - exponents, None, [atoms])
    moved = unknowns.start * np.random.default_rng(0).uniform(1, 1.02, len(unknowns.start))
    assert unknowns.allows(moved)
    calc.set(unknowns.values(moved))
    assert_lammps_agrees(MODELS[name], calc, atoms, tmp_path / "moved")


@pytest.mark.slow
def test_an_index_picks_entries_and_their_twins():
    start = MODELS["sw"].build()
    fitted = ld.fit(start, labelled(altered(start, ["B"])), ["B[0, 1, 1]"])
    changed = np.argwhere(fitted.parameters["B"] != start.parameters["B"])
    assert changed.tolist() == [[0, 1, 1], [1, 0, 0]]
    with pytest.raises(ld.InputError, match=r"B has shape \(2, 2, 2\)"):
        ld.fit(start, labelled(start), "B[2]")


@pytest.mark.slow
def test_snap_is_solved_directly_with_its_own_zeros_and_runs_in_lammps(tmp_path):
    teacher, start = (ld.SNAP(DATA / "SiGe.snap") for _ in range(2))
    names = [name for name in ("beta", "alpha") if name in start.parameters]
    start.set(dict.fromkeys(names, 0.0))
    frames = labelled(teacher, 21, zeros=(-100, -2000))
    fitted = ld.fit(start, frames[1:], names)
    assert fitted.fit_result["linear"]
    assert not any(fitted.fit_result["offsets"].values())
    fitted.write(tmp_path / "fitted.snap")
    commands = [f"shell cd {tmp_path}", "include fitted.snap"]
    found = lammps.evaluate(frames[0], commands, fitted.species)
    assert_close(found["forces"], frames[0].get_forces(), 1e-5)
    assert found["energy"] == pytest.approx(frames[0].get_potential_energy(), abs=1e-4)


@pytest.mark.slow
def test_a_sum_keeps_its_pairs_symmetric_and_its_charges_neutral():
    def build(charge, A):
        def repulsion(d, A):
            return A * np.exp(-d / 0.3)

        pairs = ld.PairPotential(repulsion, 4.0, ["Mg", "O"], {"A": A})
        return pairs + ld.Coulomb({"Mg": charge, "O": -charge})

    truth, frames = build(1.4, [[300, 900], [900, 2000]]), []
    for seed in range(3):
        frames.append(atoms := bulk("MgO", "rocksalt", a=4.1 + seed / 10, cubic=True))
        atoms.rattle(0.1, seed=seed)
        atoms.calc = SinglePointCalculator(atoms, **truth.compute(atoms))
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # Of a net charge.
        fitted = ld.fit(build(2.0, np.full((2, 2), 500)), frames, ["0.A", "1.charges"])
    for name in ("0.A", "1.charges"):
        assert_close(fitted.parameters[name], truth.parameters[name], 1e-6)
    fitted = ld.fit(build(1.4, np.full((2, 2), 500)), frames, "0.A")
    assert_close(fitted.parameters["0.A"], truth.parameters["0.A"], 1e-6)
