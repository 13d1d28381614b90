"""A round trip: source through the front end and the back end, beside the same source built by g++."""

import ctypes
import re
import shutil
import subprocess
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
import pytest

from libdescriptor.compiler.backend.emit import emit_module
from libdescriptor.compiler.backend.machine import Program, target_machine
from libdescriptor.compiler.backend.target import host_target
from libdescriptor.compiler.frontend.clang import compile_text
from libdescriptor.compiler.frontend.optimise import optimise
from libdescriptor.compiler.frontend.translate import translate
from libdescriptor.compiler.ir.verify import verify

# The arena that a program's functions expect to be linked with. This one never frees.
ARENA = """
#include <stdlib.h>
extern "C" void* __ld_alloc(long size, long) { return malloc(size); }
extern "C" void* __ld_mark() { return 0; }
extern "C" void __ld_release(void*) {}
"""


def in_registers(text):
    """SSA form and nothing more, so that the graph stays as tangled as the source."""
    module = llvm.parse_assembly(text, llvm.create_context())
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    tuning = llvm.create_pipeline_tuning_options(0)
    passes.run(module, llvm.create_pass_builder(target_machine(host_target()), tuning))
    return str(module)


def caller(library):
    """Calls `double f(int n, double* x)` on a copy of x, and returns the result followed by the copy."""

    def call(name, n, x):
        function, x = getattr(library, name), np.array(x, dtype=float)
        function.restype = ctypes.c_double
        return np.append(function(ctypes.c_int(n), ctypes.c_void_p(x.ctypes.data)), x)

    return call


@pytest.fixture(scope="session")
def link(tmp_path_factory):
    if shutil.which("g++") is None:
        pytest.skip("g++ is not installed")

    def run(files, *flags):
        folder = tmp_path_factory.mktemp("frontend")
        for name, content in files.items():
            (folder / name).write_bytes(content)
        command = ["g++", "-shared", "-fPIC", "-w", "-ffp-contract=off", *files, *flags, "-o", "f.so"]
        subprocess.run(command, cwd=folder, check=True)
        return caller(ctypes.CDLL(str(folder / "f.so")))

    return run


@pytest.fixture(scope="session")
def rebuild(link):
    """Translate LLVM text, check it, and compile the result."""

    def run(text, names):
        module = translate(text, names)
        for function in module.functions.values():
            verify(function)
        program = Program(emit_module(module, names, host_target(), contract=False), host_target())
        # g++'s library lacks these of libc++'s symbols, which only a `throw` would use.
        absent = set(re.findall(r"@(\w+bad_(?:function_call|allocC|array_new_lengthC)\w+)", program.llvm()))
        stubs = "".join(f'extern "C" [[gnu::weak]] void {name}() {{ abort(); }}\n' for name in absent)
        ours = link({"f.o": program.object(), "support.cpp": (ARENA + stubs).encode()})
        return SimpleNamespace(module=module, ours=ours)

    return run


@pytest.fixture(scope="session")
def round_trip(link, rebuild):
    def run(source, names, optimised=True, flags=()):
        text = compile_text(source, "case.cpp", flags)
        trip = rebuild(optimise(text, names) if optimised else in_registers(text), names)
        trip.theirs = link({"f.cpp": source.encode()}, "-std=gnu++17", *flags)
        return trip

    return run
