"""KLIFF as a client. It pins old NumPy and ASE, so LIBDESCRIPTOR_KLIFF names its own environment."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from libdescriptor import Bispectrum, SymmetryFunctions
from tests.descriptors.cases import assert_close, mixed

ROOT = Path(__file__).resolve().parents[2]

# KLIFF's names for a descriptor, and the same one in our own interface. Its SOAP has no twin there.
CASES = {
    ("SymmetryFunctions", "set51"): lambda species: SymmetryFunctions(species, 4.0, "set51"),
    ("Bispectrum", "bs_defaults"): lambda species: Bispectrum(species, 4.0, 8, bzero=False),
    ("SOAP", "soap_defaults"): None,
}


@pytest.mark.slow
@pytest.mark.parametrize("species", [["Si"], ["Si", "C"]], ids="".join)
def test_kliffs_transform_runs_forward_and_backward(species, tmp_path):
    python = Path(os.environ.get("LIBDESCRIPTOR_KLIFF", "absent"), "bin", "python").absolute()
    if not python.exists():
        pytest.skip("LIBDESCRIPTOR_KLIFF names no environment with KLIFF")
    atoms = mixed()
    if len(species) == 1:
        atoms.numbers[:] = 14
    structure = {
        "symbols": list(atoms.symbols),
        "positions": atoms.positions.tolist(),
        "cell": atoms.cell.tolist(),
    }
    cases = [
        {"kind": kind, "hyperparameters": name, "cutoff": 4.0, "species": species, **structure}
        for kind, name in CASES
    ]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    command = [python, Path(__file__).with_name("kliff_client.py"), "cases.json", "results.json"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr

    results = json.loads((tmp_path / "results.json").read_text())
    for make, result in zip(CASES.values(), results, strict=True):
        assert np.ptp(result["forward"], axis=0).max() > 1e-3
        assert_close(result["called"], result["forward"], 1e-13)
        assert result["slopes"][0] == pytest.approx(result["slopes"][1], rel=1e-6)
        if make is not None:
            descriptor = make(species)
            assert_close(result["forward"], descriptor.compute(atoms), 1e-12)
            assert_close(result["backward"], descriptor.vjp(atoms, result["cotangent"]), 1e-12)
