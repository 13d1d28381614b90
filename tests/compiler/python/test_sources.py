"""A function is found wherever Python keeps its text, and is read as it was defined."""

import functools
import linecache
import os
import pty
import runpy
import subprocess
import sys

import numpy as np
import pytest
from ase import Atoms

import libdescriptor as ld

DIMER = Atoms("Si2", [(0, 0, 0), (0, 0, 2)])
DEFINITION = "def energy(r, species, center, k):\n    return k * (r * r).sum()\n"
USE = "import libdescriptor as ld; print('made', ld.Potential(energy, 3.0, ['Si'], {'k': 2}).species)\n"


def text_of(function, **parameters):
    """The C++, less the places in Python."""
    text = ld.Descriptor(function, 3.0, ["Si"], 1, parameters).to_dict()
    return [x for x in str(text).split("\\n") if not x.startswith("#line")][1:]


def plain(r, species, center, k):
    return k * (r * r).sum()


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return function(*args, **keywords)

    return wrapper


class Model:
    def energy(self, r, species, center, k):
        return plain(r, species, center, k)

    __call__ = energy


def with_factor(factor):
    return lambda r, k: k * (r * r).sum() * factor


@pytest.mark.parametrize(
    "function",
    [
        passing_on(plain),
        functools.cache(plain),
        lambda *args, **parameters: plain(*args, **parameters),
        lambda x, types, own, /, *, k: plain(x, types, own, k),
        lambda r, center, k, unused=3, cutoff=None: plain(r, None, center, k),
        functools.partial(lambda factor, r, k: k * (r * r).sum() * factor, 1),
        Model(),
        Model().energy,
        with_factor(1),
        (lambda r, k: k * r.sum(), lambda r, k: k * (r * r).sum(), lambda r, k: k * (r + r).sum())[1],
    ],
)
def test_any_way_of_writing_a_function_gives_the_same_code(function):
    assert text_of(function, k=2.0) == text_of(plain, k=2.0) != text_of(with_factor(2), k=2.0)


def test_names_are_not_cpp():
    def energy(r, double, parameters, σ, n):
        return double * (r * r).sum() + parameters - σ * n

    values = {"n": 5.0, "σ": 3.0, "double": 2.0, "parameters": 7.0}
    assert ld.Descriptor(energy, 3.0, ["Si"], 1, values).compute(DIMER)[0, 0] == 2 * 4 + 7 - 15


def test_a_notebooks_cell(monkeypatch):
    name, cell = "<ipython-input-3-c0ffee>", "import numpy as np\n" + DEFINITION
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
    exec(compile(cell, name, "exec"), names := {})
    assert text_of(names["energy"], k=2.0)[:-1] == text_of(plain, k=2.0)[:-1]


def test_an_edited_file_is_never_taken_for_the_function(tmp_path):
    path = tmp_path / "model.py"
    path.write_text(DEFINITION)
    function = runpy.run_path(str(path))["energy"]
    path.write_text("# It has only moved.\n" + DEFINITION)
    assert text_of(function, k=2.0) == text_of(plain, k=2.0)
    path.write_text(DEFINITION.replace("k * (", "k / ("))
    with pytest.raises(ld.CompileError, match="the file has changed"):
        text_of(function, k=2.0)


def test_text_that_python_did_not_keep():
    exec(DEFINITION, names := {})
    with pytest.raises(ld.CompileError, match="has not kept the source of 'energy'"):
        text_of(names["energy"], k=2.0)


def test_python_dash_c():
    done = subprocess.run([sys.executable, "-c", DEFINITION + USE, "more"], capture_output=True, text=True)
    assert done.stdout == "made ['Si']\n", done.stderr


@pytest.mark.slow
def test_the_prompt(tmp_path):
    pytest.importorskip("readline")
    ours, theirs = pty.openpty()
    environment = os.environ | {"HOME": str(tmp_path), "PYTHON_BASIC_REPL": "1", "TERM": "dumb"}
    with subprocess.Popen(
        [sys.executable], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as python:
        os.write(ours, f"{DEFINITION}\n{USE}exit()\n".encode())
        python.wait(60)
    said = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "made ['Si']" in said, said


def test_constants_are_read_when_the_kernel_is_made():
    table = np.array([1.0, 2.0])
    first = text_of(function := lambda r: table[1] * r.sum())
    table[1] = 3.0
    assert first != text_of(function)
