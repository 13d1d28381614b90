"""Against a running LAMMPS, with the files that come with it. Skipped where either is absent."""

import os

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.data import atomic_numbers, covalent_radii
from ase.md.verlet import VelocityVerlet
from ase.neighborlist import neighbor_list

from benchmarks.common import lammps
from benchmarks.common.lammps import potential_file
from benchmarks.common.peers import Missing
from benchmarks.common.worker import WorkerError
from libdescriptor import (
    ADP,
    EAM,
    EDIP,
    MEAM,
    SNAP,
    EnzymeSW,
    FileFormatError,
    InputError,
    Tersoff,
    Vashishta,
    load,
)
from libdescriptor.formats.meam_library import Library
from tests.calculators.cases import MODELS, SHEAR, STRUCTURES, assert_close, attach, diamond, dimer, strained

pytestmark = pytest.mark.slow

STYLES = {
    ".sw": (EnzymeSW, "sw"),
    ".tersoff": (Tersoff, "tersoff"),
    ".zbl": (Tersoff, "tersoff/zbl"),
    ".mod": (Tersoff, "tersoff/mod"),
    ".modc": (Tersoff, "tersoff/mod/c"),
    ".vashishta": (Vashishta, "vashishta"),
    ".edip": (EDIP, "edip/multi"),
    ".adp": (ADP, "adp"),
    ".he": (EAM, "eam/he"),
    ".eam": (EAM, "eam"),
    ".alloy": (EAM, "eam/alloy"),
    ".fs": (EAM, "eam/fs"),
    ".snap": (SNAP, "snap"),
}
# Where LAMMPS's result depends on the order of atoms, it gets the file that `write` makes.
UNEQUAL = {"CdTeZnSeHgS0.sw", "SiC_1989.tersoff", "SiC_1994.tersoff"}
REFUSED = {
    "W_2940_2017_2_He_JW2013.snap": (SNAP, "table"),
    "Si_1.meam.spline": (load, "meam/spline"),
    "TiO.meam.spline": (load, "meam/spline"),
    "Ti.meam.sw.spline": (load, "meam/sw/spline"),
    "SiC.gw.zbl": (load, "gw/zbl"),
}
# Each parameter file's labels in library.meam.
MEAM_LABELS = {"AlSiMgCuFe": "AlS SiS MgS CuS FeS", "Cu": "Cu", "Ni": "Ni4", "SiC": "Si C", "WL": "WL"}
LABELS = [{"Si": "Si(B)"}, {"Si": "Si(C)"}, {"Si": "Si(D)", "C": "C"}, {"Si": "Si(D)", "Ge": "Ge"}]


def shipped():
    try:
        names = sorted(path.name for path in potential_file().iterdir() if path.suffix in STYLES)
    except Missing as missing:
        return [pytest.param("", None, marks=pytest.mark.skip(reason=str(missing)))]
    return [
        (name, labels)
        for name in names
        if name not in REFUSED
        for labels in (LABELS if name == "SiCGe.tersoff" else [None])
    ]


def alloy(species, metal, seed):
    """A rattled, sheared cell with a random mixture of the species, at about their natural spacing."""
    bond = 2 * np.mean([max(covalent_radii[atomic_numbers[symbol]], 0.9) for symbol in species])
    lattice = bulk("Cu", a=bond * 2**0.5 * 0.97, cubic=True) if metal else diamond(a=bond * 4 / 3**0.5)
    atoms = strained(lattice.repeat((2, 2, 2) if metal else (2, 2, 1)), SHEAR)
    rng = np.random.default_rng(seed)
    atoms.symbols = list(rng.permutation(np.resize(species, len(atoms))))
    atoms.positions += rng.normal(0, 0.1 if metal else 0.2, (len(atoms), 3))
    return atoms


def assert_equals_lammps(calc, atoms, commands, types, tolerance=1e-9):
    # In MEAM, atoms past the cutoff screen only if LAMMPS's list holds them.
    with lammps.Lammps(atoms, commands, types, skin=1.0) as peer:
        expected = peer.results()
    for name in ("energy", "forces", "stress"):
        if name == "energy" and abs(expected[name]) < 1e-14:  # SNAP's lone atom: 0, but for rounding.
            assert abs(calc.get_potential_energy(atoms)) < 1e-14
        elif name in expected:
            assert_close(calc.get_property(name, atoms), expected[name], tolerance)


