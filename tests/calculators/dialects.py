"""Unusual files that LAMMPS takes, as edits of those in data/. Its results are in data/dialects.json."""

import shutil

from tests.calculators.cases import DATA, MODELS, STRUCTURES

ATOMS = MODELS["sw"].decorate(STRUCTURES["melt"])


def swap(old, new):
    def edit(text):
        assert old in text
        return text.replace(old, new, 1)

    return edit


def on_line(number, edit):
    def apply(text):
        lines = text.splitlines(keepends=True)
        lines[number - 1] = edit(lines[number - 1])
        return "".join(lines)

    return apply


def first_word(number, word):
    return on_line(number, lambda line: " ".join([word, *line.split()[1:]]) + "\n")


def start(text):
    return lambda rest: text + rest


def end(text):
    return lambda rest: rest + text


INNER = "switchinnerflag 1\nsinner 2.3 1.9\ndinner {} {}\n"
# The model, one of its files, and edits to that.
DIALECTS = {
    "units after blank lines": ("sw", "SiGe.sw", start("\n \n# UNITS: real\n")),
    "units glued to the hash": ("sw", "SiGe.sw", start("#UNITS: real\n")),
    "units on a setfl's second line": ("eam/fs", "SiGe.eam.fs", on_line(1, lambda _: "\nUNITS: real")),
    "n is 0": ("tersoff", "SiGe.tersoff", swap("0.79", "0")),
    "n and beta are 0": ("tersoff", "SiGe.tersoff", swap("0.79 1.1e-6", "0 0")),
    "d is 0 for a bond with no range": (
        "tersoff",
        "SiGe.tersoff",
        swap("220 2.9   0.3", "220 0 0"),
        swap("210 2.9   0.3", "210 0 0"),
        swap("2.2    0.7", "0 0"),
    ),
    "a sixth number": ("eam/fs", "SiGe.eam.fs", swap("0.115 4.6", "0.115 4.6 3")),
    "a sixth number in funcfl": ("funcfl", "Si.eam", swap("0.12 4.6", "0.12 4.6 1")),
    "headers that run on": ("eam/fs", "SiGe.eam.fs", swap("0.25 42", "0.25\n42"), swap("32 50", "32\n50")),
    "no atomic number": ("eam/fs", "SiGe.eam.fs", swap("32 50", "-1 50")),
    "knots with no value": (
        "eam/fs",
        "SiGe.eam.fs",
        first_word(13, "-Infinity"),
        first_word(14, "INF"),
        first_word(23, "1e308"),
        first_word(58, "NAN"),
        first_word(67, "-nan(ind)"),
    ),
    "knots with no value in funcfl": ("funcfl", "Si.eam", first_word(11, "inf"), first_word(20, "nan")),
    "densities before the start of F": ("eam/he", "SiGe.eam.he", swap("4.6 7.9", "4.6 12")),
    "densities in F's first interval": (
        "eam/he",
        "SiGe.eam.he",
        swap("33 0.25 42 0.115 4.6 7.9", "33 5 42 0.115 4.6 159"),
    ),
    "real units in vashishta": ("vashishta", "SiGe.vashishta", start("# UNITS: real\n")),
    "real units in tersoff/zbl": ("tersoff/zbl", "SiGe.tersoff.zbl", start("# UNITS: real\n")),
    "real units in tersoff/mod/c": ("tersoff/mod/c", "SiGe.tersoff.modc", start("# UNITS: real\n")),
    "the inner switch": ("snap", "SiGe.snapparam", end(INNER.format(0.4, 0.3))),
    "a hard inner switch": ("snap", "SiGe.snapparam", end(INNER.format(0.4, 0))),
    "words after values": ("snap", "SiGe.snapparam", swap("4.2", "4.2 angstrom"), swap("0.2", "0.2 0.3")),
    "words after the coefficients": ("snap", "SiGe.snapcoeff", end("End of potential\n")),
    "numbers after the coefficients": ("snap", "SiGe.snapcoeff", end("0.1\n")),
    "quotes": ("snap", "SiGe.snapcoeff", swap("Si 0.5", "\"Si\" '0.5'")),
    "an unused element": ("snap", "SiGe.snapcoeff", swap("2 15", "3 15"), end("C 0 0\n" + "?\n" * 15)),
    "equal radii": ("snap", "SiGe.snap", swap("equal 3.1", "equal 4.4")),
    "a charge of 0": ("snap", "SiGe.snap", swap("32 $z", "32 0")),
    "pair style zero": (
        "snap",
        "SiGe.snap",
        swap("    snap", "snap zero 10.0"),
        end("pair_coeff * * zero\n"),
    ),
    "formulas": (
        "snap",
        "SiGe.snap",
        swap("equal 3.1", "equal 1+v_z/(9-2)"),
        swap("${outer}", "$( -v_outer * (1 - 2.1) )"),
    ),
    "a variable of two words": (
        "snap",
        "SiGe.snap",
        start("variable two string '9 9'\n"),
        swap("32 $z", "${two}"),
    ),
    "a deleted variable": ("snap", "SiGe.snap", start("variable outer index 9\nvariable outer delete\n")),
    "idle commands": (
        "snap",
        "SiGe.snap",
        end(
            'pair_modify shift yes\ntimestep 0.002\nvariable v equal vol\nvariable n loop 3\nprint "$v $n"\n'
        ),
    ),
}


def copy_with(name, folder):
    """Put the files in `folder`, and return the model, whose `build` takes that folder."""
    model, file, *edits = DIALECTS[name]
    shutil.copytree(DATA, folder, dirs_exist_ok=True)
    text = (DATA / file).read_text()
    for edit in edits:
        text = edit(text)
    (folder / file).write_text(text)
    return MODELS[model]
