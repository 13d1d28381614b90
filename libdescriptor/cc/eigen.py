"""Eigen computes some functions of SIMD packets with assembly or with a float's bits. We need them plain."""

from __future__ import annotations

import re

_PACKET_FUNCTION = re.compile(
    r"""^(?P<header>define\ [^@\n]*(?P<type><(?P<lanes>\d+)\ x\ (?P<real>double|float)>)
    \ @_ZN5Eigen8internal\d+(p|generic_(?=pow))
    (?P<name>exp|log|log2|sin|cos|tanh|sqrt|pow|floor|ceil|round|rint|min|max|madd)IDv\d+_[df]EET_RKS3_(S5_)*
    (?P<parameters>\(ptr\ .*)\{)$ (?s:.*?) ^\}$""",
    re.MULTILINE | re.VERBOSE,
)


def with_plain_packets(text: str) -> str:
    declarations: dict[str, str] = {}

    def replace(found: re.Match[str]) -> str:
        type, name = found["type"], found["name"].replace("madd", "fmuladd")
        pointers = re.findall(r"(%[\w.]+)[,)]", found["parameters"])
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

    if "@_ZN5Eigen8internal" not in text:
        return text
    plain = _PACKET_FUNCTION.sub(replace, text)
    return plain + "".join(line for callee, line in declarations.items() if f"{callee}(" not in text)
