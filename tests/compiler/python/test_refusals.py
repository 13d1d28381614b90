"""What can't be translated is refused with its line, and what goes wrong later stops at its line."""

import math
import re

import numpy as np
import pytest
from ase import Atoms

import libdescriptor as ld

TRIMER = Atoms("Si3", [(0, 0, 0), (1.5, 0.1, 0), (0.2, 1.7, 0.3)])


def kernel(body, folder, name="mine.py"):
    """The body's first line is line 3."""
    path = folder / name
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    path.write_text(f"TABLE = np.ones(3)\ndef energy(r, species, center, A):\n{lines}", encoding="utf-8")
    exec(compile(path.read_text(encoding="utf-8"), str(path), "exec"), names := {"np": np, "math": math})
    return names["energy"]


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        ("return np.linalg.eigvalsh(r.T @ r)[0]", 3, "eigvalsh isn't supported.*helper function"),
        ("x = 1\nreturn np.random.rand()", 4, "can't be called in a kernel"),
        ("try: x = 1\nexcept Exception: x = 2\nreturn x", 3, "try isn't supported.*`if`"),
        ("print(r)\nreturn 0", 3, "can't print"),
        ("return abs(r[0, 0] * 1j)", 3, "complex.*two variables"),
        ("return math.exp(r[:, 0])", 3, "single number.*NumPy's"),
        ("if r[:, 0] > 0: return 1\nreturn 0", 3, "neither true nor false.*np.where"),
        ("return r[:, 0]", 3, r"one number.*\(n,\).*sum it"),
        ("x = r.sum()", 2, "returns nothing"),
        ("return r[r[0, 0], 0]", 3, r"must be an integer.*int\("),
        ("return (r * np.ones(2)).sum()", 3, r"\(n, 3\) and \(2,\) don't match"),
        ("return r.sum(axis=2)", 3, "no axis 2"),
        ("return np.sum(r, out=TABLE)", 3, "unexpected keyword argument 'out'"),
        ("return math.exp(1, 2)", 3, "can't take these arguments"),
        ("return sigma", 3, "'sigma' is not defined"),
        ("TABLE[0] = 2\nreturn 0", 3, "changes an array or list from outside.*a copy"),
        ("A *= 2\nreturn 0", 3, "changes the parameter 'A'"),
        ("s = species.copy()\ns += 0.5\nreturn 0", 4, "array of int.*floats"),
        ("return np.zeros(3, np.float32).sum()", 3, "64 bits"),
        ("return (r[0, 0] > 0) + (r[0, 1] > 0)", 3, r"disagree.*int\("),
        ("return species[0] == 'Si'", 3, "position in the list"),
        (
            "best = None\nfor v in r:\n    best = v[0]\nreturn best",
            4,
            "'best' is not the same kind.*math.inf",
        ),
        ("g = (v[0] for v in r)\nreturn sum(g) + sum(g)", 4, "second time.*list"),
        ("a = [1]\nfor x in a:\n    a.append(x)\nreturn 0", 5, "grows while"),
        ("f = lambda k: k * f(k - 1) if k else 1\nreturn f(len(r))", 3, "recurses.*loop"),
        ("a = np.zeros(3)\nb = a if len(r) else a + 1\nb[0] = 1\nreturn a[0]", 5, r"another name.*\.copy"),
        (
            "a, v = np.zeros(3), np.ones(3)\nfor x in r:\n    v += x\n    v = a\nreturn a[0]",
            5,
            "another name",
        ),
        ("rows = [[0.0] * 3] * len(r)\nrows[0][0] = 1.0\nreturn rows[1][0]", 4, "more than once"),
        ("a = r * 1\nb = a.T.ravel()\nb[0] = 1\nreturn a.sum()", 5, "another name"),
    ],
)
def test_refusal(body, line, message, tmp_path):
    with pytest.raises(ld.CompileError) as caught:
        ld.Potential(kernel(body, tmp_path), 3.0, ["Si"], {"A": [1.0, 2.0]})
    assert str(caught.value).startswith(f"{tmp_path / 'mine.py'}:{line}: ")
    assert re.search(message, str(caught.value), re.DOTALL)


FAULTS = """k = A[0]
if k == 1: return r[len(r), 0]
if k == 2: return r[0, len(r) + 1]
if k == 3: return r[-len(r) - 1, 0]
if k == 4: return np.sum(r[1:, 0] @ r[:, 1])
if k == 5: return r[r[:, 0] > 9, 0].max()
if k == 6: e = np.empty(len(r)); e[0] = 1; return 2 * e[-1]
if k == 7: return 1 // (len(r) - 2)
if k == 8: raise ValueError('too "close"')
if k == 9: return sum(range(A[1]))
if k == 10: return 100 ** (10 * len(r))
if k == 11: return (1, r)[2] + A[2]
if k == 12: return A[2]
assert k == 0
return r[0, 0]"""


def test_faults_name_the_python_line(tmp_path):
    name = 'ü "??= \\.py'
    calc = ld.Potential(kernel(FAULTS, tmp_path, name), 3.0, ["Si"], {"A": [0, 1]})
    kinds = ["bounds"] * 4 + ["thrown", "unset", "undefined"] + ["thrown"] * 3 + ["bounds"] * 2 + ["thrown"]
    for k, kind in enumerate(kinds, 1):
        calc.set(A=[k, 2.5])
        with pytest.raises(ld.KernelError, match=re.escape(f"{name}:{k + 3}: ")) as caught:
            calc.get_potential_energy(TRIMER)
        assert caught.value.kind == kind


def spring(r, species, center, k, rest=1.0):
    return k * np.sum((np.linalg.norm(r, axis=1) - rest) ** 2)


@pytest.mark.parametrize(
    ("function", "parameters", "message"),
    [
        (spring, {}, "spring needs 'k'"),
        (
            spring,
            {"k": 1, "rst": 2},
            "spring has no such argument: unknown parameter 'rst': did you mean 'rest'",
        ),
        (spring, {"k": 1, "center": 2}, "no parameter can have that name"),
        (lambda r, k: k, {}, "needs 'k'"),
        (lambda: 1.0, {}, "must take r, species, center first"),
        (3, {}, "a Python function or the path"),
        ("spring.py", {}, "import it"),
    ],
)
def test_arguments_must_match(function, parameters, message):
    with pytest.raises(ld.InputError, match=message):
        ld.Potential(function, 3.0, ["Si"], parameters)


def test_a_descriptor_must_have_its_width():
    with pytest.raises(ld.CompileError, match="the width is 4, but this returns 3 numbers"):
        ld.Descriptor(lambda r: r.sum(axis=0), 3.0, ["Si"], 4)
