import subprocess
import sys

import numpy as np
import pytest

from benchmarks.adbench.run import require_agreement
from benchmarks.common.worker import ROOT


@pytest.mark.parametrize("wrong", [1.001, np.nan])
def test_a_wrong_gradient_is_never_timed(wrong):
    with pytest.raises(SystemExit, match="GMM: our gradient differs from Enzyme's"):
        require_agreement("GMM", "Enzyme's", np.array([wrong, 2]), np.array([1.0, 2]), 1e-10)


@pytest.mark.slow
def test_every_gradient_agrees_with_enzymes():
    command = [sys.executable, "-m", "benchmarks.adbench", "--quick"]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
    if skipped := [line for line in output.splitlines() if line.startswith("skipped")]:
        pytest.skip("; ".join(skipped))
    assert output.count("gradient against function") == 4
    assert "| Gradient against Enzyme's" in output
