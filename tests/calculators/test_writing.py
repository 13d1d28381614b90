"""What `write` saves after parameters have changed: read by us, and by LAMMPS."""

import numpy as np
import pytest

import libdescriptor as ld
from benchmarks.common import lammps
from tests.calculators.cases import DATA, MODELS, STRUCTURES, assert_close
from tests.calculators.dialects import ATOMS

# The model, the name to write, and the pair style that reads it.
FILES = [
    ("tersoff/zbl", "new.tersoff.zbl", "tersoff/zbl"),
    ("tersoff/mod/c", "new.tersoff.modc", "tersoff/mod/c"),
    ("vashishta", "new.vashishta", "vashishta"),
    ("edip", "new.edip", "edip/multi"),
    ("meam", "new.meam", "meam"),
    ("adp", "new.adp", "adp"),
    ("eam/he", "new.eam.he", "eam/he"),
    ("eam/fs", "new.eam.fs", "eam/fs"),
    ("eam/alloy", "new.eam.alloy", "eam/alloy"),
    ("eam/alloy", "new.eam.fs", "eam/fs"),
    ("funcfl", "new.eam", "eam/alloy"),
    ("snap", "new.snap", "snap"),
    ("chem", "new.snap", "snap"),
]


def refitted(calc):
    """Each parameter has a factor of its own, so what was tied stays so."""
    rng = np.random.default_rng(0)
    exponent = "beta" if "beta_ters" in calc.parameters else "m"
    calc.set(
        {k: v * rng.uniform(0.95, 1) for k, v in calc.parameters.items() if k not in (exponent, "zbl.Z_j")}
    )
    if "zbl.Z_i" in calc.parameters:
        calc.set({"zbl.Z_j": calc.parameters["zbl.Z_i"].T})
    if "Z_i" in calc.parameters and "ZBLcut" in calc.parameters:
        calc.set(Z_j=np.broadcast_to(calc.parameters["Z_i"][:, 0, 0, None], (2, 2, 2)))
    return calc


@pytest.mark.parametrize(("model", "name", "style"), FILES)
def test_a_written_file_loads_with_the_same_forces(model, name, style, tmp_path):
    calc = refitted(MODELS[model].build())
    assert np.abs(calc.get_forces(ATOMS) - MODELS[model].build().get_forces(ATOMS)).max() > 1e-3
    calc.write(tmp_path / name)
    written = ld.load(tmp_path / name)
    assert getattr(written, "style", style) == style
    for key in ("energy", "forces"):
        assert_close(written.get_property(key, ATOMS), calc.get_property(key, ATOMS), 1e-12)


def assert_lammps_agrees(calc, atoms, commands, accuracy):
    expected = lammps.evaluate(atoms, commands, calc.species)
    for key in ("energy", "forces", "stress"):
        assert_close(calc.get_property(key, atoms), expected[key], accuracy)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "name", "style"), [*FILES, ("tersoff/mod", "new", "tersoff/mod")])
def test_lammps_gives_our_forces(model, name, style, tmp_path):
    calc = refitted(MODELS[model].build())
    calc.write(tmp_path / name)
    files = f"new.library.meam Si Ge {name}" if style == "meam" else name
    commands = [f"pair_style {style}", f"pair_coeff * * {files} {' '.join(calc.species)}"]
    commands = [f"shell cd {tmp_path}", *([f"include {name}"] if style == "snap" else commands), "shell cd /"]
    assert_lammps_agrees(calc, ATOMS, commands, MODELS[model].accuracy)


@pytest.mark.slow
def test_lammps_reads_a_written_funcfl_file(tmp_path):
    calc = refitted(ld.EAM(DATA / "Si.eam"))
    calc.write(tmp_path / "new.eam")
    commands = ["pair_style eam", f"pair_coeff * * {tmp_path / 'new.eam'}"]
    assert_lammps_agrees(calc, STRUCTURES["melt"], commands, 1e-10)


def test_one_funcfl_file_stays_one(tmp_path):
    calc = refitted(ld.EAM(DATA / "Si.eam"))
    calc.write(tmp_path / "new.eam")
    written = ld.load(tmp_path / "new.eam")
    assert (written.style, written.dr, written.drho) == ("eam", calc.dr, calc.drho)
    for name, value in calc.parameters.items():
        assert_close(written.parameters[name], value, 1e-13)

    calc.parameters["rphi"][0, 5] = -1
    with pytest.raises(ld.InputError, match=r"negative rphi: end the file's name in \.eam\.alloy"):
        calc.write(tmp_path / "new.eam")


@pytest.mark.parametrize(
    ("model", "name", "message"),
    [
        ("adp", "a.eam.alloy", "pair style eam/alloy, but this is adp"),
        ("eam/he", "a.eam.fs", "pair style eam/fs, but this is eam/he"),
        ("eam/fs", "a.eam.alloy", "pair style eam/alloy, but this is eam/fs"),
        ("snap", "a.snapcoeff", "can't hold the ZBL overlay"),
        ("meam", "gone/a.meam", "cannot write"),
    ],
)
def test_a_name_that_would_lose_part_of_the_model_is_refused(model, name, message, tmp_path):
    with pytest.raises(ld.Error, match=message):
        MODELS[model].build().write(tmp_path / name)
    assert not list(tmp_path.iterdir())
