"""Calling compiled kernels directly, and the oracle for them: g++ and finite differences."""

import ctypes
import subprocess
from functools import partial

import numpy as np

from libdescriptor.compiler.backend.target import host_target
from libdescriptor.compiler.kernels.abi import GANG_FIELDS, KernelSource
from libdescriptor.compiler.kernels.code import compile_kernel
from libdescriptor.compiler.kernels.request import Inputs, Request
from libdescriptor.engine.programs import Place, Programs
from libdescriptor.support.shipped import INCLUDE

HEAD = """#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <vector>
#define ARGUMENTS int n, const double* r, const int* species, int center, const double* p
#define ENERGY extern "C" double energy(ARGUMENTS)
#define DESCRIBE extern "C" void describe(ARGUMENTS, double* out)
#line 1
"""
DISCORD = -2
PARAMETERS = np.array([0.7, 1.3, 2.0, 0.4, 1.9, 3.0])


def source(text, outputs=3, species=2):
    entry = "describe" if "DESCRIBE" in text else "energy"
    head = "".join(line for line in HEAD.splitlines(True) if needs(line, text))
    return KernelSource("case.cpp", head + text, entry, species, outputs if entry == "describe" else 1, 6)


def needs(line, text):
    """Headers are slow to compile, so each case gets only those that it uses."""
    words = {"algorithm": "std::sort std::m std::reverse", "numeric": "std::accum", "cstring": "std::mem"}
    words |= {"array": "std::array", "complex": "std::complex", "stdexcept": "throw", "vector": "std::vector"}
    header = line.strip().removeprefix("#include <").removesuffix(">")
    return header not in words or any(word in text for word in words[header].split())


def neighbourhoods(counts=(5, 0, 7, 1, 3, 6, 2, 7, *[4] * 8, 4, 5, 3), seed=0):
    """At every width: uneven gangs, even ones, and one with dead lanes."""
    rng = np.random.default_rng(seed)
    return [(rng.uniform(-1.5, 1.5, (n, 3)), rng.integers(0, 2, n).astype(np.int32)) for n in counts]


def aligned(shape, fill, dtype=np.float64):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    array = raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
    array[...] = fill
    return array


class Failed(Exception):
    pass


def request(wants, given=()):
    """The request that writes and reads these fields of LdGang."""
    results = {name.removesuffix("_dot") for name in wants}
    moved = Inputs(*(f"{name}_dot" in given for name in ("r", "parameters", "out_bar")))
    by = Inputs("r_bar" in results, "parameters_bar" in results)
    return Request("out" in results, by, "out_bar" in given, (moved,) * any(moved))


def run(kernel, atoms, wants, given=None, parameters=PARAMETERS, target=None, center=1):
    """Per-atom lists for per-lane fields. Whatever the kernel must not read is NaN."""
    given = given or {}
    asked = request(wants, given)
    compiled = compile_kernel(kernel, asked, target or host_target())
    programs = Programs(kernel, partial(compile_kernel, kernel), parameters, None, 0, Place(), 1 << 30)
    direction = given.get("parameters_dot")
    if direction is not None:
        given = given | {"parameters_dot": programs.derived_tangent(asked, direction)}
    found = _run(compiled, kernel, atoms, asked.writes, given, programs.derived(asked), center)
    change, gradient = found.get("parameters_bar_dot"), found.get("parameters_bar")
    if change is not None and direction is not None:
        found["parameters_bar_dot"] = programs.pulled_back_tangent(asked, direction, gradient, change)
    elif change is not None:
        found["parameters_bar_dot"] = programs.pulled_back(asked, change)
    return found if gradient is None else found | {"parameters_bar": programs.pulled_back(asked, gradient)}


def _run(compiled, kernel, atoms, wants, given, parameters, center):
    width, function = compiled.info.width, ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(compiled.address)
    sums = {k: aligned((len(parameters), compiled.info.parameter_lanes), 0) for k in wants if k[0] == "p"}
    results = {name: [] for name in wants}
    for start in range(0, len(atoms), width):
        gang = atoms[start : start + width]
        rows = {"r": 3 * max(len(r) for r, _ in gang), "out": kernel.outputs}
        fields = {"parameters": parameters, "arena": aligned((1 << 18,), np.nan), **sums}
        fields["n"] = aligned((width,), 1 << 30, np.int32)
        fields["species"] = aligned((rows["r"] // 3, width), 1 << 30, np.int32)
        for name in ("r", *given, *wants):
            kind = name.partition("_")[0]
            if name not in fields:
                fields[name] = aligned((rows[kind], width), np.nan) if kind in rows else given[name]
        for lane, (r, species) in enumerate(gang):
            fields["n"][lane], fields["species"][: len(r), lane] = len(r), species
            for name, values in (("r", r), *((k, v[start + lane]) for k, v in given.items() if k[0] != "p")):
                fields[name][: values.size, lane] = values.ravel()
        scalars = {
            "lanes": len(gang),
            "center": center % kernel.species,
            "arena_size": fields["arena"].nbytes,
        }
        words = scalars | {name: array.ctypes.data for name, array in fields.items()}
        before = {name: fields[name].copy() for name in given}
        for words["lockstep"] in (1, 0):
            status = function((ctypes.c_int64 * len(GANG_FIELDS))(*(words.get(x, 0) for x in GANG_FIELDS)))
            if status != DISCORD:
                break
            for name in before.keys() - {"parameters_dot"}:
                fields[name][...] = before[name]
        if status:
            raise Failed("the arena is full" if status == 1 else compiled.info.failures[status - 2])
        for name in set(wants) - set(sums):
            for lane, (r, _) in enumerate(gang):
                column = fields[name][:, lane].copy()
                results[name].append(column[: r.size].reshape(-1, 3) if name[0] == "r" else column)
    return results | {name: array.sum(axis=1) for name, array in sums.items()}


def reference(kernel, folder):
    """The kernel's values as g++ computes them: (r, species, parameters) -> outputs."""
    (folder / "case.cpp").write_text(kernel.text)
    flags = [f"-DLD_SPECIES={kernel.species}", f"-DLD_OUTPUTS={kernel.outputs}", f"-I{INCLUDE}"]
    subprocess.run(
        ["g++", "-std=c++17", "-shared", "-fPIC", *flags, "case.cpp", "-o", "case.so"], cwd=folder, check=True
    )
    function = ctypes.CDLL(str(folder / "case.so"))[kernel.entry]
    function.argtypes = [
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
    ]
    function.restype = ctypes.c_double

    def values(r, species, parameters):
        out, r = np.zeros(kernel.outputs), np.ascontiguousarray(r)
        arrays = [x.ctypes.data for x in (r, species, parameters, out)]
        energy = function(len(r), *arrays[:2], 1 % kernel.species, *arrays[2:])
        return out if kernel.entry == "describe" else np.array([energy])

    return values


def slope(function, step=2e-5):
    """d function(t) / dt at 0, to fourth order."""
    return (8 * (function(step) - function(-step)) - (function(2 * step) - function(-2 * step))) / (12 * step)
