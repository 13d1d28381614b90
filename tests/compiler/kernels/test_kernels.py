"""From source to a callable address, cold and warm."""

import ctypes
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from libdescriptor.compiler.backend.loader import load_library
from libdescriptor.compiler.backend.machine import link_library
from libdescriptor.compiler.backend.target import host_target, named_target
from libdescriptor.compiler.kernels import code as kernels
from libdescriptor.compiler.kernels.abi import GANG_FIELDS, KernelSource
from libdescriptor.compiler.kernels.code import compile_kernel, kernel_object
from libdescriptor.compiler.kernels.sources import read_source
from libdescriptor.errors import CompileError, InputError
from libdescriptor.support.shipped import PACKAGE
from tests.compiler.kernels.gangs import request

TEXT = """
extern "C" double energy(int n, const double* r, const int*, int, const double* p) {
    double sum = 0;
    for (int j = 0; j < 3 * n; ++j) sum += __builtin_pow(r[j], p[0]) * __builtin_exp(r[j]);
    return sum;
}
"""
SOURCE = KernelSource("mine.cpp", TEXT, "energy", species=1, outputs=1, parameters=2)
MODE = request(["out", "r_bar"])


@pytest.fixture(autouse=True, scope="module")
def empty_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIBDESCRIPTOR_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(kernels, "_loaded", {})
        yield


def aligned(shape, dtype=float):
    size = np.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def call(address, lanes, **arrays):
    fields = {name: x.ctypes.data for name, x in arrays.items()} | {"lanes": lanes}
    arena = aligned(1024)
    fields |= {"arena": arena.ctypes.data, "arena_size": arena.nbytes}
    gang = np.array([fields.get(name, 0) for name in GANG_FIELDS])
    assert ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(address)(gang.ctypes.data) == 0


def check(address, width):
    for p in (4.0, 0.0, -2.0, 2.7):
        r, r_bar, n, out = aligned((6, width)), aligned((6, width)), aligned(width, np.int32), aligned(width)
        r[:], n[:] = np.linspace(0.5, 2, r.size).reshape(r.shape), 2
        call(address, width, n=n, r=r, parameters=np.array([p, 5.0]), out=out, r_bar=r_bar)
        terms = r**p * np.exp(r)
        np.testing.assert_allclose(out, terms.sum(axis=0), rtol=1e-14)
        np.testing.assert_allclose(r_bar, terms * (1 + p / r), rtol=1e-14, atol=1e-14)


def test_a_kernel_runs_and_is_loaded_once():
    kernel = compile_kernel(SOURCE, MODE)
    assert kernel.info.width == host_target().width
    check(kernel.address, kernel.info.width)
    assert compile_kernel(replace(SOURCE), replace(MODE)) is kernel


def test_the_environment_is_read_at_each_call(monkeypatch):
    monkeypatch.setenv("LIBDESCRIPTOR_WIDTH", "1")
    kernel = compile_kernel(SOURCE, MODE)
    assert kernel.info.width == 1
    check(kernel.address, 1)


def test_a_warm_start_imports_no_compiler():
    script = f"""
import sys
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.kernels.request import Inputs, Request
from libdescriptor.compiler.kernels.code import compile_kernel
from libdescriptor.compiler.kernels.execution import Execution
print(compile_kernel({SOURCE!r}, {MODE!r}).info)
print([name for name in sys.modules if name.endswith(("llvmlite", ".ir", ".frontend", ".pipeline"))])
"""
    info = compile_kernel(SOURCE, MODE).info
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=PACKAGE.parent)
    assert done.stdout.splitlines() == [repr(info), "[]"], done.stderr


def test_objects_for_export():
    baseline = named_target("x86-64" if host_target().architecture == "x86_64" else "aarch64")
    code, info = kernel_object(SOURCE, MODE, baseline)
    check(ctypes.cast(load_library(link_library(code))[info.symbol], ctypes.c_void_p).value, 2)


def test_foreign_code_is_emitted_but_never_loaded():
    name, machine = ("aarch64", 183) if host_target().architecture == "x86_64" else ("x86-64", 62)
    assert kernel_object(SOURCE, MODE, named_target(name))[0][18] == machine  # ELF's e_machine.
    with pytest.raises(InputError, match="cannot run"):
        compile_kernel(SOURCE, MODE, named_target(name))


def test_dumps(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBDESCRIPTOR_DUMP", str(tmp_path / "dump"))
    monkeypatch.setattr(kernels, "_loaded", {})
    kernel = compile_kernel(SOURCE, MODE)
    check(kernel.address, kernel.info.width)
    suffixes = sorted("".join(path.suffixes) for path in (tmp_path / "dump").glob("mine-out-r_bar-*"))
    assert suffixes == [
        ".differentiated.ir",
        ".ir",
        ".ll",
        ".opt.ll",
        ".s",
        ".safe.ir",
        ".so",
        ".translated.ir",
    ]


def test_an_error_is_not_remembered():
    for _ in range(2):
        with pytest.raises(CompileError, match=r"mine\.cpp:1"):
            compile_kernel(replace(SOURCE, text="nonsense"), MODE)


def test_widened_maths_from_headers_that_are_gone(tmp_path):
    names = ["sin", "cos", "tan", "exp", "tanh", "log", "log1p", "cbrt"]
    calls = "".join(f"out[{i}] = __builtin_{name}(r[0]);" for i, name in enumerate(names))
    signature = "int, const double* r, const int*, int, const double*, double* out"
    files = {
        "mine/k.cpp": f'#include "../calls.h"\n#include "{tmp_path}/mine/sub/entry.h"\n',
        "calls.h": f"#define CALLS {calls}\n",
        "mine/sub/entry.h": f'#include "../../calls.h"\nextern "C" void describe({signature}) {{ CALLS }}\n',
    }
    (tmp_path / "mine/sub").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    source = read_source(tmp_path / "mine/k.cpp", entry="describe", species=1, outputs=8, parameters=1)
    shutil.rmtree(tmp_path)

    kernel = compile_kernel(source, request(["out"]))
    width = kernel.info.width
    assert width == host_target().width
    for x in np.array([0.3, 1e22, -2.0, 0.0, 700.0, np.nan, 5e-324, np.inf]).reshape(-1, width):
        r, n, out = aligned((3, width)), aligned(width, np.int32), aligned((8, width))
        r[0], n[:] = x, 1
        call(kernel.address, width, n=n, r=r, parameters=np.ones(1), out=out)
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(out, [getattr(np, name)(x) for name in names], rtol=1e-15)
