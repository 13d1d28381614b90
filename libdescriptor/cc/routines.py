"""Functions of whole arrays from our own C++, and their derivatives. A warm start imports no compiler.

A routine's arguments are pointers. It adds to the last, `out`, a function of the one before, `in`. Nothing
checks its accesses, and zero times infinity is NaN in its derivatives, so this is not for the code of users.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache

from libdescriptor.compiler.backend.loader import load_library
from libdescriptor.compiler.backend.target import Target, fingerprint, host_target, require_runnable
from libdescriptor.compiler.cache import cached_bytes, cached_text
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.support.shipped import INCLUDE

_ENTRY = "ld_routine"


def routine(source: KernelSource, name: str, modes: tuple[str, ...]) -> Callable[..., None]:
    """The function `name`, or its derivative in "reverse" mode, "forward" mode, or the two in that order.

    Each mode takes a shadow for each of the arrays that vary, after the arguments so far. In reverse mode
    `out` itself need not be computed, and its shadow may be overwritten.
    """
    return _loaded(source, name, modes, host_target())


@cache
def _loaded(source: KernelSource, name: str, modes: tuple[str, ...], target: Target) -> Callable[..., None]:
    require_runnable(target)
    key = ("routine", source, name, modes, fingerprint(target))
    entry = load_library(cached_bytes(key, lambda: _library(source, name, modes, target)))[_ENTRY]
    entry.restype = None
    return lambda *arrays: entry(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))


def _library(source: KernelSource, name: str, modes: tuple[str, ...], target: Target) -> bytes:
    from libdescriptor.cc.derive import Derivatives
    from libdescriptor.cc.gather import Sources
    from libdescriptor.cc.units import make_unit
    from libdescriptor.compiler.analysis.pointers import Pointers
    from libdescriptor.compiler.autodiff.forward import forward
    from libdescriptor.compiler.autodiff.reverse import reverse
    from libdescriptor.compiler.autodiff.sums import recognise_accumulates
    from libdescriptor.compiler.backend.machine import link_library
    from libdescriptor.compiler.frontend.files import compile_alone
    from libdescriptor.compiler.ir.rewrite import expand
    from libdescriptor.compiler.ir.simplify import simplify

    text = cached_text(
        ("routines", source), lambda: compile_alone(source, INCLUDE, ["-fno-exceptions"], "", "")
    )
    derivatives = Derivatives(Sources([make_unit(text, source.name, visible=False)]), [name])
    function = derivatives.function(name)
    count = len(function.body.params)
    function.distinct = frozenset(range(count))
    varied = [count - 2, count - 1]
    module = derivatives.module
    simplify(function.body)
    recognise_accumulates(function, Pointers(module, function))
    simplify(function.body)
    if "reverse" in modes:
        function = reverse(module, function, varied, varied[1:])[0]
        varied += [count, count + 1]
    if "forward" in modes:
        function = forward(module, function, varied)
    expand(function.body, lambda op: [op.args[0] * op.args[1]] if op.name == "smul" else None)
    for op in function.body.walk():
        if op.name in ("fadd", "fsub", "accumulate"):  # LLVM may then vectorise the sums.
            op.attrs["unordered"] = True
    function.name, function.abi = _ENTRY, None
    return link_library(derivatives.object([function], target, visible=True))