def commands_for(path, labels):
    style = STYLES[path.suffix][1]
    if style == "snap":
        return [f"shell cd {path.parent}", f"include {path.name}", f"shell cd {os.getcwd()}"]
    return [f"pair_style {style}", f"pair_coeff * * {path} {'' if style == 'eam' else ' '.join(labels)}"]


@pytest.mark.filterwarnings("ignore:an atom's density", "ignore:.*ignoring numbers")
@pytest.mark.parametrize(("name", "labels"), shipped(), ids=str)
def test_every_shipped_file_equals_lammps(name, labels, tmp_path):
    lammps.python()
    path = potential_file(name)
    calc = load(path, elements=labels)
    assert type(calc) is STYLES[path.suffix][0]
    species = list(labels or calc.species)
    if name in UNEQUAL:
        if name == "SiC_1994.tersoff":
            calc.parameters["D"][0, 1, 1] = calc.parameters["D"][1, 0, 0]
        calc.write(path := tmp_path / name)
    cells = (alloy(species, isinstance(calc, EAM | ADP | SNAP), seed) for seed in range(1000))
    atoms = next(atoms for atoms in cells if not has_pair_past_the_table(calc, atoms))
    for each in (atoms, *small(species)):
        assert_equals_lammps(
            calc, each, commands_for(path, labels.values() if labels else species), species, 1e-8
        )


def small(species):
    """A dimer, and a lone atom."""
    return Atoms([species[0], species[-1]], [[0, 0, 0], [1.1, 1.2, 1.3]]), Atoms(species[-1:])


@pytest.mark.parametrize(("name", "labels"), MEAM_LABELS.items())
def test_every_shipped_meam_file_equals_lammps(name, labels, tmp_path):
    library, path = potential_file("library.meam"), potential_file(f"{name}.meam")
    assert {x.stem for x in path.parent.glob("*.meam")} == {*MEAM_LABELS, "library"}
    commands = ["pair_style meam", f"pair_coeff * * {library} {labels} {path} {labels}"]
    calc = load([library, path], labels.split())
    for atoms in (alloy(calc.species, name != "SiC", 0), *small(calc.species)):
        assert_equals_lammps(calc, atoms, commands, calc.species, 1e-6)

    calc.set(Ec=0.9 * calc.parameters["Ec"], Cmin=0.8 * calc.parameters["Cmin"])
    calc.write(new := tmp_path / "new.meam", library := tmp_path / "library")
    symbols = " ".join(calc.species)
    commands[1] = f"pair_coeff * * {library} {symbols} {new} {symbols}"
    assert_equals_lammps(calc, alloy(calc.species, name != "SiC", 1), commands, calc.species, 1e-6)


def test_every_element_of_the_meam_library_equals_lammps():
    library, compared = potential_file("library.meam"), 0
    for label in Library(library).entries:
        commands = ["pair_style meam", f"pair_coeff * * {library} {label} NULL {label}"]
        try:
            calc = MEAM(library, [label], elements={"Si": label})
        except FileFormatError:
            with pytest.raises(WorkerError):
                lammps.evaluate(Atoms("Si"), commands)
            continue
        atoms = STRUCTURES["melt"]
        atoms = strained(atoms, (calc.parameters["re"].item() / 2.1 - 1) * np.eye(3))
        assert_equals_lammps(calc, atoms, commands, ["Si"], 1e-5)
        compared += 1
    assert compared > 40


def test_edip_equals_the_style_that_interpolates():
    path = potential_file("Si.edip")
    commands = ["pair_style edip", f"pair_coeff * * {path} Si"]
    assert_equals_lammps(load(path), alloy(["Si"], False, 0), commands, ["Si"], 1e-6)


def has_pair_past_the_table(calc, atoms):
    """Between the end of an EAM table and the cutoff, LAMMPS's forces are not the slope of its energy."""
    if not isinstance(calc, EAM | ADP):
        return False
    end = calc.dr * (calc.parameters["rphi"].shape[1] - 1)
    return (neighbor_list("d", atoms, calc.cutoff) > end).any()


