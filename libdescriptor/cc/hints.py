"""Marks in a library's LLVM text, as calls that LLVM leaves alone, and what they become in our IR."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial

from libdescriptor.compiler.autodiff.orders import ORDER
from libdescriptor.compiler.ir.build import apply, effect, emit, offset
from libdescriptor.compiler.ir.nodes import I64, PTR, Module, Op, Symbol, Value, append, number
from libdescriptor.compiler.ir.rewrite import expand

# Eigen's solvers, and the code that iterates for each. Where `eigenvalues.py` serves one, that has no body.
ITERATING = {
    "JacobiSVD": "9JacobiSVD",
    "BDCSVD": "6BDCSVD",
    "EigenSolver or RealSchur": "9RealSchur",
    "ComplexEigenSolver or ComplexSchur": "12ComplexSchur",
    "GeneralizedEigenSolver or RealQZ": "6RealQZ",
    "SelfAdjointEigenSolver": "8internal(L?19tridiagonal_qr_step|30direct_selfadjoint_eigenvalues)",
}
UNSURE = {"float": "__ld_unsuref", "double": "__ld_unsure", "x86_fp80": "__ld_unsurel"}
_PURE = "nounwind willreturn memory(none)"
_DECLARATIONS = {
    "@__ld_bucket(": f"ptr @__ld_bucket(ptr, i64) {_PURE}",
    **{f"@{name}(": f"{type} @{name}({type}, i32) {_PURE}" for type, name in UNSURE.items()},
    "@__ld_native(": "i32 @__ld_native(ptr, ...)",
}
_BUCKET = re.compile(r"(%[\w.]+) = getelementptr inbounds (?:nuw )?ptr, (ptr %[\w.]+), i64 (%[\w.]+)")
_REHASH_POLICY = "_ZNKSt8__detail20_Prime_rehash_policy"
# With AVX, Eigen pads a block and keeps its true start among the numbers, which would confuse their type.
PADDED_NEW, PADDED_FREE = (
    "_ZN5Eigen8internal23handmade_aligned_mallocEm",
    "_ZN5Eigen8internal21handmade_aligned_freeEPv",
)
# No derivative passes through these. What they write is scratch, or has just been written by our code too.
_REPEATABLE = re.compile(r"__ld_native$|_ZSt11_Hash_bytes|_ZN5Eigen8internal20manage_caching_sizes")


def edit_functions(text: str, name: str, edit: Callable[[re.Match[str]], str]) -> str:
    """Replace each definition whose name starts with a pattern. The match has `parameters` and a `body`."""
    return re.sub(rf'\ndefine [^@\n]*@"?{name}[^(\n]*(?P<parameters>.*)(?P<body>(?s:.*?)\n\}})', edit, text)


def parameters(function: re.Match[str]) -> list[tuple[str, str]]:
    """The type and the name of each, for a match of `edit_functions`."""
    return re.findall(r"[(,] ?(\w+) [^%]*(%[\w.]+)(?=[,)])", function["parameters"])


def with_body(function: re.Match[str], *lines: str) -> str:
    return "\n  ".join([function[0].removesuffix(function["body"]), *lines]) + "\n}"


def declared(text: str) -> str:
    return text + "".join(f"\ndeclare {line}\n" for call, line in _DECLARATIONS.items() if call in text)


def with_marked_buckets(text: str) -> str:
    """The array of buckets of GCC's hash table starts as one member of the table itself.

    An index into it would seem to reach all the other members, and so confuse their types.
    """

    def mark(step: re.Match[str]) -> str:
        bytes = f"%ld.bytes.{step[1][1:]}"
        return f"{bytes} = shl i64 {step[3]}, 3\n  {step[1]} = call ptr @__ld_bucket({step[2]}, i64 {bytes})"

    return edit_functions(text, r"_ZNK?St10_HashtableI(?=\w*SaI)", lambda found: _BUCKET.sub(mark, found[0]))


def settle(module: Module) -> None:
    """In place."""
    for function in module.functions.values():
        if any(op.name == "call" for op in function.body.walk()):
            expand(function.body, partial(_meaning, module))


def _meaning(module: Module, op: Op) -> Sequence[Value] | None:
    if op.name != "call" or not isinstance(op.args[0], Symbol):
        return None
    name, args = op.args[0].name, op.args[1:]
    if name == "__ld_detach":
        return [apply("detach", *args)]
    if name == "__ld_bucket":
        return [emit("ptradd", args, PTR, whole_array=True)]
    if name in UNSURE.values():
        solver = list(ITERATING)[int(number(args[1]))]
        what = f"Eigen's {solver}, whose iteration may stop before its derivative has converged"
        fix = "use SelfAdjointEigenSolver on floats or doubles, or a QR, LU or Cholesky decomposition"
        return [emit("intrinsic", args[:1], op.result.type, name="llvm.canonicalize", what=what, fix=fix)]
    if name.startswith(PADDED_NEW) and name not in module.functions:
        return [emit("alloc", args, PTR, space="heap", align=16, via=name)]
    if name == PADDED_FREE and name not in module.functions:
        effect("free", args, via=name, padded=True)
        return []
    if name == ORDER:
        op.attrs["aside"] = True
    elif name == "__ld_notice":
        op.attrs["inactive"] = True
    elif _REPEATABLE.match(name):
        op.attrs |= {"inactive": True, "repeatable": True}
    elif name.startswith(_REHASH_POLICY):
        # It sets the size at which the table next grows. A trial must undo that, and a shadow follow it.
        _write_again(limit := offset(args[0], 8))
        call = Op("call", op.args, [x.type for x in op.results], attrs=op.attrs)
        append(call).attrs.update(inactive=True, repeatable=True)
        _write_again(limit)
        return call.results
    return None


def _write_again(pointer: Value) -> None:
    effect("store", [pointer, emit("load", [pointer], I64, align=8, inert=True)], align=8, inert=True)
