"""Differentiating programs `real NAME(real* x, int n)`, and checking them against dual numbers.

A program may change x, so its outputs are x and its result. Many programs share one compilation.
"""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

from libdescriptor.compiler.analysis.calls import used_functions
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.autodiff.forward import forward
from libdescriptor.compiler.autodiff.lowering import lower_derivatives
from libdescriptor.compiler.autodiff.reverse import reverse
from libdescriptor.compiler.autodiff.scatters import separate_scatters
from libdescriptor.compiler.autodiff.sums import recognise_accumulates
from libdescriptor.compiler.backend.emit import emit_module
from libdescriptor.compiler.backend.machine import Program
from libdescriptor.compiler.backend.target import host_target
from libdescriptor.compiler.frontend.clang import compile_text
from libdescriptor.compiler.frontend.optimise import optimise
from libdescriptor.compiler.frontend.translate import translate
from libdescriptor.compiler.ir.rewrite import clone_function
from libdescriptor.compiler.ir.verify import verify

HERE = Path(__file__).parent
RUNTIME = [HERE.parents[2] / "libdescriptor/cc" / name for name in ("trial.c", "guards.c")]
SIZE = 8
FIRST, SECOND = ("forward", "reverse"), ("forward over reverse", "reverse over reverse")
HEAD = """#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifndef SHORTCUT
#define SHORTCUT(test) (test)
#endif
#define APART __attribute__((noinline))
#define PROGRAM(name) extern "C" real name(real* x, int n)
#line 1 "case.cpp"
"""


def run_compiler(folder, *arguments):
    if shutil.which("g++") is None:
        pytest.skip("g++ is not installed")
    subprocess.run(["g++", "-shared", "-fPIC", "-w", "-ffp-contract=off", *arguments], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / arguments[-1]))


def names_in(source):
    return re.findall(r"PROGRAM\((\w+)\)", source)


def translated(source, level="-O2", keep=()):
    names = [*names_in(source), *keep]
    text = compile_text("typedef double real;\n" + HEAD + source, "case.cpp", [level])
    return translate(optimise(text, names), names)


def differentiate(module, name, mode):
    function = module.functions[name]
    if mode == "forward":
        return forward(module, function, [0], strict=True)
    if mode == "gradient alone":
        function = clone_function(function)
        recognise_accumulates(function, Pointers(module, function))
    function = reverse(module, function, [0], strict=True, results=mode != "gradient alone")[0]
    if mode == "forward over reverse":
        return forward(module, function, [0, 2], strict=True)
    return function if mode not in SECOND else reverse(module, function, [0, 2], strict=True)[0]


def machine_code(text, optimised):
    """LLVM's optimiser takes most of a test's time, so only some tests run it."""
    if optimised:
        return Program(text, host_target(), vectorise=True).object()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    machine = llvm.Target.from_triple(host_target().triple).create_target_machine(
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
        opt=0,
        reloc="pic",
        codemodel="small",
    )
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        return machine.emit_object(module)


def link(module, exports, folder, optimised=False):
    """`exports` maps new names to functions. libc++'s own symbols, which only a throw needs, abort."""
    for name, function in exports.items():
        module.functions[name] = clone_function(function)
        module.functions[name].name = name
    roots = [module.functions[name] for name in exports]
    for function in (*roots, *used_functions(module, roots)):
        separate_scatters(function)
        lower_derivatives(function)
        verify(function)
    text = emit_module(module, list(exports), host_target(), contract=False)
    (folder / "ours.o").write_bytes(machine_code(text, optimised))
    system = ctypes.CDLL("libstdc++.so.6")
    declared = re.findall(r'^(?:declare [^@]*@"?(_Z\w+)|@"?(_Z\w+)"? = external)', text, re.MULTILINE)
    absent = [name for name in map("".join, declared) if not hasattr(system, name)]
    stubs = "".join(f"void {name}(void) {{ abort(); }}\n" for name in absent)
    (folder / "support.c").write_text("".join(x.read_text() for x in (HERE / "arena.c", *RUNTIME)) + stubs)
    return run_compiler(folder, "ours.o", "-x", "c", "support.c", "-o", "ours.so")


class Pair(ctypes.Structure):
    _fields_ = (("value", ctypes.c_double), ("tangent", ctypes.c_double))


def call(library, name, *arguments, result=ctypes.c_double):
    function = library[name]
    function.restype = result
    convert = {np.ndarray: lambda x: ctypes.c_void_p(x.ctypes.data), float: ctypes.c_double}
    found = function(*(convert.get(type(x), lambda x: x)(x) for x in arguments))
    assert ctypes.c_long.in_dll(library, "arena_entries").value == 0
    return found


def build(module, names, modes, folder, optimised=False):
    exports = {f"{name} {mode}": differentiate(module, name, mode) for name in names for mode in modes}
    return link(module, exports, folder, optimised)


def oracle(source, folder):
    (folder / "theirs.cpp").write_text('#include "dual.hpp"\n' + HEAD + source)
    return run_compiler(folder, "-std=gnu++20", f"-I{HERE}", "theirs.cpp", "-o", "theirs.so")


def expected(theirs, name, x, n, direction):
    """The outputs, their Jacobian, and its derivative along a direction."""
    columns = []
    for unit in np.eye(SIZE):
        numbers = np.zeros((SIZE + 1, 4))
        numbers[:SIZE, :3] = np.column_stack([x, unit, direction])
        theirs.evaluate(theirs[name], SIZE, n, ctypes.c_void_p(numbers.ctypes.data))
        columns.append(numbers)
    columns = np.array(columns)
    return columns[0, :, 0], columns[:, :, 1].T, columns[:, :, 3].T


def check(ours, theirs, name, modes, counts=(0, 1, 5), seed=0, exact=()):
    """`exact` gives the last elements of x."""
    rng = np.random.default_rng(seed)
    for n in counts:
        start, direction, weights = rng.uniform(-1, 1, SIZE), rng.normal(size=SIZE), rng.normal(size=SIZE + 1)
        start[SIZE - len(exact) :] = exact
        values, jacobian, change = expected(theirs, name, start, n, direction)
        for mode in modes:
            x, bar, other, symbol = start.copy(), weights[:SIZE].copy(), direction.copy(), f"{name} {mode}"
            seed, found = float(weights[SIZE]), np.zeros(SIZE)
            if mode == "forward":
                pair = call(ours, symbol, x, n, other, result=Pair)
                value, found, wanted = pair.value, [*other, pair.tangent], jacobian @ direction
            elif mode == "reverse":
                value, found, wanted = call(ours, symbol, x, n, bar, seed), bar, weights @ jacobian
            elif mode == "gradient alone":
                call(ours, symbol, x, n, bar, seed)
                value, found, wanted = values[SIZE], bar, weights @ jacobian
            else:
                rest = (other, found) if mode == "forward over reverse" else (found, other, 0.0)
                value, wanted = call(ours, symbol, x, n, bar, seed, *rest), weights @ change
            for actual, right in (([*x, value], values), (found, wanted)):
                scale = 1 + np.abs(right).max()
                assert np.isfinite(scale)
                np.testing.assert_allclose(
                    actual, right, rtol=0, atol=1e-10 * scale, err_msg=f"{symbol}, n={n}"
                )
