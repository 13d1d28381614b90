"""What a user meets: a kernel's mistakes, parameters by name, headers, Ctrl-C and a full disk."""

import errno
import os
import pickle
import signal
import tempfile
import threading
from pathlib import Path

import pytest
from ase.build import bulk

from libdescriptor import CompileError, Descriptor, InputError, KernelError, Potential
from libdescriptor.compiler.kernels.request import FORCES, PREPARE

GUPTA = Path(__file__).parents[2] / "examples" / "gupta.cpp"
COPPER = {"A": 0.0855, "xi": 1.224, "p": 10.96, "q": 2.278, "r0": 2.556}
ARGUMENTS = "int n, const double* r, const int* species, int center, const double* p"


def potential(folder, body, head="", parameters=None, **options):
    (folder / "mine.cpp").write_text(f'{head}\nextern "C" double energy({ARGUMENTS}) {{ {body} }}')
    return Potential(folder / "mine.cpp", 5.0, ["Cu"], parameters, **options)


def energy(calc, a=3.6):
    return calc.get_potential_energy(bulk("Cu", a=a))


def test_fixed_scratch_is_right_until_it_is_too_short(tmp_path):
    body = """double d[48], e = 0; for (int j = 0; j < n; ++j) d[j] = r[3 * j];
        for (int j = 0; j < n; ++j) e += d[n - 1 - j] == r[3 * (n - 1 - j)];
        return e;"""
    calc = potential(tmp_path, body)
    assert energy(calc, 3.7) == 42
    with pytest.raises(KernelError, match=r"atom 0: mine.cpp:2:\d+: .* outside the bounds") as caught:
        energy(calc, 3.5)
    assert pickle.loads(pickle.dumps(caught.value)).kind == "bounds"
    assert energy(calc, 3.7) == 42


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("double x; if (n > 99) x = p[0]; return x * r[0];", "unset"),
        ("if (n) throw 1; return 0;", "thrown"),
        ("return 1 / (n - 42 - 12 * (n > 42));", "undefined"),
        ("return __builtin_log(-p[0]) * r[0];", "value"),
    ],
)
def test_errors_have_a_kind(tmp_path, body, kind):
    with pytest.raises(KernelError) as caught:
        energy(potential(tmp_path, body))
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("", "double x = r[0]; while (x * x < 99) x = __builtin_sin(x); return x;"),
        ("", "double e = 0; for (long k = 0; k < (long)(p[0] * 1e17); ++k) e += __builtin_sin(k); return e;"),
        (
            "static double f(int k) { return k ? __builtin_sin(f(k - 1)) + f(k - 1 - (k > 999)) : 1; }",
            "return f(n + 60);",
        ),
        (
            'extern "C" void prepare(const double* p, double* d) {'
            " for (*d = *p; *d < 9; *d = __builtin_sin(*d)); }",
            "return p[0];",
        ),
    ],
    ids=["while", "for", "recursion", "prepare"],
)
def test_ctrl_c_stops_an_endless_kernel(tmp_path, head, body):
    calc = potential(tmp_path, body, head, threads=2)
    atoms = bulk("Cu", a=3.6).repeat(8)
    (kernel,) = calc.to_model().kernels
    if kernel.info(FORCES).derived_size:
        kernel.info(PREPARE)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        calc.get_potential_energy(atoms)
    assert caught.traceback[-1].name in ("calculate", "_prepare")


