"""The pair styles against their formulas in NumPy, and whole scripts against a running LAMMPS."""

import pickle

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.neighborlist import neighbor_list
from scipy.special import erfc

from benchmarks.common.lammps import Lammps, potential_file
from benchmarks.common.models import published
from benchmarks.common.worker import WorkerError
from libdescriptor import Coulomb, InputError, KernelError, from_lammps
from libdescriptor.calculators.lammps import from_script
from tests.calculators.cases import DATA, SHEAR, strained

SALT = ["Na", "Cl"]
LJ = "pair_coeff 1 1 0.1 2 4.5;pair_coeff 2 2 0.025 2.4;pair_modify shift yes"
BORN = "pair_coeff * * 0.3 0.3 2.5 1 0.5;pair_modify shift yes"
SET = "set type 1 charge 0.8;set type 2 charge -0.8"
CHARGES = np.tile([1, -1, 0.5, -0.5], 4)


def build(text, types=SALT, **options):
    return from_lammps(text.split(";"), types, **options)


def crystal(types=SALT, a=4.6, charges=None):
    atoms = strained(bulk("NaCl", "rocksalt", a=a, cubic=True).repeat((2, 1, 1)), SHEAR)
    atoms.symbols = [types[k % len(types)] for k in range(len(atoms))]
    atoms.rattle(0.1, seed=1)
    atoms.set_initial_charges(charges)
    return atoms


def summed(atoms, function, cutoffs):
    """function(r, kind): `kind` is 0, 1 or 2 for Na Na, Na Cl and Cl Cl."""
    i, j, r = neighbor_list("ijd", atoms, max(cutoffs))
    kind = (atoms.numbers[i] == 17).astype(int) + (atoms.numbers[j] == 17)
    return np.sum(function(r, kind) * (r < np.take(cutoffs, kind))) / 2


def morse(r):
    return 0.3 * (np.exp(-3 * (r - 2.5)) - 2 * np.exp(-1.5 * (r - 2.5)))


@pytest.fixture
def table(tmp_path):
    """Of `morse`, at uneven distances."""
    r = 1 + 4 * np.linspace(0, 1, 1500) ** 1.5
    rows = np.transpose([np.arange(len(r)) + 1, r, morse(r), -morse(r + 1e-20j).imag / 1e-20])
    np.savetxt(tmp_path / "morse.table", rows, ["%d", *["%.17g"] * 3], header=f"M\nN {len(r)}\n", comments="")
    entry = f"{tmp_path}/morse.table M"
    return f"pair_style table spline 20000;pair_coeff * * {entry};pair_coeff 2 1 {entry} 4"


@pytest.mark.parametrize(
    ("mix", "epsilon", "mean"),
    [
        ("geometric", 0.05, lambda a, b: (a * b) ** 0.5),
        ("arithmetic", 0.05, lambda a, b: (a + b) / 2),
        ("sixthpower", 0.1 * 4.8**3 / (2**6 + 2.4**6), lambda a, b: ((a**6 + b**6) / 2) ** (1 / 6)),
    ],
)
def test_lennard_jones_is_mixed_and_shifted(mix, epsilon, mean):
    atoms, cutoffs = crystal(), np.array([4.5, mean(4.5, 6), 6])

    def energy(r, kind):
        x = np.take([2, mean(2, 2.4), 2.4], kind) / r
        return 4 * np.take([0.1, epsilon, 0.025], kind) * (x**12 - x**6)

    expected = summed(atoms, lambda r, kind: energy(r, kind) - energy(cutoffs[kind], kind), cutoffs)
    for units, unit in (("metal", 1), ("real", 23.060549)):
        calc = build(f"units {units};pair_style lj/cut 6;{LJ};pair_modify mix {mix}")
        assert calc.get_potential_energy(atoms) == pytest.approx(expected / unit, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("morse 5;pair_coeff * * 0.3 1.5 2.5", morse),
        ("buck 5;pair_coeff * * 900 0.3 20", lambda r: 900 * np.exp(-r / 0.3) - 20 / r**6),
        (
            "born 5;pair_coeff * * 0.3 0.4 2.5 3 0.5",
            lambda r: 0.3 * np.exp((2.5 - r) / 0.4) - 3 / r**6 + 0.5 / r**8,
        ),
        ("zero 5;pair_coeff * *", lambda r: 0 * r),
    ],
)
def test_formulas(text, function):
    atoms = crystal()
    expected = summed(atoms, lambda r, _: function(r), [5] * 3)
    assert build(f"pair_style {text}").get_potential_energy(atoms) == pytest.approx(expected, rel=1e-12)


