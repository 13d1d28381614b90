"""Eigen's SelfAdjointEigenSolver, with its iteration kept out of the derivative.

An iteration stops when its values have converged, which for a diagonal matrix is at once, and by then
its derivatives may not have. So it runs as the program's own object has it, between the two halves of
eigenvalues.c.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from libdescriptor.cc.hints import edit_functions, parameters
from libdescriptor.compiler.frontend.llvm_types import LlvmType
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.syntax import NAME, Tokens, symbol_name
from libdescriptor.compiler.ir.nodes import I64, PTR

_MATRIX = r"INS_6MatrixI(?P<scalar>[df]|St7complexI[df]E)Lin?\d+ELin?\d+ELi(?P<storage>\d+)E"
_SCALARS = r"INS_6MatrixI(?:[df]|St7complexI[df]E)L"
ITERATIONS = re.compile(
    rf"""_ZN5Eigen8internal( 26tridiagonalization_inplace{_SCALARS}\w+_b\b
    | 27computeFromTridiagonal_impl{_SCALARS}
    | 30direct_selfadjoint_eigenvaluesINS_22SelfAdjointEigenSolver{_SCALARS}\w+ELi[23]ELb0EE3runE )""",
    re.VERBOSE,
)
_METHOD = (
    rf"_ZN5Eigen22SelfAdjointEigenSolver{_MATRIX}\w*?E"
    r"(?P<method>7computeI|13computeDirectE|22computeFromTridiagonalE)"
)
_CALL = re.compile(rf"\n  (%{NAME} = )?call [^@\n]*(@{NAME})\((.*?)((?:, !dbg !\d+)?)$", re.MULTILINE)
_SOLVER = re.compile(r'getelementptr [a-z ]*(%"class\.Eigen::SelfAdjointEigenSolver[.\d]*"),')
_USED = re.compile(r"@__ld_eigen_(\w+)_follow\(")
_DECLARATIONS = """
declare ptr @__ld_eigen_{0}_lower(i64, ptr, ptr, ptr, i64, i64)
declare ptr @__ld_eigen_{0}_tridiagonal(i64, ptr, ptr)
declare void @__ld_eigen_{0}_follow(i64, ptr, ptr, ptr, i32)
"""
_BY_ROWS, _COMPUTE_EIGENVECTORS = 0x1, 0x80


def with_perturbations(text: str, module: LlvmModule, natives: Collection[str]) -> str:
    """`natives` are the functions that objects define. A call of one that is left as it was is refused."""

    def edit(found: re.Match[str]) -> str:
        head, body = found[0].removesuffix(found["body"]), found["body"]
        calls = [call for call in _CALL.finditer(body) if ITERATIONS.match(symbol_name(call[2]))]
        names = [symbol_name(call[2]) for call in calls]
        if len(calls) != 1 + (found["method"] == "7computeI") or not all(x in natives for x in names):
            return found[0]
        solver = _SOLVER.search(body + (module.body(names[0]) if names[0] in module.definitions else ""))
        if solver is None:
            return found[0]
        before, after = _halves(found, module.types.read(Tokens(solver[1])))
        for call in calls:
            result, place = call[1] or "%ld.nothing = ", call[4]
            lines = [f"{result}call i32 (ptr, ...) @__ld_native(ptr {call[2]}, {call[3]}"]
            lines = [*before * (call is calls[0]), *lines, *after * (call is calls[-1])]
            body = body.replace(call[0], "".join(f"\n  {line}{place}" for line in lines))
        # Even the eigenvalues' derivatives need the eigenvectors.
        options = parameters(found)[-1][1]
        body = re.sub(rf"{re.escape(options)}(?![\w.])", str(_COMPUTE_EIGENVECTORS), body)
        return head + body.replace("%ld.options", options)

    text = edit_functions(text, _METHOD, edit)
    return text + "".join(_DECLARATIONS.format(name) for name in sorted(set(_USED.findall(text))))


def _halves(method: re.Match[str], solver: LlvmType) -> tuple[list[str], list[str]]:
    """The instructions before the iteration, and those after it."""
    ((_, this), (_, matrix), *_), stem = parameters(method), f"@__ld_eigen_{method['scalar']}"
    before = [*_count(solver, this), *_data(solver, this, 0, "vectors"), *_data(solver, this, 1, "values")]
    known = "i64 %ld.n, ptr %ld.values, ptr %ld.vectors"
    if method["method"] == "22computeFromTridiagonalE":
        before += _data(solver, this, 2, "beside")
        keep = "tridiagonal(i64 %ld.n, ptr %ld.values, ptr %ld.beside)"
    elif method["method"] == "7computeI":
        keep = f"lower({known}, ptr %ld.vectors, i64 1, i64 %ld.n)"
    else:
        steps = "i64 %ld.n, i64 1" if int(method["storage"]) & _BY_ROWS else "i64 1, i64 %ld.n"
        keep = f"lower({known}, ptr {matrix}, {steps})"
    before.append(f"%ld.kept = call ptr {stem}_{keep}")
    return before, [f"call void {stem}_follow({known}, ptr %ld.kept, i32 %ld.options)"]


def _data(solver: LlvmType, this: str, member: int, name: str) -> list[str]:
    """Instructions that find the numbers of one of a solver's matrices, which hold them or point to them."""
    at, type = solver.member(member)
    address = f"getelementptr i8, ptr {this}, i64 {at}"
    if type.leaves[:1] != (PTR,):
        return [f"%ld.{name} = {address}"]
    return [f"%ld.{name}.at = {address}", f"%ld.{name} = load ptr, ptr %ld.{name}.at, align 8"]


def _count(solver: LlvmType, this: str) -> list[str]:
    start, eigenvalues = solver.member(1)
    stored = [start + at for at, leaf in eigenvalues.placed if leaf == I64]
    if not stored:
        return [f"%ld.n = add i64 0, {sum(leaf.is_float for leaf in eigenvalues.leaves)}"]
    return [
        f"%ld.n.at = getelementptr i8, ptr {this}, i64 {stored[0]}",
        "%ld.n = load i64, ptr %ld.n.at, align 8",
    ]
