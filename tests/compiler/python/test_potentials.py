"""Stillinger-Weber in both styles against the built-in, which is tested against LAMMPS."""

import math
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from ase.build import bulk

import libdescriptor as ld

SILICON = {"epsilon": 2.1683, "sigma": 2.0951, "A": 7.049556277, "B": 0.6022245584, "lam": 21, "gamma": 1.2}
COS0, REACH = -0.333333333333, 1.8


def in_loops(r, species, center, epsilon, sigma, A, B, lam, gamma):
    d = [math.sqrt(x * x + y * y + z * z) for x, y, z in r]
    energy, end = 0, REACH * sigma
    for j in range(len(r)):
        if d[j] >= end:
            continue
        energy += A * (B * (sigma / d[j]) ** 4 - 1) * math.exp(sigma / (d[j] - end)) / 2
        for k in range(j):
            if d[k] < end:
                fade = math.exp(gamma * sigma / (d[j] - end) + gamma * sigma / (d[k] - end))
                energy += lam * (r[j] @ r[k] / (d[j] * d[k]) - COS0) ** 2 * fade
    return epsilon * energy


def in_arrays(r, species, center, epsilon, sigma, A, B, lam, gamma):
    d = np.linalg.norm(r, axis=1)
    r, d = r[d < REACH * sigma], d[d < REACH * sigma]
    pairs = A * (B * (sigma / d) ** 4 - 1) * np.exp(sigma / (d - REACH * sigma))
    g = np.exp(gamma * sigma / (d - REACH * sigma))
    triplets = lam * np.outer(g, g) * (r @ r.T / np.outer(d, d) - COS0) ** 2
    return epsilon * (pairs.sum() + triplets.sum() - np.trace(triplets)) / 2


@pytest.fixture
def atoms():
    crystal = bulk("Si", cubic=True)
    crystal.rattle(0.15, seed=2)
    return crystal


@pytest.mark.parametrize("function", [in_loops, in_arrays])
def test_forces_after_pickling(function, atoms):
    calc, peer = pickle.loads(pickle.dumps(ld.Potential(function, 4.2, ["Si"], SILICON))), ld.EnzymeSW()
    for name in ("energy", "forces", "stress"):
        np.testing.assert_allclose(calc.get_property(name, atoms), peer.get_property(name, atoms), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("function", [in_loops, in_arrays])
def test_second_derivatives_and_export(function, atoms, tmp_path):
    calc, peer = ld.Potential(function, 4.2, ["Si"], SILICON), ld.EnzymeSW()
    np.testing.assert_allclose(
        calc.get_hessian(atoms).toarray(), peer.get_hessian(atoms).toarray(), atol=1e-10
    )
    ours, theirs = (x.parameter_gradient(atoms, forces=atoms.positions) for x in (calc, peer))
    for name in SILICON:
        assert ours[name] == pytest.approx(theirs["lambda" if name == "lam" else name], rel=1e-10)
    assert (calc.export(tmp_path / "Model") / "CMakeLists.txt").exists()


def test_pairs_of_neighbours_take_no_memory_and_no_exp():
    source = ld.Potential(in_arrays, 4.2, ["Si"], SILICON).to_model().terms[0].source.text
    assert source.count("__builtin_exp") == 2
    sizes = re.findall(r"double a\d+\[(\w+)\];", source)
    assert sizes and all(size == "n" or f"{size} = n * 3L;" in source for size in sizes)
    assert "vector" not in source


def test_a_saved_descriptor_needs_no_function(atoms, tmp_path):
    ld.Descriptor(in_arrays, 4.2, ["Si"], 1, SILICON).save(tmp_path / "saved.json")
    values = ld.Descriptor.load(tmp_path / "saved.json").compute(atoms)
    np.testing.assert_allclose(values[:, 0], ld.EnzymeSW().get_property("energies", atoms), rtol=1e-12)


@pytest.mark.slow
def test_a_network_on_a_descriptor_in_python(atoms, tmp_path):
    def describe(r, species, center, **parameters):
        dots = [a @ b for a in r for b in r]
        return in_loops(r, species, center, **parameters), dots[-1]

    descriptor = ld.Descriptor(describe, 4.2, ["Si"], 2, SILICON)
    ld.NeuralPotential(descriptor, {"Si": [("linear", [[2.0, 0.0]], [0.0])]}).save(tmp_path / "model.npz")
    forces = ld.NeuralPotential.load(tmp_path / "model.npz").get_forces(atoms)
    np.testing.assert_allclose(forces, 2 * ld.EnzymeSW().get_forces(atoms), atol=1e-11)


def test_a_warm_start_imports_no_compiler(atoms):
    ld.Potential(in_loops, 4.2, ["Si"], SILICON).get_forces(atoms)
    script = f"""
import runpy, sys
names = runpy.run_path({__file__!r})
names["ld"].Potential(names["in_loops"], 4.2, ["Si"], names["SILICON"]).get_forces(names["bulk"]("Si"))
print([name for name in sys.modules if name.endswith(("llvmlite", ".frontend", ".autodiff", ".pipeline"))])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