def test_a_table_is_its_function(table, tmp_path):
    atoms, calc = crystal(), build(table)
    exact = build("pair_style morse 5;pair_coeff * * 0.3 1.5 2.5;pair_coeff 1 2 0.3 1.5 2.5 4")
    assert calc.get_potential_energy(atoms) == pytest.approx(exact.get_potential_energy(atoms), abs=1e-9)
    np.testing.assert_allclose(calc.get_forces(atoms), exact.get_forces(atoms), atol=1e-7)
    with pytest.raises(KernelError, match="closer than the first distance"):
        calc.get_forces(Atoms("Na2", [(0, 0, 0), (0, 0, 0.9)]))
    with pytest.raises(InputError, match="within its table"):
        calc.set(cutoff=5.1)
    calc.parameters["Na-Cl"] *= 1.5
    calc.write(tmp_path / "new.lmp")
    np.testing.assert_allclose(
        from_script(tmp_path / "new.lmp").get_forces(atoms), calc.get_forces(atoms), atol=1e-12
    )


@pytest.mark.parametrize(
    ("sets", "charges"),
    [
        (SET, np.tile([0.8, -0.8], 8)),
        ("", CHARGES),
        ("set type 1 charge 0.8", np.tile([0.8, -1, 0.8, -0.5], 4)),
    ],
)
def test_damped_charges_come_from_the_script_or_the_atoms(sets, charges):
    atoms = crystal(charges=CHARGES)
    i, j, r = neighbor_list("ijd", atoms, 6)
    tilt = erfc(1.2) / 36 + 0.4 / np.pi**0.5 * np.exp(-1.44) / 6
    offset = erfc(1.2) / 6 + 6 * tilt
    pairs = charges[i] * charges[j] * (erfc(0.2 * r) / r - offset + tilt * r)
    expected = np.bincount(i, pairs) / 2 - (offset / 2 + 0.2 / np.pi**0.5) * charges**2
    atoms.calc = build(f"pair_style hybrid/scaled -2 coul/dsf 0.2 6;pair_coeff * * coul/dsf;{sets}")
    np.testing.assert_allclose(atoms.get_potential_energies(), -2 * 14.399645 * expected, rtol=1e-11)


def test_hybrids_take_the_pairs_that_they_are_given(tmp_path):
    atoms, shift = crystal(), "pair_modify pair lj/cut shift yes"
    own = "pair_coeff * * lj/cut 0.1 2;pair_coeff 1 2 none;pair_coeff 1 * morse 0.3 1.5 2.5"
    lj = build("pair_style lj/cut 6;pair_coeff * * 0.1 2;pair_coeff 1 2 0 0;pair_modify shift yes")
    text = f"variable f equal 1/4;pair_style hybrid/scaled 2 lj/cut 6 v_f morse 5;{own};{shift}"
    calc = pickle.loads(pickle.dumps(build(text, threads=1)))
    expected = 2 * lj.get_potential_energy(atoms) + summed(atoms, lambda r, _: morse(r), [5, 5, 0]) / 4
    assert calc.get_potential_energy(atoms) == pytest.approx(expected, rel=1e-12)
    calc.set({"1.D0": 0.2})
    calc.write(tmp_path / "a b.lmp")
    np.testing.assert_allclose(
        from_script(tmp_path / "a b.lmp").get_forces(atoms), calc.get_forces(atoms), atol=1e-13
    )
    with pytest.raises(InputError, match="one number"):
        lj.set(sigma=[[1, 2], [3, 4]])


def test_long_range_charges_are_coulombs():
    atoms, text = (
        crystal(charges=CHARGES),
        "pair_style hybrid coul/long 6 zero 3;pair_coeff * * zero;pair_coeff * * coul/long",
    )
    assert build(f"{text};{SET}").parameters["0.charges"].tolist() == [0.8, -0.8]
    expected = Coulomb(np.tile([0.75, -1, 0.75, -0.5], 4)).get_forces(atoms)
    np.testing.assert_allclose(
        build(f"{text};set type 1 charge 0.75").get_forces(atoms), expected, atol=1e-12
    )
    with pytest.raises(InputError, match="Na and Cl have charges, but no coul/long"):
        build(f"{text};pair_coeff 1 2 zero").get_forces(atoms)


@pytest.mark.slow
def test_a_file_that_states_no_units_has_those_of_the_script():
    commands = ["pair_style sw", f"pair_coeff * * {DATA}/SiGe.sw Si Ge"]
    atoms, types = crystal(["Si", "Ge"]), ["Si", "Ge"]
    with Lammps(atoms, commands, types, preamble=["units real"]) as lammps:
        expected = lammps.results()["forces"] / 23.060549
    np.testing.assert_allclose(from_lammps(["units real", *commands]).get_forces(atoms), expected, atol=1e-12)


