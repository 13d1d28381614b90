"""The potentials' benchmark runs. Its times are not judged here."""

import subprocess
import sys

import pytest

from benchmarks.common import lammps
from benchmarks.common.worker import ROOT


@pytest.mark.slow
def test_one_case_gives_every_table_and_the_chart(tmp_path):
    lammps.python()
    lammps.potential_file()
    command = ["-m", "benchmarks.potentials", "--only", "Si.tersoff", "--chart", tmp_path / "chart.png"]
    done = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True, check=True)
    for heading in ("Times faster than its own code", "Si.tersoff: get_hessian", "compiling included"):
        assert heading in done.stdout
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
