"""Eigen's products and triangular solves, as the plain loops of products.c.

Its own kernels are unrolled and work on packed copies. Their derivatives take most of a link's time, and
put those copies on the tape.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial

from libdescriptor.cc.hints import edit_functions, parameters, with_body

_REAL = "(?P<real>[df])"
_MAPPER = r"NS0_22const_blas_data_mapperI[df]lLi(?P<a>[01])EEE"

# Each has a whole signature in its name, how many of its arguments to pass on, and the flags to add.
KERNELS: dict[str, tuple[str, int, Callable[[re.Match[str]], Sequence[str | int]]]] = {
    "matrices": (
        rf"29general_matrix_matrix_productIl{_REAL}Li(?P<a>[01])ELb[01]E(?P=real)Li(?P<b>[01])ELb[01]ELi0E"
        r"Li(?P<step>n?\d+)EE3runElllPK[df]lS4_lP[df]ll[df]R",
        11,
        lambda name: [name["a"], name["b"], int(name["step"] == "1")],
    ),
    "triangle": (
        rf"32product_triangular_matrix_matrixI{_REAL}lLi(?P<mode>[12569]|10)ELb(?P<left>[01])ELi(?P<a>[01])E"
        r"Lb[01]ELi(?P<b>[01])ELb[01]ELi0ELi(?P<step>n?\d+)ELi0EE3runElllPK[df]lS\d_lP[df]llRS\d_R",
        11,
        lambda name: [name["a"], name["b"], int(name["step"] == "1"), name["mode"], name["left"]],
    ),
    "half": (
        rf"40general_matrix_matrix_triangular_productIl{_REAL}Li(?P<a>[01])ELb[01]E(?P=real)Li(?P<b>[01])E"
        r"Lb[01]ELi0ELi(?P<step>n?\d+)ELi(?P<mode>[12])ELi0EE3runEllPK[df]lS\d_lP[df]llRS\d_R",
        10,
        lambda name: [name["a"], name["b"], int(name["step"] == "1"), name["mode"]],
    ),
    "vector": (
        rf"29general_matrix_vector_productIl{_REAL}{_MAPPER}Li(?P=a)ELb[01]E(?P=real)"
        r"(?:S3_|NS2_I[df]lLi(?P<x>[01])EEE)Lb[01]ELi0EE3runEllRKS3_(?:RKS4_|S6_)P[df]l[df]\b",
        7,
        lambda name: [name["a"], name["x"] or name["a"]],
    ),
    "solve": (
        rf"23triangular_solve_matrixI{_REAL}lLi(?P<side>[12])ELi(?P<mode>[1256])ELb[01]ELi(?P<t>[01])ELi0E"
        r"Li(?P<step>n?\d+)EE3runEllPK[df]lP[df]llR",
        7,
        lambda name: [name["side"], name["mode"], name["t"], int(name["step"] == "1")],
    ),
}
_CALLS_BLAS = re.compile(r"@[sd](gemm|gemv|trsm|trmm|syrk)_\(")


def with_plain_products(text: str) -> str:
    declarations: dict[str, None] = {}

    def replace(kernel: str, found: re.Match[str]) -> str:
        _, count, flags = KERNELS[kernel]
        passed = [*parameters(found)[:count], *(("i32", x) for x in flags(found))]
        callee = f"void @__ld_eigen_{found['real']}_{kernel}"
        declarations[f"\ndeclare {callee}({', '.join(type for type, _ in passed)})\n"] = None
        call = f"call {callee}({', '.join(f'{type} {x}' for type, x in passed)})"
        return with_body(found, call, "ret void")

    for kernel, (name, *_) in {} if _CALLS_BLAS.search(text) else KERNELS.items():
        text = edit_functions(text, f"_ZN5Eigen8internal{name}", partial(replace, kernel))
    return text + "".join(declarations)