def assert_as_in_lammps(text, types, atoms, tmp_path, accuracy=1e-10):
    """Both the commands, and those that we write."""
    atoms.calc = build(text, types)
    # With trimmed lists, LAMMPS may run a style on a pair of `none`, with coefficients that it never set.
    scripts = [[*text.split(";"), *["pair_modify neigh/trim no"] * (" none" in text)]]
    if atoms.calc.name in ("styles", "pairformula", "pairtable", "zbl"):
        atoms.calc.write(tmp_path / "written")
        scripts.append([f"shell cd {tmp_path}", "include written"])
    for script in scripts:
        charges = [f"set atom {k} charge {q}" for k, q in enumerate(atoms.get_initial_charges(), 1)]
        with Lammps(atoms, charges + script, types, preamble=["units metal", "atom_style charge"]) as lammps:
            expected = lammps.results()
        # The oracle adds up the atoms' stresses, which hdnnp doesn't give.
        for name in ("energy", "forces", *["stress"] * ("hdnnp" not in text)):
            bound = accuracy * max(1, np.abs(expected[name]).max())
            np.testing.assert_allclose(
                atoms.calc.get_property(name, atoms), expected[name], 0, bound, err_msg=text
            )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "accuracy"),
    [
        (f"lj/cut/opt 6;{LJ};pair_style lj/cut/opt 5", 1e-10),
        ("zbl 2 3;pair_coeff 1 1 11 11;pair_coeff 2 2 17 17", 1e-10),
        (f"born/coul/dsf 0.2 5 7;{BORN};{SET}", 1e-6),
        (f"lj/cut/coul/dsf 0.2 5;{LJ};set type 1 charge 0.4", 1e-6),
        ("hybrid coul/dsf 0.2 6 zero 3;pair_coeff * * zero;pair_coeff 1 1 coul/dsf", 1e-6),
        (f"born/coul/long 5 7;{BORN};kspace_style ewald 1e-9", 1e-5),
        (f"buck/coul/long 5 7;pair_coeff * * 900 0.3 20;{SET};kspace_style ewald 1e-9", 1e-5),
        (f"hybrid sw lj/cut 5;pair_coeff * * sw {DATA}/SiGe.sw Si Ge;pair_coeff 1 2 lj/cut 0.1 2", 1e-10),
    ],
)
def test_styles_in_lammps(text, accuracy, tmp_path):
    assert_as_in_lammps(f"pair_style {text}", SALT, crystal(charges=CHARGES), tmp_path, accuracy)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["hybrid", "hybrid/overlay", "hybrid/scaled 0.5"])
@pytest.mark.parametrize(
    ("style", "line"),
    [("zbl 2 3", "zbl 5 5"), ("lj/cut 6", "lj/cut 0.1 2"), ("sw", f"sw {DATA}/SiGe.sw Si Ge")],
)
def test_a_gap_between_two_types_of_one_style_stays_a_gap_when_written(kind, style, line, tmp_path):
    text, types = f"pair_style {kind} {style};pair_coeff * * {line};pair_coeff 1 2 none", ["Si", "Ge"]
    assert_as_in_lammps(text, types, atoms := crystal(types), tmp_path)
    apart = [atoms.calc.get_potential_energy(atoms[atoms.symbols == symbol]) for symbol in types]
    assert from_script(tmp_path / "written").get_potential_energy(atoms) == pytest.approx(
        sum(apart), rel=1e-12
    )


@pytest.mark.slow
def test_tables_in_lammps(table, tmp_path):
    assert_as_in_lammps(table, SALT, crystal(), tmp_path, 1e-7)
    entry = table.split(";")[1].removeprefix("pair_coeff * *")
    both = f"hybrid/overlay coul/long 5 table spline 20000 pppm;pair_coeff * * coul/long;{SET}"
    text = f"pair_style {both};pair_coeff 1 2 table {entry};kspace_style ewald 1e-9"
    assert_as_in_lammps(text, SALT, crystal(), tmp_path, 1e-5)
    script, types = potential_file("W_2940_2017_2_He_JW2013.snap"), ["W", "He"]
    atoms = crystal(types, 5.2)
    with Lammps(atoms, [f"shell cd {script.parent}", f"include {script}"], types) as lammps:
        expected = lammps.results()["energy"]
    assert from_script(script, types).get_potential_energy(atoms) == pytest.approx(expected, abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("style", "line", "types"),
    [
        ("eam", "1 1 eam {0}/Cu_u3.eam;pair_coeff 2 2 eam {0}/Ni_u3.eam;pair_coeff 1 2 none", ["Cu", "Ni"]),
        ("tersoff", "* * tersoff {0}/SiCGe.tersoff NULL Si(D)", ["Ar", "Si"]),
        (
            "hdnnp 5.51 dir {1}/Si_n2p2 cflength 1.8897 cfenergy 0.03675 showew no maxew 9999",
            "* * hdnnp Si",
            ["Si"],
        ),
    ],
)
def test_files_in_lammps(style, line, types, tmp_path):
    text = f"pair_style hybrid/overlay {style} zbl 2 3;pair_coeff {line};pair_coeff * * zbl 5 5"
    text = text.format(potential_file(), "{1}" in text and published())
    assert_as_in_lammps(text, types, crystal(types, 5.0), tmp_path, 1e-8)