@pytest.mark.parametrize("name", ["Si.sw", "GaN.sw", "CdTe.sw"])
def test_sw_on_every_kind_of_structure(name):
    path = potential_file(name)
    calc = EnzymeSW(path)
    for structure in STRUCTURES.values():
        atoms = structure.copy()
        atoms.symbols = list(np.resize(calc.species, len(atoms)))
        assert_equals_lammps(calc, atoms, commands_for(path, calc.species), calc.species)


@pytest.mark.parametrize("name", REFUSED)
def test_unsupported_styles_are_refused_even_when_renamed(name, tmp_path):
    reader, style = REFUSED[name]
    (tmp_path / "renamed").write_bytes(potential_file(name).read_bytes())
    for path in (potential_file(name), tmp_path / "renamed"):
        with pytest.raises(FileFormatError, match=style):
            reader(path)


def test_known_energies():
    tantalum = SNAP(potential_file("Ta06A.snap"))
    assert tantalum.get_potential_energy(Atoms("Ta")) == pytest.approx(-8.37439, abs=1e-5)
    assert tantalum.get_potential_energy(bulk("Ta", a=3.316)) == pytest.approx(-11.85157, abs=1e-5)
    tantalum.set(beta=0)
    assert tantalum.get_potential_energy(dimer(2, "Ta2")) == pytest.approx(11.71106856, abs=1e-8)

    files = [potential_file(f"InP_JCPA2020.{kind}") for kind in ("snapcoeff", "snapparam")]
    phosphide = SNAP(*files, elements=["P", "In"]).get_potential_energy(bulk("InP", "zincblende", a=5.83))
    assert phosphide / 2 == pytest.approx(-5.797521913, abs=1e-9)

    nitride = EnzymeSW(potential_file("GaN.sw"))
    nitride.parameters["epsilon"][0, 0, 1] = 3.0
    trimer = Atoms("Ga2N", [[0, 0, 0], [2.4, 0, 0], [0, 2, 0]])
    assert nitride.get_potential_energy(trimer) == pytest.approx(-2.681488943, abs=1e-9)


@pytest.mark.parametrize("ending", ["sw", "tersoff", "zbl", "modc", "vashishta", "edip"])
def test_a_written_file_gives_the_same_forces_whatever_was_changed(ending, tmp_path):
    rng, path, written = np.random.default_rng(0), tmp_path / f"new.{ending}", 0
    name, trials = STYLES[path.suffix][1].removesuffix("/multi"), 200 if ending in ("sw", "tersoff") else 50
    for _ in range(trials):
        calc = MODELS[name].build()
        atoms = MODELS[name].decorate(diamond(2, 0.5, rng.uniform(4.6, 6.5)))[rng.permutation(64)]
        for key in rng.choice([key for key in calc.parameters if key != "m"], 3):
            column, (i, j, k) = calc.parameters[key], rng.integers(2, size=3)
            column[i, j, k] = rng.choice([0, column[i, j, k] * rng.uniform(0.5, 1.3), rng.uniform(0, 3)])
            if rng.random() < 0.5:
                column[(j, i, i) if j == k else (i, k, j)] = column[i, j, k]
        try:
            calc.write(path)
        except InputError:
            continue
        written += 1
        assert_equals_lammps(calc, atoms, commands_for(path, calc.species), calc.species)
    assert written > trials / 2


def test_energy_is_conserved_as_well_as_in_lammps():
    atoms = attach(diamond(2), EnzymeSW())
    atoms.set_velocities(np.random.default_rng(0).normal(0, np.sqrt(units.kB * 2000 / 28), (64, 3)))
    ours, theirs = [], []
    commands = [*commands_for(potential_file("Si.sw"), ["Si"]), "fix 1 all nve", "timestep 0.001"]
    with lammps.Lammps(atoms, commands) as peer:
        dynamics = VelocityVerlet(atoms, units.fs)
        for _ in range(100):
            dynamics.run(100)
            peer.run(100)
            ours.append(atoms.get_total_energy())
            theirs.append(peer.thermo("etotal"))
    # The two runs part ways, so only their statistics can agree.
    assert np.std(ours) < 1.5 * np.std(theirs)
    assert abs(np.mean(ours[50:]) - np.mean(ours[:50])) < np.std(theirs)
