"""`calc.check` is quiet on sound potentials, and finds planted faults at their known sizes."""

import itertools
import re

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.neighborlist import NeighborList

import libdescriptor as ld
from benchmarks.common.lammps import potential_file
from tests.calculators.cases import ROOT, STRUCTURES, attach, diamond

# Sound while the planted sizes are all 0. One source serves every case, so that it is compiled once.
PLANTED = """
#include <cmath>
struct P { double scale, edge[2][2], kink, triplet, inner, inner_kink, at, order, field, root, closest, rc; };
extern "C" double energy(int n, const double* r, const int* s, int c, const double* parameters) {
    const P& p = *reinterpret_cast<const P*>(parameters);
    auto dot = [&](int j, int k) { return r[3*j] * r[3*k] + r[3*j+1] * r[3*k+1] + r[3*j+2] * r[3*k+2]; };
    double e = 0, density = 0;
    for (int j = 0; j < n; ++j) {
        double d = std::sqrt(dot(j, j)), fade = std::pow(1 - d / p.rc, 2);
        if (d < p.closest) throw 1;
        density += fade;
        e += 0.5 * (20 * fade * std::exp(-d) + p.edge[c][s[j]] + p.kink * (p.rc - d));
        e += p.root * std::pow(p.rc - d, 1.5) + p.field * fade * r[3 * j + 2] * r[3 * j + 2];
        if (d < p.at) e += 0.5 * (p.inner + p.inner_kink * (p.at - d));
        for (int k = j + 1; k < n; ++k) {
            double b = std::sqrt(dot(k, k)), other = std::pow(1 - b / p.rc, 2), cosine = dot(j, k) / (d * b);
            e += cosine * cosine * (fade * other * (1 + p.order * d));
            e += p.triplet * (fade + other) * cosine * cosine;
        }
    }
    return p.scale * (e - std::sqrt(density));
}
"""
SOUND = {
    "scale": 1.0,
    "edge": np.zeros((2, 2)),
    "kink": 0,
    "triplet": 0,
    "inner": 0,
    "inner_kink": 0,
    "at": 3.3,
}
SOUND |= {"order": 0, "field": 0, "root": 0, "closest": 0}
SHAPES = {
    "crystal": bulk("SiO", "rocksalt", a=4.4),
    "molecule": Atoms("SiO2", [(0, 0, 0), (0, 0, 1.6), (0, 0, -1.6)]),
    "apart": Atoms("SiO", [(0, 0, 0), (0, 0, 9)]),
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    path = tmp_path_factory.mktemp("check") / "planted.cpp"
    path.write_text(PLANTED)
    return lambda cutoff=4.5, **sizes: ld.Potential(path, cutoff, ["Si", "O"], SOUND | sizes)


def jumps(sentences):
    """(energy or force, pair, distance) to size. Any other sentence is an error."""
    pattern = r".*: the (\w+) of (\S+) jumps by (\S+) eV\S* at .*? (\S+) Å\."
    found = [re.fullmatch(pattern, sentence).groups() for sentence in sentences]
    return {(what, pair, float(where)): float(size) for what, pair, size, where in found}


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e9])
@pytest.mark.parametrize("shape", SHAPES)
def test_sizes_and_places_at_any_scale(planted, shape, scale):
    atoms, pairs = SHAPES[shape], ["O-O", "O-Si", "Si-Si"]
    assert planted(scale=scale).check(atoms) == []
    assert planted(scale=scale, root=0.1).check(atoms) == []  # Steep, but with no jump.
    for sizes, expected in [
        ({"edge": [[0, 1e-6], [1e-6, 0]]}, [("energy", "O-Si", 4.5)]),
        ({"edge": [[0, 0], [0, -1e-6]]}, [("energy", "O-O", 4.5)]),
        ({"kink": 1e-6}, [("force", pair, 4.5) for pair in pairs]),
        ({"inner": 1e-6}, [("energy", pair, 3.3) for pair in pairs]),
        ({"inner_kink": 1e-6}, [("force", pair, 3.3) for pair in pairs]),
    ]:
        found = jumps(planted(scale=scale, **sizes).check(atoms))
        assert found == pytest.approx(dict.fromkeys(expected, 1e-6 * scale), rel=0.01, abs=0)


