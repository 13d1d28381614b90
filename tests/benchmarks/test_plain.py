"""The plain kernels are the potentials that LAMMPS has. Their times are not judged here."""

import dataclasses
import subprocess
import sys

import pytest

from benchmarks.common import lammps
from benchmarks.common.worker import ROOT
from benchmarks.plain import run
from benchmarks.plain.cases import CASES, HERE

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_agrees_with_lammps(name):
    case = dataclasses.replace(CASES[name](), repeats=(2, 2, 2))
    atoms = run.structure(case)
    atoms.rattle(0.15, seed=2)
    with run.in_lammps(case, atoms, next(iter(case.styles))) as peer:
        run.check(atoms, peer)


def test_the_command_times_a_right_kernel_and_refuses_a_wrong_one(tmp_path):
    lammps.python()
    command = [sys.executable, "-m", "benchmarks.plain", "--quick"]
    done = subprocess.run([*command, "--only", "lj"], cwd=ROOT, capture_output=True, text=True, check=True)
    assert "lj/cut" in done.stdout
    wrong = tmp_path / "wrong.cpp"
    wrong.write_text((HERE / "lennard_jones.cpp").read_text().replace("0.5 *", "0.50001 *"))
    done = subprocess.run([*command, "--kernel", f"lj={wrong}"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert "we differ from LAMMPS in the energy" in done.stderr
