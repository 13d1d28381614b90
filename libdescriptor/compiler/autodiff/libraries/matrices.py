"""One description of every operand of BLAS: any layout, transpose, stride or triangle."""

from __future__ import annotations

from typing import NamedTuple

from libdescriptor.compiler.analysis.libraries import Extent
from libdescriptor.compiler.ir.build import apply, as_value, compare, offset, select
from libdescriptor.compiler.ir.nodes import I1, I64, Operand, Value, const

ZERO, ONE, ALL = (const(I64, x) for x in (0, 1, 1 << 40))
YES = const(I1, 1)
FIELDS = 8  # Those that `cc/blas.c` takes.


class Matrix(NamedTuple):
    """Entry (i, j) is element `start + i * down + j * across` of `data`. A vector is one column.

    Only the diagonals from `below` under the main one to `above` over it exist, and the rest count as zero.
    A triangle without its main diagonal stands for one with ones there, where it is solved with.
    """

    data: Value
    rows: Value
    columns: Value
    down: Value
    across: Value
    below: Value = ALL
    above: Value = ALL
    start: Value = ZERO
    live: Value = YES  # Otherwise, every step that names it is skipped.
    is_symmetric: bool = False  # Whether its triangle stands for both.
    is_tangent: bool = False
    is_absent: bool = False  # A tangent that is known to be zero, and has no memory.

    @property
    def t(self) -> Matrix:
        swapped = self.columns, self.rows, self.across, self.down, self.above, self.below
        return Matrix(self.data, *swapped, *self[7:])  # type: ignore[arg-type]

    def turned(self, condition: Value) -> Matrix:
        """Transposed where the condition holds."""
        fields = zip(self._fields[1:7], self.t[1:], self[1:], strict=False)
        return self._replace(**{name: select(condition, a, b) for name, a, b in fields})  # type: ignore[arg-type]

    def block(self, row: Operand, column: Operand, rows: Operand, columns: Operand) -> Matrix:
        row, column = as_value(row, I64), as_value(column, I64)
        return self._replace(
            start=self.start + row * self.down + column * self.across,
            rows=as_value(rows, I64),
            columns=as_value(columns, I64),
            below=self.below + column - row,
            above=self.above - column + row,
        )

    def lower(self, strictly: bool = False) -> Matrix:
        return self._replace(above=apply("smin", self.above, -strictly))

    def upper(self, strictly: bool = False) -> Matrix:
        return self.t.lower(strictly).t

    def when(self, condition: Value) -> Matrix:
        return self._replace(live=apply("and", self.live, condition))

    @property
    def is_unit(self) -> Value:
        return compare("slt", apply("smin", self.below, self.above), 0)

    def pieces(self) -> list[Matrix]:
        """Plain matrices whose sum this is."""
        if not self.is_symmetric:
            return [self]
        plain = self._replace(is_symmetric=False)
        below, above = (select(compare("eq", x, 0), -1, x) for x in (self.below, self.above))
        return [plain, plain._replace(below=below, above=above).t]

    def operands(self) -> list[Value]:
        return [self.data, select(self.live, self.rows, 0), *self[2:FIELDS]]  # type: ignore[list-item]

    def extent(self, size: int) -> Extent:
        """Of the whole rectangle."""
        lines = self.turned(apply("and", compare("sgt", self.rows, 1), compare("ne", self.down, 1)))
        count = select(compare("sgt", lines.rows, 0), lines.columns, 0)
        return Extent(offset(self.data, self.start * size), lines.across * size, count, lines.rows * size)