def test_inner_jumps_anywhere(planted):
    rng = np.random.default_rng(0)
    for at, size in zip(
        [*rng.uniform(1.5, 4.4, 8).round(3), 4.499], 10 ** rng.uniform(-6, 1, 9), strict=True
    ):
        found = jumps(planted(at=at, inner=size, inner_kink=size).check(SHAPES["crystal"]))
        assert found[("energy", "O-Si", at)] == pytest.approx(size, rel=0.01)
        assert found[("force", "O-Si", at)] == pytest.approx(size, rel=0.01)
        assert len(found) == 6


@pytest.mark.parametrize("shape", SHAPES)
def test_many_body_faults(planted, shape):
    atoms = SHAPES[shape]
    assert ("energy", "O-Si", 4.5) in jumps(planted(triplet=1e-5).check(atoms))
    for fault, words in [("order", "neighbour order"), ("field", "rotation")]:
        said = planted(**{fault: 1e-4}).check(atoms)
        assert [re.search(r"depends on ([a-z ]+): .* one (\w+) atom", x).groups() for x in said] == [
            (words, "Si"),
            (words, "O"),
        ]


def test_sums_name_the_term_unless_its_jump_is_made_up_for(planted):
    atoms, edge = SHAPES["crystal"], np.full((2, 2), 0.01)
    assert (planted() + planted(3.0)).check(atoms) == []
    said = (planted(scale=1e6) + planted(3.0, edge=edge)).check(atoms)
    assert (
        said[0] == "Term 1, Potential (planted.cpp): the energy of O-O jumps by 0.01 eV at the cutoff, 3 Å."
    )
    assert len(said) == 3
    assert (planted(at=3.0, inner=-0.01) + planted(3.0, edge=edge)).check(atoms) == []


def test_a_kernel_that_refuses_close_atoms(planted):
    atoms = SHAPES["crystal"]
    assert len(planted(closest=1.8, inner=0.1).check(atoms)) == 3
    (said,) = planted(closest=2.199).check(atoms)
    assert "fails when neighbours are moved or added" in said
    with pytest.raises(ld.KernelError):
        planted(closest=2.3).check(atoms)


def test_it_changes_nothing_and_follows_edits(planted):
    atoms = attach(SHAPES["crystal"], planted())
    energy, positions = atoms.get_potential_energy(), atoms.positions.copy()
    assert atoms.calc.check() == atoms.calc.check(Atoms()) == []
    assert atoms.calc.results["energy"] == energy
    np.testing.assert_array_equal(atoms.positions, positions)
    atoms.calc.parameters["kink"] = 0.1
    assert atoms.calc.check(atoms) == atoms.calc.check(atoms) != []
    with pytest.raises(ld.InputError, match="Cu"):
        atoms.calc.check(bulk("Cu"))
    with pytest.raises(ld.InputError, match=r"ase\.Atoms"):
        atoms.calc.check("SiO")


def test_a_pair_potential_with_more_neighbours_than_usual():
    def dispersion(d, C):
        return -C / d**6

    calc = ld.PairPotential(dispersion, 30.0, ["Ar"], {"C": 1e3}, max_neighbors=5000)
    expected = {("energy", "Ar-Ar", 30.0): 1e3 / 30**6, ("force", "Ar-Ar", 30.0): 6e3 / 30**7}
    assert jumps(calc.check(bulk("Ar"))) == pytest.approx(expected, rel=0.01)


def test_rounding_in_floats_is_no_fault(tmp_path):
    (tmp_path / "floats.cpp").write_text("""#include <cmath>
    extern "C" double energy(int n, const double* r, const int*, int, const double* p) {
        float e = 0;
        for (int j = 0; j < n; ++j) {
            float x = r[3 * j], y = r[3 * j + 1], z = r[3 * j + 2], d = std::sqrt(x * x + y * y + z * z);
            e += (5 - d) * (5 - d) * std::exp(-d) + float(p[0]);
        }
        return e;
    }""")
    calc = ld.Potential(tmp_path / "floats.cpp", 5.0, ["Si"], {"edge": 0.0})
    assert calc.check(diamond()) == []
    calc.set(edge=0.01)
    assert jumps(calc.check(diamond())) == pytest.approx({("energy", "Si-Si", 5.0): 0.02}, rel=0.01)


