"""The table of BLAS and LAPACK: each routine's parameters, and its tangent in the steps of `Linear`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from libdescriptor.compiler.autodiff.libraries.arguments import Arguments
from libdescriptor.compiler.autodiff.libraries.linear import Linear, Pivots, Scalar
from libdescriptor.compiler.autodiff.libraries.matrices import Matrix
from libdescriptor.compiler.ir.build import (
    apply,
    cast,
    compare,
    emit,
    negate,
    select,
    stop_if,
)
from libdescriptor.compiler.ir.nodes import I1, I64, Operand, Value, const, number

BLOCK = 96  # Columns of a factor whose tangents are found together.


def _is_zero(x: Value) -> Value:
    return emit("fcmp", [x, const(x.type, 0)], I1, predicate="oeq", settled=True)


def dot(d: Linear, x: Matrix, y: Matrix) -> None:
    d.run()
    for first, second in ((x, y), (y, x)):
        d.inner(1, d(first), d.value(second))


def norm(d: Linear, x: Matrix) -> None:
    """Its slopes are 0 at 0, as those of `hypot` are."""
    length = d.run()
    d.inner(select(_is_zero(length), 0, 1 / length), d(x), d.value(x))


def absolute_sum(d: Linear, x: Matrix) -> None:
    """Some libraries give 0 for a negative stride."""
    is_zero = _is_zero(d.run())
    d.inner(1, d(x).when(negate(is_zero)), d.signs(d.value(x)))


def combine(d: Linear, y: Matrix, beta: Scalar, alpha: Scalar | None = None, x: Matrix | None = None) -> None:
    """y = beta y + alpha x, where x may be y."""
    if alpha is None or x is None:
        d.scale(d(y), beta.value)
    elif number(beta.value) == 1:
        d.add(d(y), alpha.value, d(x))
    else:
        dx = d.copy(d(x)) if d.may_overlap(x, y) else d(x)
        d.scale(d(y), beta.value)
        d.add(d(y), alpha.value, dx)
    d.spread(d(y), beta, y)
    if alpha is not None and x is not None:
        d.spread(d(y), alpha, x)
    d.run()


def swap(d: Linear, x: Matrix, y: Matrix) -> None:
    dx, dy = d.copy(d(x)), d.copy(d(y))
    for target, source in ((x, dy), (y, dx)):
        d.scale(d(target), 0)
        d.add(d(target), 1, source)
    d.run()


def rotate(d: Linear, x: Matrix, y: Matrix, cosine: Scalar, sine: Scalar) -> None:
    """x, y = cosine x + sine y, cosine y - sine x."""
    dx, dy = d.copy(d(x)), d.copy(d(y))
    for own, other, tangent, sign in ((x, y, dy, 1), (y, x, dx, -1)):
        d.scale(d(own), cosine.value)
        d.add(d(own), sine.value * sign, tangent)
        d.spread(d(own), cosine, own)
        d.spread(d(own), sine, other, sign)
    d.run()


def update(d: Linear, c: Matrix, beta: Scalar, alpha: Scalar, *terms: tuple[Matrix, Matrix]) -> None:
    """c = beta c + alpha Σ a b."""
    combine(d, c, beta)
    values = [(d.value(a), d.value(b)) for a, b in terms]
    for (a, b), (a_value, b_value) in zip(terms, values, strict=True):
        d.product(d(c), alpha.value, d(a), b_value)
        d.product(d(c), alpha.value, a_value, d(b))
    if d.varies(alpha):
        total = d.scratch(c, is_tangent=False)
        for a, b in values:
            d.product(total, 1, a, b)
        d.spread(d(c), alpha, total)


def _add_triangular(d: Linear, c: Matrix, factor: Operand, t: Matrix, b: Matrix) -> None:
    d.product(c, factor, t, b)
    d.add(c.when(t.is_unit), factor, b)


def _times(d: Linear, t: Matrix, b: Matrix) -> Matrix:
    made = d.scratch(b, is_tangent=False)
    _add_triangular(d, made, 1, t, b)
    return made


def multiply(d: Linear, b: Matrix, alpha: Scalar, t: Matrix) -> None:
    """b = alpha t b."""
    old, db, t_value = d.value(b), d.copy(d(b)), d.value(t)
    d.scale(d(b), 0)
    _add_triangular(d, d(b), alpha.value, t_value, db)
    d.product(d(b), alpha.value, d(t), old)
    if d.varies(alpha):
        d.spread(d(b), alpha, _times(d, t_value, old))
    d.run()


def _solved(d: Linear, dx: Matrix, x: Matrix, dt: Matrix, t: Matrix) -> None:
    """t x = b, so t dx = db - dt x. `dx` starts as db."""
    d.product(dx, -1, dt, x)
    d.solve(t, dx)


def solve(d: Linear, b: Matrix, alpha: Scalar, t: Matrix) -> None:
    """b = alpha t⁻¹ b."""
    combine(d, b, alpha)
    _solved(d, d(b), d.value(b), d(t), d.value(t))


def checked_solve(d: Linear, b: Matrix, t: Matrix) -> None:
    has_run = compare("eq", d.run(), 0)
    _solved(d, d(b).when(has_run), d.value(b), d(t), d.value(t))


def _solved_twice(d: Linear, dx: Matrix, x: Matrix, tangents: list[Matrix], factors: list[Matrix]) -> None:
    between = x if tangents[0].is_absent else _times(d, factors[1], x)
    _solved(d, dx, between, tangents[0], factors[0])
    _solved(d, dx, x, tangents[1], factors[1])


def _lu(a: Matrix) -> list[Matrix]:
    return [a.lower(strictly=True), a.upper()]


def cholesky_solve(d: Linear, b: Matrix, a: Matrix) -> None:
    has_run, factor = compare("eq", d.run(), 0), d.value(a)
    _solved_twice(d, d(b).when(has_run), d.value(b), [d(a), d(a).t], [factor, factor.t])


def lu_solve(d: Linear, b: Matrix, a: Matrix, pivots: Pivots, is_transposed: Value) -> None:
    """b = U⁻¹ L⁻¹ P b, or else Pᵀ L⁻ᵀ U⁻ᵀ b."""

    def factors(a: Matrix) -> list[Matrix]:
        a = a.turned(is_transposed)
        edge = -cast("zext", is_transposed, I64)
        return [a._replace(above=-1 - edge), a._replace(below=edge)]

    db, x, pivots = d(b).when(compare("eq", d.run(), 0)), d.value(b), d.pivots(pivots)
    if not d(a).is_absent:
        x = d.copy(x)
        d.permute(x.when(is_transposed), pivots)
    d.permute(db.when(negate(is_transposed)), pivots)
    _solved_twice(d, db, x, factors(d(a)), factors(d.value(a)))
    d.permute(db.when(is_transposed), pivots, undoes=1)


def _by_blocks(d: Linear, order: Value, body: Callable[[Value, Value], None]) -> None:
    count = apply("sdiv", order + (BLOCK - 1), BLOCK)
    d.repeat(count, lambda i: body(i * BLOCK, apply("smin", order - i * BLOCK, BLOCK)))


def _take_finished(d: Linear, panel: Matrix, a: list[Matrix], b: list[Matrix]) -> None:
    """Subtract the tangent of a b. Each is a value and its tangent."""
    d.product(panel, -1, a[1], b[0])
    d.product(panel, -1, a[0], b[1])


def _cholesky(d: Linear, da: Matrix, a: Matrix) -> None:
    """Turn dA into dL, where dA = dL Lᵀ + L dLᵀ. In a diagonal block, L⁻¹ dL is half of L⁻¹ dA L⁻ᵀ."""
    n = a.rows
    width = apply("smin", n, BLOCK)
    work = d.scratch(Matrix(a.data, width, width, a.down, a.across))

    def block(j: Value, size: Value) -> None:
        left, top = ([x.block(j, 0, rows, j) for x in (a, da)] for rows in (n - j, size))
        _take_finished(d, da.block(j, j, n - j, size), left, [x.t for x in top])
        (corner, dcorner), w = (x.block(j, j, size, size) for x in (a, da)), work.block(0, 0, size, size)
        d.scale(w, 0)
        d.add(w, 1, dcorner._replace(is_symmetric=True))
        d.solve(corner, w)
        d.solve(corner, w.t)
        d.scale(w.lower().upper(), 0.5)
        d.scale(dcorner, 0)
        d.product(dcorner, 1, corner, w.lower())
        dunder, under = (x.block(j + size, j, n - j - size, size).t for x in (da, a))
        _solved(d, dunder, under, dcorner, corner)

    _by_blocks(d, n, block)


def _factored(d: Linear, da: Matrix, a: Matrix, pivots: Pivots) -> None:
    """Turn dA into dL and dU, where P dA = dL U + L dU. In a diagonal block, L⁻¹ dA U⁻¹ = L⁻¹ dL + dU U⁻¹."""
    m, n = a.rows, a.columns
    width = apply("smin", pivots.length, BLOCK)
    work = d.scratch(Matrix(a.data, width, width, a.down, a.across))

    def both(*place: Operand) -> list[Matrix]:
        return [a.block(*place), da.block(*place)]

    def block(j: Value, size: Value) -> None:
        end = j + size
        right, under = both(j, end, size, n - end), both(end, j, m - end, size)
        _take_finished(d, da.block(j, j, m - j, size), both(j, 0, m - j, j), both(0, j, j, size))
        _take_finished(d, right[1], both(j, 0, size, j), both(0, end, j, n - end))
        (corner, dcorner), w = both(j, j, size, size), work.block(0, 0, size, size)
        (lower, upper), (dlower, dupper) = _lu(corner), _lu(dcorner)
        d.solve(lower, dcorner)
        d.solve(upper.t, dcorner.t)
        d.scale(w, 0)
        d.add(w, 1, dcorner)
        d.scale(dupper, 0)
        d.product(dlower, 1, lower, _lu(w)[0])
        d.product(dupper, 1, w.upper(), upper)
        _solved(d, right[1], right[0], dlower, lower)
        _solved(d, under[1].t, under[0].t, dupper.t, upper.t)

    d.permute(da, pivots)
    _by_blocks(d, pivots.length, block)


def cholesky(d: Linear, a: Matrix, b: Matrix | None = None) -> None:
    """a = L, and b = a⁻¹ b. The solution's tangent comes straight from a's, which is much quicker."""
    info, factor = d.run(), d.value(a)
    if b is not None:
        db = d(b).when(compare("eq", info, 0))
        _solved(d, db, d.value(b), d(a)._replace(is_symmetric=True), factor)
        d.solve(factor.t, db)
    if not d(a).is_absent:
        _cholesky(d, d(a).when(compare("sge", info, 0)), factor)


def lu(d: Linear, a: Matrix, pivots: Pivots, b: Matrix | None = None) -> None:
    """a = L and U, and b = a⁻¹ b."""
    if b is not None:
        message = "has no right-hand side, so only some libraries factor its matrix: call getrf"
        is_idle = apply("and", compare("eq", b.columns, 0), compare("ne", b.rows, 0))
        stop_if(is_idle, message)
    info, factors = d.run(), d.value(a)
    is_valid = compare("sge", info, 0)
    pivots = d.pivots(Pivots(pivots.data, select(is_valid, pivots.length, 0)))
    if b is not None:
        db = d(b).when(compare("eq", info, 0))
        d.product(db, -1, d(a), d.value(b))
        d.permute(db, pivots)
        for factor in _lu(factors):
            d.solve(factor, db)
    if not d(a).is_absent:
        _factored(d, d(a).when(is_valid), factors, pivots)


def permute(d: Linear, b: Matrix, pivots: Pivots, undoes: Value) -> None:
    d.run()
    d.permute(d(b), d.pivots(pivots), undoes)


def constant(d: Linear, y: Matrix | None = None) -> None:
    d.run()
    if y is not None:
        d.scale(d(y), 0)


class Routine(NamedTuple):
    """`operands` reads those of `tangent` from a call. One that `returns` gives a float."""

    parameters: str
    tangent: Callable[..., None]
    operands: Callable[[Arguments], tuple[Any, ...]]
    returns: bool = False


def _xy(p: Arguments) -> tuple[Matrix, Matrix]:
    return p.vector("x", p.n), p.vector("y", p.n)


def _scalars(p: Arguments) -> tuple[Scalar, Scalar]:
    return p.scalar("beta"), p.scalar("alpha")


def _scal(p: Arguments) -> tuple[Any, ...]:
    return p.vector("x", select(compare("sgt", p.integer("incx"), 0), p.n, 0)), p.scalar("alpha")


def _gemv(p: Arguments) -> tuple[Any, ...]:
    """Without columns, it leaves y unscaled."""
    turn = p.transposes()
    a = p.matrix("a", p.m, p.n).turned(turn)
    y = p.vector("y", select(compare("eq", a.columns, 0), 0, a.rows))
    return y, *_scalars(p), (a, p.vector("x", a.columns))


def _outer(p: Arguments, a: Matrix, *pairs: tuple[Matrix, Matrix]) -> tuple[Any, ...]:
    return a, p.constant(1), p.scalar("alpha"), *((x, y.t) for x, y in pairs)


def _gemm(p: Arguments) -> tuple[Any, ...]:
    a, b = p.matrix("a", p.m, p.k, p.transposes("transa")), p.matrix("b", p.k, p.n, p.transposes("transb"))
    return p.matrix("c", p.m, p.n), *_scalars(p), (a, b)


def _symm(p: Arguments) -> tuple[Any, ...]:
    c, b = (p.matrix(name, p.m, p.n).turned(p.is_right()) for name in "cb")
    return c, *_scalars(p), (p.symmetric("a", c.rows), b)


def _syrk(p: Arguments, names: str) -> tuple[Any, ...]:
    factors = [p.matrix(name, p.n, p.k, p.transposes()) for name in names]
    return p.triangle("c", p.n), *_scalars(p), *zip(factors, [x.t for x in reversed(factors)], strict=True)


def _trmv(p: Arguments) -> tuple[Any, ...]:
    return p.vector("x", p.n), p.constant(1), p.triangle("a", p.n, "trans")


def _trmm(p: Arguments) -> tuple[Any, ...]:
    b = p.matrix("b", p.m, p.n).turned(p.is_right())
    return b, p.scalar("alpha"), p.triangle("a", b.rows, "transa").turned(p.is_right())


def _square(p: Arguments) -> tuple[Matrix, Pivots]:
    return p.matrix("a", p.n, p.n), p.pivots(p.n)


def _sides(p: Arguments) -> Matrix:
    return p.matrix("b", p.n, p.nrhs)


def _lacpy(p: Arguments) -> tuple[Any, ...]:
    return p.part(p.matrix("b", p.m, p.n)), p.constant(0), p.constant(1), p.part(p.matrix("a", p.m, p.n))


_TRMV = "layout uplo trans diag n a lda x! incx"
_TRMM = "layout side uplo transa diag m n alpha a lda b! ldb"

BLAS = {
    "dot": Routine("n x incx y incy", dot, _xy, returns=True),
    "nrm2": Routine("n x incx", norm, lambda p: (p.vector("x", p.n),), returns=True),
    "asum": Routine("n x incx", absolute_sum, lambda p: (p.vector("x", p.n),), returns=True),
    "amax": Routine("n x incx", constant, lambda p: ()),
    "scal": Routine("n alpha x! incx", combine, _scal),
    "copy": Routine("n x incx y! incy", combine, lambda p: (_xy(p)[1], *map(p.constant, (0, 1)), _xy(p)[0])),
    "axpy": Routine(
        "n alpha x incx y! incy", combine, lambda p: (_xy(p)[1], p.constant(1), p.scalar("alpha"), _xy(p)[0])
    ),
    "axpby": Routine("n alpha x incx beta y! incy", combine, lambda p: (_xy(p)[1], *_scalars(p), _xy(p)[0])),
    "swap": Routine("n x! incx y! incy", swap, _xy),
    "rot": Routine(
        "n x! incx y! incy cosine sine", rotate, lambda p: (*_xy(p), p.scalar("cosine"), p.scalar("sine"))
    ),
    "gemv": Routine("layout trans m n alpha a lda x incx beta y! incy", update, _gemv),
    "symv": Routine(
        "layout uplo n alpha a lda x incx beta y! incy",
        update,
        lambda p: (_xy(p)[1], *_scalars(p), (p.symmetric("a", p.n), _xy(p)[0])),
    ),
    "ger": Routine(
        "layout m n alpha x incx y incy a! lda",
        update,
        lambda p: _outer(p, p.matrix("a", p.m, p.n), (p.vector("x", p.m), p.vector("y", p.n))),
    ),
    "syr": Routine(
        "layout uplo n alpha x incx a! lda",
        update,
        lambda p: _outer(p, p.triangle("a", p.n), (p.vector("x", p.n), p.vector("x", p.n))),
    ),
    "syr2": Routine(
        "layout uplo n alpha x incx y incy a! lda",
        update,
        lambda p: _outer(p, p.triangle("a", p.n), _xy(p), _xy(p)[::-1]),
    ),
    "trmv": Routine(_TRMV, multiply, _trmv),
    "trsv": Routine(_TRMV, solve, _trmv),
    "gemm": Routine("layout transa transb m n k alpha a lda b ldb beta c! ldc", update, _gemm),
    "symm": Routine("layout side uplo m n alpha a lda b ldb beta c! ldc", update, _symm),
    "syrk": Routine("layout uplo trans n k alpha a lda beta c! ldc", update, lambda p: _syrk(p, "a")),
    "syr2k": Routine("layout uplo trans n k alpha a lda b ldb beta c! ldc", update, lambda p: _syrk(p, "ab")),
    "trmm": Routine(_TRMM, multiply, _trmm),
    "trsm": Routine(_TRMM, solve, _trmm),
}
LAPACK = {
    "lacpy": Routine("layout uplo m n a lda b! ldb", combine, _lacpy),
    "trtrs": Routine(
        "layout uplo trans diag n nrhs a lda b! ldb info!",
        checked_solve,
        lambda p: (_sides(p), p.triangle("a", p.n, "trans")),
    ),
    "potrf": Routine("layout uplo n a! lda info!", cholesky, lambda p: (p.cholesky("a", p.n),)),
    "potrs": Routine(
        "layout uplo n nrhs a lda b! ldb info!", cholesky_solve, lambda p: (_sides(p), p.cholesky("a", p.n))
    ),
    "posv": Routine(
        "layout uplo n nrhs a* lda b! ldb info!", cholesky, lambda p: (p.cholesky("a", p.n), _sides(p))
    ),
    "getrf": Routine(
        "layout m n a! lda pivots! info!",
        lu,
        lambda p: (p.matrix("a", p.m, p.n), p.pivots(apply("smin", p.m, p.n))),
    ),
    "getrs": Routine(
        "layout trans n nrhs a lda pivots b! ldb info!",
        lu_solve,
        lambda p: (_sides(p), *_square(p), p.transposes()),
    ),
    "gesv": Routine("layout n nrhs a* lda pivots! b! ldb info!", lu, lambda p: (*_square(p), _sides(p))),
}
# The steps themselves, for derivatives of derivatives.
STEPS = {
    "add": Routine("y! alpha x beta", combine, lambda p: (p.view("y"), *_scalars(p), p.view("x"))),
    "inner": Routine("x y", dot, lambda p: (p.view("x"), p.view("y")), returns=True),
    "product": Routine(
        "c! alpha a b",
        update,
        lambda p: (p.view("c"), p.constant(1), p.scalar("alpha"), (p.view("a"), p.view("b"))),
    ),
    "solve": Routine("a b!", solve, lambda p: (p.view("b"), p.constant(1), p.view("a"))),
    "permute": Routine(
        "b! pivots n undoes", permute, lambda p: (p.view("b"), p.pivots(p.n), p.integer("undoes"))
    ),
    "signs": Routine("y! x", constant, lambda p: (p.view("y"),)),
    "pivots": Routine("copy! pivots n", constant, lambda p: ()),
}
