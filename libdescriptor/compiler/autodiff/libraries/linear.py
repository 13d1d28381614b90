"""The linear steps that tangents of BLAS and LAPACK are made of, each with its transpose.

A rule states its tangent once, by calling the methods of `Linear`. Forward mode emits each step as it comes.
Reverse mode collects them, and emits their transposes in the opposite order. Each step is a call to
`cc/blas.c`, which has a row of its own in the table, and so derivatives nest.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from libdescriptor.compiler.autodiff.libraries.matrices import ALL, ONE, YES, ZERO, Matrix
from libdescriptor.compiler.ir.build import (
    accumulate,
    allocate,
    apply,
    as_value,
    branch,
    clear,
    compare,
    effect,
    emit,
    load,
    repeat,
    select,
)
from libdescriptor.compiler.ir.nodes import I64, PTR, Block, Op, Operand, Type, Value, append, const
from libdescriptor.compiler.ir.rewrite import Renaming, expand, operands, substitute

if TYPE_CHECKING:
    from libdescriptor.compiler.autodiff.shadows import Shadows

Action = Callable[[], object]
# Calls a function of `cc/blas.c`, and returns its results.
Invoke = Callable[[str, list[Value]], list[Value]]


class Scalar(NamedTuple):
    """`origin` is the operand that it came from, which is itself or its address."""

    value: Value
    origin: Value | None = None


class Pivots(NamedTuple):
    data: Value
    length: Value


class Linear:
    """`d(x)` is the tangent of the operand x. A step whose target is no tangent only computes values.

    Operands have their old values until `run`, and their new ones afterwards.
    """

    def __init__(self, shadows: Shadows, real: Type, invoke: Invoke, run: Callable[[], Value]) -> None:
        self.shadows, self.real, self._invoke, self._run = shadows, real, invoke, run
        self.is_reverse = shadows.is_reverse
        self.result: Value = const(real, 0)  # The tangent of what the call returns, or else its adjoint.
        self.adjoints: list[tuple[Value, Value]] = []  # Of scalars that are passed by value.
        self._values: list[Action] = []
        self._transposes: list[Action] = []
        self._kept: dict[Matrix, Matrix] = {}
        self._scratch: set[Value] = set()
        self._token: Value | None = None

    def __call__(self, x: Matrix) -> Matrix:
        if x.data not in self.shadows.duals:
            return x._replace(is_tangent=True, is_absent=True)
        shadow = self.shadows.duals[x.data]
        return x._replace(data=shadow, is_tangent=True).when(compare("ne", shadow, x.data))

    def varies(self, x: Scalar) -> bool:
        activity = self.shadows.activity
        if x.origin is None or x.origin.type != PTR:
            return x.origin in activity.active
        return activity.points_to_varied(x.origin) and x.origin in self.shadows.duals

    def may_overlap(self, x: Matrix, y: Matrix) -> bool:
        first, second = (self.shadows.activity.pointers[each.data] for each in (x, y))
        return any(a is b or (a.external and b.external) for a in first for b in second)

    def run(self) -> Value:
        """Make the library's own call. Return its result, or else LAPACK's `info`."""
        self._kept.clear()
        return self._run()

    def finish(self) -> None:
        """At the end of the tangent, or in the backward sweep."""
        for action in (*self._values, *reversed(self._transposes)):
            action()
        if self._token is not None:
            effect("release", [self._token])

    def value(self, x: Matrix) -> Matrix:
        """An operand as it is now. `settle_copies` drops the copy if nothing overwrites the operand."""
        if not self.is_reverse:
            return x
        if x.t in self._kept:
            return self._kept[x.t].t

        def copy() -> list[Value]:
            kept = self._compact(x, allocate(self._size(x), "arena", 64, name="the tape"))
            self._add(kept, 1, x, 0)
            return [kept.data, ZERO, kept.down, kept.across]

        if x not in self._kept:
            data, start, down, across = branch(
                YES, copy, lambda: [x.data, x.start, x.down, x.across], copy=True
            )
            self.shadows.activity.pointers.alias(data, x.data)
            self._kept[x] = x._replace(data=data, start=start, down=down, across=across)
        return self._kept[x]

    def pivots(self, x: Pivots) -> Pivots:
        if not self.is_reverse:
            return x
        kept = allocate(x.length * 4, "arena", name="the tape")
        self._invoke("pivots", [kept, *x])
        return Pivots(kept, x.length)

    def scratch(self, like: Matrix, is_tangent: bool = True) -> Matrix:
        """A matrix of zeros."""
        size, data = self._size(like), Value(PTR)

        def make() -> None:
            self._token = self._token or emit("mark", [], PTR)
            data.op = append(Op("alloc", [size], attrs={"space": "arena", "align": 64}))
            data.op.results = [data]
            clear(data, size).attrs["whole"] = True

        self._compute(make)
        self._scratch.add(data)
        return self._compact(like, data)._replace(is_tangent=is_tangent, is_absent=False)

    def copy(self, x: Matrix) -> Matrix:
        """Of a tangent or a value, with the entries that it lacks as zeros."""
        if x.is_absent:
            return x
        made = self.scratch(x._replace(below=ALL, above=ALL, is_symmetric=False), x.is_tangent)
        self.add(made, 1, x)
        return made

    def scale(self, y: Matrix, factor: Operand) -> None:
        """y *= factor, where 0 clears it."""

        def step() -> None:
            self._add(y, 0, y, factor)

        self._step([y], step, step)

    def add(self, y: Matrix, factor: Operand, x: Matrix) -> None:
        """y += factor x."""
        for p in x.pieces():
            self._step([y, p], partial(self._add, y, factor, p), partial(self._add, p, factor, y))

    def product(self, c: Matrix, factor: Operand, a: Matrix, b: Matrix) -> None:
        """c += factor a b."""
        if b.is_tangent:
            c, a, b = c.t, b.t, a.t
        for p, q in product(a.pieces(), b.pieces()):
            multiply = partial(self._call, "product")
            self._step([c, p], partial(multiply, c, factor, p, q), partial(multiply, p, factor, c, q.t))

    def solve(self, t: Matrix, b: Matrix) -> None:
        """b = t⁻¹ b, for a triangle t."""
        self._step([b], lambda: self._call("solve", t, b), lambda: self._call("solve", t.t, b))

    def permute(self, b: Matrix, pivots: Pivots, undoes: Operand = 0) -> None:
        """Swap the rows of b as LAPACK's pivots say, or else swap them back."""
        self._step(
            [b],
            lambda: self._call("permute", b, *pivots, as_value(undoes, I64)),
            lambda: self._call("permute", b, *pivots, 1 - as_value(undoes, I64)),
        )

    def signs(self, x: Matrix) -> Matrix:
        made = self.scratch(x, is_tangent=False)
        self._compute(lambda: self._call("signs", made, x))
        return made

    def spread(self, y: Matrix, scalar: Scalar, x: Matrix, sign: int = 1) -> None:
        """y += sign d(scalar) x, for an operand or scratch x."""
        origin, shadows = scalar.origin, self.shadows
        if origin is None or y.is_absent or not self.varies(scalar):
            return
        kept = x if x.data in self._scratch else self.value(x)

        def step() -> None:
            by_address = origin.type == PTR and shadows.where_shadowed(origin, lambda p: load(self.real, p))
            self._add(y, (by_address or shadows.dual(origin)) * sign, kept)

        def transposed() -> None:
            bar = self._call("inner", y, kept)[0] * sign
            if origin.type == PTR:
                shadows.where_shadowed(origin, lambda p: accumulate(p, bar))
            else:
                self.adjoints.append((origin, bar))

        self._step([y], step, transposed)

    def inner(self, factor: Operand, x: Matrix, y: Matrix) -> None:
        """The result's tangent += factor (x · y)."""

        def scaled(seed: Value) -> Value:
            return apply("smul", seed, factor) if isinstance(factor, Value) else seed * factor

        def step() -> None:
            self.result += scaled(self._call("inner", x, y)[0])

        self._step([x], step, lambda: self._add(x, scaled(self.result), y))

    def repeat(self, count: Value, body: Callable[[Value], None]) -> None:
        """A loop of steps on tangents."""

        def transposed(index: Value) -> None:
            self._transposes = []
            body(index)
            for action in reversed(self._transposes):
                action()

        if self.is_reverse:
            self._transposes.append(lambda: repeat(count, transposed, reverse=True))
        else:
            repeat(count, body)

    def _compute(self, action: Action) -> None:
        if self.is_reverse:
            self._values.append(action)
        else:
            action()

    def _step(self, linear: list[Matrix], step: Action, transposed: Action) -> None:
        if any(x.is_absent for x in linear):
            return
        if self.is_reverse and linear[0].is_tangent:
            self._transposes.append(transposed)
        else:
            self._compute(step)

    def _size(self, x: Matrix) -> Value:
        return x.rows * x.columns * self.real.size

    def _compact(self, like: Matrix, data: Value) -> Matrix:
        is_by_rows = compare("eq", like.across, 1)
        down, across = select(is_by_rows, like.columns, ONE), select(is_by_rows, ONE, like.rows)
        return like._replace(data=data, start=ZERO, down=down, across=across)

    def _add(self, y: Matrix, factor: Operand, x: Matrix, own: Operand = 1) -> None:
        self._call("add", y, factor, x, own)

    def _call(self, name: str, *operands: Matrix | Operand) -> list[Value]:
        args: list[Value] = []
        for x in operands:
            args += x.operands() if isinstance(x, Matrix) else [as_value(x, self.real)]
        return self._invoke(name, args)


def settle_copies(forward: Block, backward: Block, overwritten: Container[Op]) -> None:
    """Keep only those copies of `Linear.value` that are read, and whose originals won't last."""
    if not any("copy" in op.attrs for op in forward.walk()):
        return
    used, renaming = set(operands(backward)), Renaming()

    def choose(op: Op) -> list[Value] | None:
        if "copy" not in op.attrs:
            return None
        is_needed = not used.isdisjoint(op.results) and any(x in overwritten for x in op.blocks[0].ops)
        if is_needed:
            return None
        renaming.update(zip(op.results, op.blocks[1].yields, strict=True))
        return op.blocks[1].yields

    expand(forward, choose)
    substitute(backward, renaming)