@pytest.mark.slow
def test_random_hybrids_in_lammps(tmp_path):
    """Where LAMMPS lacks coefficients we do too, and the rest has its energy."""
    rng, outcomes = np.random.default_rng(0), []
    rows = {"lj/cut 6": "0.1 2", "lj/cut 5": "0.2 1.8 4", "morse 5": "0.3 1.5 2.5", "zbl 2 3": "5 5"}
    for kind in ["hybrid", "hybrid/overlay", "hybrid/scaled"] * 30:
        styles = rng.choice(list(rows), rng.integers(1, 3), replace=False).tolist()
        names = [x.split()[0] for x in styles]
        names = [f"{x} {k}" for k, x in enumerate(names, 1)] if names == ["lj/cut"] * 2 else names
        choices = [f"{name} {rows[style]}" for name, style in zip(names, styles, strict=True)]
        lines = [
            f"pair_style {kind} " + " ".join(f"{rng.normal()} " * ("scaled" in kind) + x for x in styles)
        ]
        for choice in rng.permutation([*choices, *rng.choice([*choices, *choices, "none"], 2)]):
            pair = rng.choice(["1 1", "1 1", "1 1", "2 2", "2 2", "2 2", "2 1", "* *", "1 *", "*2 2"])
            lines.append(f"pair_coeff {pair} {choice}")
        lines.append(f"pair_modify {rng.choice(['', f'pair {names[0]}'])} shift yes mix arithmetic")
        try:
            assert_as_in_lammps(";".join(lines), SALT, crystal(), tmp_path)
            outcomes.append("equal")
        except WorkerError as error:  # We let a style be overridden everywhere.
            assert "is not used" in str(error)
        except InputError:
            with (
                pytest.raises(WorkerError, match=r"coeffs|not used"),
                Lammps(crystal(), lines, SALT) as lammps,
            ):
                lammps.results()
            outcomes.append("refused")
    assert outcomes.count("equal") > 30 and outcomes.count("refused") > 5


@pytest.mark.slow
@pytest.mark.parametrize("style", ["table", "coul/dsf", "lj/cut/coul/dsf"])
def test_second_derivatives_and_parameter_gradients(style, table):
    texts = {"table": table, "coul/dsf": "pair_style coul/dsf 0.2 6;pair_coeff * *"}
    atoms, rng = crystal(charges=CHARGES), np.random.default_rng(0)
    atoms.calc = calc = build(texts.get(style, f"pair_style {style} 0.2 6;{LJ};{SET}"))
    step, moved = rng.normal(size=(len(atoms), 3)), [atoms.copy(), atoms.copy()]
    for copy, sign in zip(moved, (1, -1), strict=True):
        copy.positions += sign * 1e-6 * step
    slope = (calc.get_forces(moved[1]) - calc.get_forces(moved[0])) / 2e-6
    np.testing.assert_allclose(calc.get_hessian(atoms) @ step.ravel(), slope.ravel(), atol=1e-5)
    np.testing.assert_allclose(calc.hvp(atoms, step), slope, atol=1e-5)
    gradient, start = calc.parameter_gradient(atoms, forces=step), pickle.loads(pickle.dumps(calc.parameters))
    for name in (x for x in start if (style, x) != ("table", "cutoff")):
        ends = []
        for factor in (1 + 1e-6, 1 - 1e-6):
            calc.set(start | {name: start[name] * factor})
            ends.append(calc.get_potential_energy(atoms) + np.sum(step * calc.get_forces(atoms)))
        assert np.sum(gradient[name] * start[name]) == pytest.approx(
            (ends[0] - ends[1]) / 2e-6, rel=1e-6, abs=1e-6
        )