def test_keys_that_name_the_fields_of_a_view_bind_by_name():
    right = energy(Potential(GUPTA, 5.0, ["Cu"], COPPER))
    swapped = Potential(GUPTA, 5.0, ["Cu"], dict(reversed(COPPER.items())))
    assert energy(swapped) == right
    assert energy(pickle.loads(pickle.dumps(swapped))) == right
    assert energy(Potential(GUPTA, 5.0, ["Cu"], dict(zip("abcde", COPPER.values(), strict=True)))) == right


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (COPPER | {"extra": 1.0}, "6 numbers, and these are 7"),
        ({"A": 1, "xi": 1, "p": 1, "q": 1}, "6 numbers, and these are 5"),
        ({"A": 1, "Xi": 1, "q": 1, "p": 1, "r0": 1}, "'q' would not fill"),
        ({"A": [1, 2], "xi": 1, "p": 1, "q": 1}, "'A' would not fill"),
    ],
)
def test_parameters_that_do_not_fit_a_view_stop(parameters, message):
    with pytest.raises(InputError, match=rf"gupta.cpp reads its parameters as Parameters .*{message}"):
        Potential(GUPTA, 5.0, ["Cu"], parameters)


def test_a_view_may_leave_out_the_cutoff_or_cover_only_a_part(tmp_path):
    head = '#include "kernel.hpp"\nstruct Base { double a; }; struct P : Base { double b[2]; };'
    values = {"b": [2.0, 3.0], "a": 7.0}
    body = "return ld::view<P>(p).a * ld::view<P>(p).b[1]"
    assert energy(potential(tmp_path, body + ";", head, values)) == 21
    with pytest.raises(InputError, match="3 numbers, and these are 6"):
        potential(tmp_path, body + ";", head, values | {"c": [1, 1]})
    assert energy(potential(tmp_path, body + " + p[4];", head, values | {"c": [1, 100]})) == 121


def test_a_descriptor_binds_by_name_too(tmp_path):
    (tmp_path / "mine.cpp").write_text(
        '#include "kernel.hpp"\nstruct P { double a, b, cutoff; };\n'
        f'extern "C" void describe({ARGUMENTS}, double* out) {{ out[0] = ld::view<P>(p).a; }}'
    )
    descriptor = Descriptor(tmp_path / "mine.cpp", 3.0, ["Cu"], 1, {"b": 2.0, "a": 7.0})
    assert Descriptor.from_dict(descriptor.to_dict()).compute(bulk("Cu")).tolist() == [[7.0]]


@pytest.mark.parametrize("include", ["<far/outer.h>", '"far/outer.h"', "NAME"])
def test_editing_a_header_on_the_search_path_changes_the_result(tmp_path, monkeypatch, include):
    headers = tmp_path / "my headers" / "far"
    headers.mkdir(parents=True)
    (headers / "outer.h").write_text('#include "inner.h"\n')
    monkeypatch.setenv("CPATH", str(headers.parent))
    calcs = []
    for value in (2, 3):
        (headers / "inner.h").write_text(f"constexpr double X = {value};\n")
        calcs.append(potential(tmp_path, "return X;", f"#define NAME <far/outer.h>\n#include {include}"))
    monkeypatch.delenv("CPATH")
    assert [energy(calc) for calc in calcs] == [2, 3]


def test_a_full_temporary_folder_costs_only_time(tmp_path, monkeypatch):
    full = tmp_path / "full"
    full.mkdir()
    create, make_folder = os.open, os.mkdir

    def unless_full(action, where):
        def act(path, *arguments, **options):
            if where(os.fspath(path)):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return action(path, *arguments, **options)

        return act

    monkeypatch.setattr(tempfile, "tempdir", str(full))
    monkeypatch.setenv("LIBDESCRIPTOR_CACHE", str(full / "cache"))
    monkeypatch.setattr(os, "open", unless_full(create, lambda path: path.startswith(str(full))))
    monkeypatch.setattr(os, "mkdir", unless_full(make_folder, lambda path: path.startswith(str(full))))
    assert energy(potential(tmp_path, "return 1.25 * n;")) == 1.25 * 42
    calc = potential(tmp_path, "return 1.5 * n;")
    monkeypatch.setattr(os, "open", unless_full(create, lambda path: True))
    with pytest.raises(CompileError, match=r"nowhere to put.*No space left"):
        energy(calc)
