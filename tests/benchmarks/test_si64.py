import subprocess
import sys

import numpy as np
import pytest

from benchmarks.common.worker import ROOT
from benchmarks.si64.moving import Moving, race


def test_a_rival_with_stale_forces_is_never_timed():
    frames = np.random.default_rng(1).normal(size=(3, 4, 3))
    rivals = {"right": Moving(np.negative, frames), "stale": Moving(lambda _: -frames[1], frames)}
    with pytest.raises(SystemExit, match="forces of 'stale' differ"):
        race(rivals)


@pytest.mark.slow
def test_every_code_agrees_and_is_charted(tmp_path):
    chart = tmp_path / "chart.png"
    command = [sys.executable, "-m", "benchmarks.si64", "--only", "codes", "--cells", "2", "--chart", chart]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
    if skipped := [line for line in output.splitlines() if line.startswith("skipped")]:
        pytest.skip("; ".join(skipped))
    for code in ("LAMMPS", "Enzyme", "OpenKIM", "JAX jit", "PyTorch", "TorchScript, first", "Hand-written"):
        assert f"| {code}" in output
    assert "| 64 atoms: speed-up over LAMMPS" in output
    assert chart.read_bytes().startswith(b"\x89PNG")