@pytest.mark.parametrize("name", [*STRUCTURES, "perfect"])
def test_stillinger_weber_is_sound(name):
    assert ld.EnzymeSW().check(STRUCTURES.get(name, diamond())) == []


def network():
    descriptor, normal = ld.SymmetryFunctions(["Si"], 5.0), np.random.default_rng(0).normal
    layers = [("linear", 0.1 * normal(size=(8, descriptor.width)), normal(size=8)), ("tanh",)]
    return ld.NeuralPotential(descriptor, {"Si": [*layers, ("linear", normal(size=(1, 8)), [-150.0])]})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "atoms"),
    [
        (lambda: ld.Tersoff(potential_file("SiC.tersoff")), bulk("SiC", "zincblende", a=4.32)),
        (lambda: ld.EnzymeSW(potential_file("GaN.sw")), bulk("GaN", "zincblende", a=4.5)),
        (lambda: ld.EAM(potential_file("Cu_mishin1.eam.alloy")), bulk("Cu")),
        (lambda: ld.EAM(potential_file("Cu_u3.eam")), bulk("Cu")),
        (lambda: ld.EAM(potential_file("Fe_mm.eam.fs")), bulk("Fe")),
        (lambda: ld.SNAP(potential_file("Ta06A.snap")), bulk("Ta")),
        (lambda: network() + ld.EnzymeSW(), diamond()),
    ],
)
def test_published_potentials_are_sound(build, atoms):
    assert build().check(atoms) == []


@pytest.mark.slow
def test_a_table_that_is_cut_short():
    calc = ld.EAM(potential_file("Cu_mishin1.eam.alloy"))
    calc.set(cutoff=5.0)
    assert jumps(calc.check(bulk("Cu"))).keys() == {("energy", "Cu-Cu", 5.0), ("force", "Cu-Cu", 5.0)}


def dihedral_energy(atoms, strength):
    """Over the bonds that ASE finds, with ASE's angles."""
    bonds = NeighborList(
        [{"C": 0.87, "H": 0.35}[x] for x in atoms.symbols], 0, self_interaction=False, bothways=True
    )
    bonds.update(atoms)
    bonded = [bonds.get_neighbors(i)[0] for i in range(len(atoms))]
    return sum(
        strength * (1 + np.cos(3 * np.radians(atoms.get_dihedral(i, j, k, m, mic=True))))
        for j in range(len(atoms))
        for k in bonded[j][bonded[j] > j]
        for i, m in itertools.product(bonded[j], bonded[k])
        if len({i, j, k, m}) == 4
    )


def test_the_manuals_torsion(tmp_path, monkeypatch, capsys):
    section = (ROOT / "docs" / "potentials.md").read_text(encoding="utf-8").partition("## Torsions")[2]
    kernel, script = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "torsion.cpp").write_text(kernel, encoding="utf-8")
    exec(script, names := {})
    assert float(capsys.readouterr().out) == pytest.approx(0.126)
    calc = names["torsion"]
    for atoms in (
        molecule("C2H6"),
        molecule("trans-butane"),
        molecule("C3H6_D3h"),
        bulk("C", cubic=True) * 2,
    ):
        atoms.rattle(0.02, seed=1)
        assert calc.get_potential_energy(atoms) == pytest.approx(dihedral_energy(atoms, 0.007), rel=1e-10)
    atoms = molecule("trans-butane")
    atoms.rattle(0.02, seed=2)
    step = 1e-5 * np.random.default_rng(0).normal(size=(len(atoms), 3))
    ends = [dihedral_energy(Atoms(atoms.numbers, atoms.positions + x), 0.007) for x in (step, -step)]
    assert np.vdot(calc.get_forces(atoms), step) == pytest.approx((ends[1] - ends[0]) / 2, rel=1e-6)
    assert calc.check(atoms) == []
