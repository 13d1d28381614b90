"""Whole programs in every mode, against the same text run on dual numbers."""

import os

import pytest

from libdescriptor.compiler.autodiff import program
from tests.compiler.autodiff import random_programs
from tests.compiler.autodiff.programs import FIRST, HERE, SECOND, build, check, names_in, oracle, translated

SEEDS = range(*map(int, os.environ.get("LIBDESCRIPTOR_TEST_PROGRAMS", "0-30").split("-")))
BATCH = 5


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def check_all(source, level, inline, modes, folder, monkeypatch, optimised=False, exact=()):
    if not inline:
        monkeypatch.setattr(program, "GROWTH", (-1, -1))
    ours = build(translated(source, level), names_in(source), modes, folder, optimised)
    theirs = oracle(source, folder)
    for name in names_in(source):
        check(ours, theirs, name, modes)
        if exact:
            check(ours, theirs, name, modes, exact=exact)


@pytest.mark.parametrize(
    ("file", "level", "inline", "modes"),
    [
        ("calls.cpp", "-O2", False, FIRST + SECOND),
        ("library.cpp", "-O2", True, FIRST),
        slow("reuse.cpp", "-O2", True, FIRST),
        slow("calls.cpp", "-O0", True, FIRST + SECOND),
        slow("library.cpp", "-O0", True, FIRST),
        slow("library.cpp", "-O3", False, SECOND),
    ],
)
def test_written_programs(file, level, inline, modes, tmp_path, monkeypatch):
    check_all((HERE / file).read_text(), level, inline, modes, tmp_path, monkeypatch)


@pytest.mark.parametrize("batch", [slow(k) if k else k for k in range(len(SEEDS) // BATCH)])
def test_random_programs(batch, tmp_path, monkeypatch):
    seeds = SEEDS[batch * BATCH :][:BATCH]
    source = random_programs.SHARED + "".join(map(random_programs.program, seeds))
    level, modes = (
        ("-O2", "-O0", "-O3")[batch % 3],
        (*FIRST, "gradient alone", *(SECOND if batch % 5 == 1 else ())),
    )
    check_all(
        source, level, batch % 2 == 0, modes, tmp_path, monkeypatch, optimised=batch % 5 == 0, exact=(0, 1)
    )
