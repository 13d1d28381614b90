"""Edits to Eigen's code, which make it right and quick to differentiate."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import partial

from libdescriptor.cc.eigenvalues import with_perturbations
from libdescriptor.cc.hints import (
    ITERATING,
    PADDED_FREE,
    PADDED_NEW,
    UNSURE,
    edit_functions,
    parameters,
    with_body,
)
from libdescriptor.cc.products import KERNELS, with_plain_products
from libdescriptor.compiler.frontend.reader import LlvmModule

_FILES = {"follow": "eigenvalues.c"} | dict.fromkeys(KERNELS, "products.c")
_OURS = re.compile(rf"@__ld_eigen_(\w+)_({'|'.join(_FILES)})\(")
_PEELED = re.compile(r"store i64 %[\w.]+(, ptr %peeled_kc,)")
_STORE = re.compile(rf"store ({'|'.join(UNSURE)}) (%[\w.]+)(, ptr [^!\n]*align \d+)((?:, !dbg !\d+)?)")
_PACKET_FUNCTION = re.compile(
    r"""^(?P<header>define\ [^@\n]*(?P<type><(?P<lanes>\d+)\ x\ (?P<real>double|float)>)
    \ @_ZN5Eigen8internal\d+(p|generic_(?=pow))
    (?P<name>exp|log|log2|sin|cos|tanh|sqrt|pow|floor|ceil|round|rint|min|max|madd)IDv\d+_[df]EET_RKS3_(S5_)*
    (?P<parameters>\(ptr\ .*)\{)$ (?s:.*?) ^\}$""",
    re.MULTILINE | re.VERBOSE,
)


def with_eigen_edited(text: str, module: LlvmModule, natives: Collection[str]) -> str:
    """`module` is the whole unit, of which `text` may lack some bodies."""
    if "@_ZN5Eigen8internal" not in text:
        return text
    text = with_perturbations(with_plain_products(_with_plain_packets(text)), module, natives)
    for new in (name for name in module.definitions if name.startswith(PADDED_NEW) and name in natives):
        text = edit_functions(
            text, "_ZN5Eigen8internal24handmade_aligned_reallocEPvmm", partial(_moving, new)
        )
    for solver, name in enumerate(ITERATING.values()):
        text = edit_functions(text, f"_ZN5Eigen{name}I", partial(_refusing, solver))
    # Its other products have each loop twice: unrolled eightfold, then plain for the rest. Leave all to that.
    return edit_functions(
        text, "_ZN5Eigen8internal11gebp_kernelI", lambda found: _PEELED.sub(r"store i64 0\1", found[0])
    )


def eigen_bodies(texts: Sequence[str]) -> list[list[str]]:
    """The C file and the flags for each kind of function that these edited texts call."""
    used = {(_FILES[name], scalar) for text in texts for scalar, name in _OURS.findall(text)}
    return [
        [
            file,
            f"-DREAL={'double' if 'd' in scalar else 'float'}",
            f"-DCOMPLEX={int('complex' in scalar)}",
            f"-DNAME(x)=__ld_eigen_{scalar}_##x",
        ]
        for file, scalar in sorted(used)
    ]


def _moving(new: str, reallocation: re.Match[str]) -> str:
    """LLVM knows its own intrinsics without a declaration."""
    old, size, old_size = (name for _, name in parameters(reallocation)[:3])
    return with_body(
        reallocation,
        f"%ld.new = call ptr @{new}(i64 {size}{', i64 64' * new.endswith('mm')})",
        f"%ld.kept = call i64 @llvm.umin.i64(i64 {size}, i64 {old_size})",
        f"call void @llvm.memcpy.p0.p0.i64(ptr %ld.new, ptr {old}, i64 %ld.kept, i1 false)",
        f"call void @{PADDED_FREE}(ptr {old})",
        "ret ptr %ld.new",
    )


def _refusing(solver: int, function: re.Match[str]) -> str:
    """Each number that it stores has no derivative, so it still serves for constants."""

    def mark(store: re.Match[str]) -> str:
        type, value, rest, place = store.groups()
        marked = f"%ld.unsure.{store.start()}"
        call = f"call {type} @{UNSURE[type]}({type} {value}, i32 {solver}){place}"
        return f"{marked} = {call}\n  store {type} {marked}{rest}{place}"

    return _STORE.sub(mark, function[0])


def _with_plain_packets(text: str) -> str:
    """Eigen computes some functions of SIMD packets with assembly or with a float's bits."""
    declarations: dict[str, str] = {}

    def replace(found: re.Match[str]) -> str:
        type, name = found["type"], found["name"].replace("madd", "fmuladd")
        pointers = [pointer for _, pointer in parameters(found)]
        lines = [f"%ld.{i} = load {type}, ptr {pointer}, align 4" for i, pointer in enumerate(pointers)]
        if name in ("min", "max"):
            lines.append(f"%ld.test = fcmp {'olt' if name == 'min' else 'ogt'} {type} %ld.1, %ld.0")
            lines.append(f"%ld.result = select <{found['lanes']} x i1> %ld.test, {type} %ld.1, {type} %ld.0")
        else:
            callee = f"@llvm.{name}.v{found['lanes']}f{64 if found['real'] == 'double' else 32}"
            declarations[callee] = f"\ndeclare {type} {callee}({', '.join([type] * len(pointers))})"
            arguments = ", ".join(f"{type} %ld.{i}" for i in range(len(pointers)))
            lines.append(f"%ld.result = call {type} {callee}({arguments})")
        return "\n  ".join([found["header"], *lines, f"ret {type} %ld.result\n}}"])

    plain = _PACKET_FUNCTION.sub(replace, text)
    return plain + "".join(line for callee, line in declarations.items() if f"{callee}(" not in text)
