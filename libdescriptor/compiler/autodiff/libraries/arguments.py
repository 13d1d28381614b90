"""Reading the operands of a call to BLAS or LAPACK, in any of their calling conventions."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from libdescriptor.compiler.analysis.libraries import Span
from libdescriptor.compiler.autodiff.libraries.linear import Pivots, Scalar
from libdescriptor.compiler.autodiff.libraries.matrices import ALL, FIELDS, ONE, ZERO, Matrix
from libdescriptor.compiler.ir.build import apply, cast, compare, load, negate, select
from libdescriptor.compiler.ir.nodes import I1, I8, I32, I64, PTR, Type, Value, const

FORTRAN, CBLAS, LAPACKE, OURS = "", "cblas_", "LAPACKE_", "ours"
_ARRAYS, _SCALARS = set("abcxy"), {"alpha", "beta", "cosine", "sine"}
_NO = const(I1, 0)


class Convention(NamedTuple):
    style: str
    real: Type
    integer: Type = I32  # Behind Fortran's pointers. Its low half will do for a wider one.


class Signature:
    """From the parameters' names. "!" marks one that's written, and "*" one written from itself alone."""

    def __init__(self, text: str, convention: Convention) -> None:
        self.convention = convention
        style, real = convention.style, convention.real
        self.positions: dict[str, int] = {}  # Among a call's operands, of which the first is the callee.
        self.kinds: list[Type | None] = []  # None is any integer.
        self.spans: list[Span] = []
        for word in text.split():
            name = word.rstrip("!*")
            if name == ("layout" if style == FORTRAN else "info"):
                continue
            position = self.positions[name] = len(self.kinds) + 1
            writes, source = name != word, "itself" if word[-1] == "*" else "call"
            if name in _ARRAYS:
                self.kinds += [PTR, *[I64] * (FIELDS - 1) * (style == OURS)]
                self.spans.append(Span(position, True, True, writes, real, source=source))
            elif style != FORTRAN and name not in ("pivots", "copy"):
                self.kinds.append(real if name in _SCALARS else None)
            else:
                self.kinds.append(PTR)
                if name in _SCALARS:
                    self.spans.append(Span(position, True, True, False, real, real.size))
                else:
                    self.spans.append(Span(position, False, True, writes, size=4 if name == "info" else None))

    def fits(self, args: list[Value]) -> bool:
        """Fortran passes the lengths of its strings last, and C may."""
        hidden = max(len(args) - 1 - len(self.kinds), 0) * (self.convention.style == FORTRAN)
        kinds = self.kinds + [None] * hidden
        return len(kinds) == len(args) - 1 and all(
            x.type == kind if kind else x.type.kind == "int" for x, kind in zip(args[1:], kinds, strict=True)
        )


class Arguments:
    """Builds each at the cursor. An attribute is the size or the scalar of that name."""

    def __init__(self, signature: Signature, args: list[Value]) -> None:
        self._positions, self._args = signature.positions, args
        self._style, self._real, self._integer = signature.convention
        self.arrays: dict[int, Matrix] = {}  # Those that have been asked for, by position.

    def raw(self, name: str, type: Type | None = None) -> Value:
        value = self._args[self._positions[name]]
        return load(type, value) if type and self._style == FORTRAN else value

    def integer(self, name: str) -> Value:
        return cast("sext", self.raw(name, self._integer), I64)

    def scalar(self, name: str) -> Scalar:
        return Scalar(self.raw(name, self._real), self.raw(name))

    def constant(self, value: float) -> Scalar:
        return Scalar(const(self._real, value))

    def __getattr__(self, name: str) -> Value:
        setattr(self, name, size := apply("smax", self.integer(name), 0))
        return size

    def _is(self, name: str, letters: str, *codes: int) -> Value:
        value = self.raw(name, I8)
        if self._style != CBLAS and name != "layout":
            value, codes = apply("or", value, 32), tuple(map(ord, letters))
        return reduce(lambda a, b: apply("or", a, b), [compare("eq", value, x) for x in codes])

    def transposes(self, name: str = "trans") -> Value:
        return self._is(name, "tc", 112, 113) if name in self._positions else _NO

    def is_right(self) -> Value:
        return self._is("side", "r", 142)

    def _note(self, name: str, matrix: Matrix) -> Matrix:
        self.arrays[self._positions[name]] = matrix
        return matrix

    def vector(self, name: str, length: Value) -> Matrix:
        step = self.integer("inc" + name)
        start = select(compare("slt", step, 0), (1 - length) * step, 0)
        return self._note(name, Matrix(self.raw(name), length, ONE, step, ZERO, start=start))

    def matrix(self, name: str, rows: Value, columns: Value, is_transposed: Value = _NO) -> Matrix:
        """`rows` and `columns` are those after any transposition."""
        is_by_rows = self._is("layout", "", 101) if "layout" in self._positions else _NO
        is_by_rows, leading = apply("xor", is_by_rows, is_transposed), self.integer("ld" + name)
        steps = select(is_by_rows, leading, 1), select(is_by_rows, 1, leading)
        return self._note(name, Matrix(self.raw(name), rows, columns, *steps))

    def part(self, x: Matrix) -> Matrix:
        """As `uplo` and `diag` say."""
        edge = select(self._is("diag", "u", 132), const(I64, -1), 0) if "diag" in self._positions else ZERO
        below, above = self._is("uplo", "u", 121), self._is("uplo", "l", 122)
        return x._replace(below=select(below, edge, ALL), above=select(above, edge, ALL))

    def triangle(self, name: str, order: Value, trans: str = "") -> Matrix:
        return self.part(self.matrix(name, order, order)).turned(self.transposes(trans))

    def symmetric(self, name: str, order: Value) -> Matrix:
        return self.triangle(name, order)._replace(is_symmetric=True)

    def cholesky(self, name: str, order: Value) -> Matrix:
        """The lower factor, or the transpose of the upper one."""
        return self.triangle(name, order).turned(negate(self._is("uplo", "l")))

    def pivots(self, length: Value) -> Pivots:
        return Pivots(self.raw("pivots"), length)

    def view(self, name: str) -> Matrix:
        """An operand of a step."""
        position = self._positions[name]
        return self._note(name, Matrix(*self._args[position : position + FIELDS]))  # type: ignore[arg-type]
