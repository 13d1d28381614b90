"""A user's function of one pair, in Python or C++, as a kernel on potentials/include/pair.hpp."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.kernels.binding import in_kernels_order
from libdescriptor.compiler.kernels.sources import users_source
from libdescriptor.errors import CompileError, InputError
from libdescriptor.support.parameters import unknown_name

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DEFINITION = re.compile(r"\bpair\s*\(([^()]*)\)[\w\s>-]*\{")
_GUARD = "LIBDESCRIPTOR_PAIR_HPP"  # Defined at first, in case the user's file includes pair.hpp too.
_ENDING = """
#line 1 "<libdescriptor>"
#include "kernel.hpp"
static double ld_unshifted(double distance, int a, int b, const double* parameters) {{
    {body}
}}
static double ld_pair(double distance, int a, int b, const double* parameters) {{
    return ld_unshifted(distance, a, b, parameters){shift};
}}
#undef {guard}
#define pair ld_pair
#include "pair.hpp"
"""
_SHIFT = " - ld_unshifted(parameters[LD_PARAMETERS - 1], a, b, parameters)"
_WHOLE = "return ::pair(distance, a, b, parameters);"


def pair_source(
    kernel: str | os.PathLike[str] | Callable[..., Any],
    values: Mapping[str, Any],
    species: int,
    shift: bool,
    macros: Mapping[str, object],
) -> tuple[KernelSource, dict[str, Any]]:
    """The source, and the values in its order. Each is a number or S × S, and the cutoff is last."""
    source = users_source(kernel, "pair", values, species, 1, macros)
    body, ordered = (_WHOLE, dict(values)) if callable(kernel) else _call(source, values, shift)
    ending = _ENDING.format(body=body, shift=_SHIFT * shift, guard=_GUARD)
    return replace(source, text=source.text + ending, macros=(*source.macros, (_GUARD, "1"))), ordered


def _call(source: KernelSource, values: Mapping[str, Any], shift: bool) -> tuple[str, dict[str, Any]]:
    """The C++ that calls the file's `pair`, in whichever of the three forms it has."""
    text = _COMMENT.sub(" ", "\n".join([source.text, *(text for _, text in source.headers)]))
    fix = "define double pair(double d, double A, ...), with an argument for each parameter"
    if not (found := _DEFINITION.search(text)):
        raise CompileError("there is no function 'pair'", source.name, fix)
    arguments = [x.partition("=")[0].strip() for x in found[1].split(",")][1:]
    is_flat = bool(arguments) and bool(re.search(r"[*[]", arguments[-1]))
    is_whole = is_flat and len(arguments) == 3
    if re.search(r'"C"\s*\{?\s*void\s+prepare\b', text) and (shift or not is_whole):
        fix = "do its work in `pair`: the compiler moves what depends on parameters alone out of the loop"
        raise CompileError(
            "'prepare' can't be used with this form of 'pair', or with shift=True", source.name, fix
        )
    alone = replace(source, macros=(*source.macros, (_GUARD, "1")))
    if is_whole:
        probe = replace(alone, text=source.text + _ENDING.format(body=_WHOLE, shift="", guard=_GUARD))
        return _WHOLE, in_kernels_order(probe, values)
    if is_flat and len(arguments) == 1:
        if re.search(r"\bview\s*<", text):
            raise CompileError("ld::view needs pair(d, a, b, parameters)", source.name, fix)
        own = ", ".join(_entries(values).values())
        return f"const double own[] = {{{own}}};\n    return ::pair(distance, own);", dict(values)
    if is_flat or not all(re.fullmatch(r"[\w\s&]*\b(double|auto)\b[\w\s&]*[\s&]\w+", x) for x in arguments):
        raise CompileError("'pair' has the wrong arguments", source.name, fix)
    names = [re.findall(r"\w+", x)[-1] for x in arguments]
    for name in values.keys() - {*names, "cutoff"}:
        raise unknown_name(name, names).at(f"pair in {source.name} has no such argument")
    for name in (x for x in names if x not in values):
        raise InputError(f"pair in {source.name} needs {name!r}, which `parameters` doesn't give")
    entries = _entries(values)
    return f"return ::pair({', '.join(['distance', *(entries[x] for x in names)])});", dict(values)


def _entries(values: Mapping[str, Any]) -> dict[str, str]:
    entries, start = {}, 0
    for name, value in values.items():
        entries[name] = f"parameters[{start}{' + a * LD_SPECIES + b' if np.ndim(value) else ''}]"
        start += np.size(value)
    return entries
