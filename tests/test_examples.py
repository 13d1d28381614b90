"""Every script in examples/ runs with no arguments from another folder, and so does the tutorial."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]
OPTIONAL = "dask|distributed|jax|phono3py|phonopy|tensorflow|torch"

# The default run takes only these, which share their compiled kernels with other tests.
QUICK = {"phonons.py", "refit_sw.py", "relax_and_run_md.py"}
PRINTS = {
    "active_learning.py": r"lost after \d+ steps\n(.*\n)*.* error 0\.[01]\d+ .*, no warning",
    "conductivity_with_phono3py.py": r"At 300 K: 47\d W/m·K",
    "descriptor_forces.py": r"Forces of 1\.\d+ eV/Å, with an error of 0\.0\d+ eV/Å",
    "forces_with_jax.py": r"fell from 2\.\d+ to 0\.[0-2]\d+ eV/Å",
    "green_kubo.py": r"κ = ([2-9]\d|1[0-2]\d) ± [1-3]?\d W/\(m K\) at 1000 K",
    "own_potential.py": r"Cu55: -[23]\.\d+ eV an atom\nVibrations from \d",
    "phonons.py": r"C11 = 151\.4, C12 = 76\.4, C44 = 56\.4 GPa\n.* 17\.83 THz",
    "quartz.py": r"a = 4\.92\d Å.*\nC11 = 89\.6, C33 = 111\.2, C44 = 50\.6, .*\n.* 5\.1 to 37\.2 THz",
    "refit_sw.py": r"sigma = 2\.1200, .* lambda = 26\.0000, .* A = 6\.5000, .*\n.* 0\.000 eV/Å",
    "relax_and_run_md.py": r"Vacancy formation energy: 4\.337 eV",
    "train_with_torch.py": r"Forces of 1\.\d+ eV/Å, with an error of 0\.[01]\d+ eV/Å",
}


def run(script, folder):
    # In a checkout whose extension was built in place, the package is found as this process found it.
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "MPLBACKEND": "Agg", "PYTHONUTF8": "1"}
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, encoding="utf-8"
    )
    if done.returncode and (absent := re.search(rf"No module named '({OPTIONAL})'", done.stderr)):
        pytest.skip(f"{absent[1]} is not installed")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "name",
    [
        path.name if path.name in QUICK else pytest.param(path.name, marks=pytest.mark.slow)
        for path in sorted((ROOT / "examples").glob("*.py"))
    ],
)
def test_example_runs(name, tmp_path):
    output = run(ROOT / "examples" / name, tmp_path)
    assert re.search(PRINTS.get(name, r"\S"), output), output


@pytest.mark.slow
def test_the_tutorial_runs_as_written(tmp_path):
    page = (ROOT / "docs" / "your-own-potential.md").read_text(encoding="utf-8")
    for name, language in (("morse.cpp", "cpp"), ("tutorial.py", "python")):
        blocks = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
        (tmp_path / name).write_text("\n".join(blocks), encoding="utf-8")
    assert re.search(r"C12 = (\d+), C44 = \1 GPa\nAt X:", run("tutorial.py", tmp_path))


@pytest.mark.slow
def test_the_readme_runs_as_written(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "readme.py").write_text("\n".join(blocks), encoding="utf-8")
    assert len(run("readme.py", tmp_path).splitlines()) == 108


@pytest.mark.slow
def test_the_page_on_any_code_runs_as_written(monkeypatch):
    page = (ROOT / "docs" / "any-code.md").read_text(encoding="utf-8")
    monkeypatch.chdir(ROOT / "examples" / "any_code")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    weights, x = names["weights"], names["x"]
    slopes = names["w"] / np.cosh(weights @ x) ** 2
    np.testing.assert_allclose(names["d_weights"], np.outer(slopes, x), rtol=1e-14)
    np.testing.assert_allclose(names["d_x"], slopes @ weights, rtol=1e-14)


@pytest.mark.slow
def test_the_machine_learning_page_runs_as_written(tmp_path):
    page = (ROOT / "docs" / "machine-learning.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "page.py").write_text("\n".join(blocks), encoding="utf-8")
    run("page.py", tmp_path)
    assert (tmp_path / "model.npz").exists()


@pytest.mark.slow
def test_the_training_tutorial_runs_as_written(tmp_path):
    page = (ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    program = "from libdescriptor.cli import main\n"
    for kind, text in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        program += text if kind == "python" else f"assert main({text.split()[1:]}) == 0\n"
    (tmp_path / "tutorial.py").write_text(program, encoding="utf-8")
    output = run("tutorial.py", tmp_path)
    assert re.search(r"Test +5 +160 +[0-2]\.\d+ +0\.0[01]\d+ ", output), output
    assert re.search(r"All frames +5 +160 +[0-2]\.\d+ +0\.0[01]\d+ ", output), output
    assert "Wrote label_these.xyz: 5 frames" in output and "Read 50 frames" in output
    assert re.search(r" K, drift -?\de-0[5-9] eV", output), output


@pytest.mark.slow
def test_the_page_on_dynamics_runs_as_written(tmp_path):
    page = (ROOT / "docs" / "dynamics.md").read_text(encoding="utf-8")
    (tmp_path / "page.py").write_text("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), "utf-8")
    assert re.search(r"\n5000 \d{3,4}\.\d+\n\(1001, 3\) 1000", run("page.py", tmp_path))


@pytest.mark.slow
def test_the_page_on_relaxation_runs_as_written(tmp_path):
    page = (ROOT / "docs" / "relaxation.md").read_text(encoding="utf-8")
    (tmp_path / "page.py").write_text("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), "utf-8")
    assert re.search(r"a = 5\.39\d Å\n100 -268\..*\n.* \(63, 3\) \(6,\)\n\(2, 64, ", run("page.py", tmp_path))


@pytest.mark.slow
def test_the_page_on_charges_runs_as_written(tmp_path):
    page = (ROOT / "docs" / "coulomb.md").read_text(encoding="utf-8")
    (tmp_path / "page.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], encoding="utf-8")
    assert float(run("page.py", tmp_path).split()[0]) == pytest.approx(-7.9, abs=0.1)  # Salt's lattice energy
