// The linear steps of compiler/autodiff/libraries/linear.py, made of calls to the program's own BLAS.
// REAL is the type, and CBLAS chooses the C interface. libraries.py renames `blas_gemm` and the like.
// Integers go as 64 bits, of which a library with narrower ones reads the low half.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef REAL real;
#define STEP __attribute__((noinline))

#ifdef CBLAS
#define ARGUMENT(type) type
#define BY(x) x
#define LAYOUT(...) __VA_ARGS__,
#define FLAG(is_set, yes, no, code_yes, code_no) ((is_set) ? code_yes : code_no)
#define LENGTHS(...)
typedef int Flag;
#else
#define ARGUMENT(type) const type*
#define BY(x) &(__typeof__(x)){x}
#define LAYOUT(...)
#define FLAG(is_set, yes, no, code_yes, code_no) ((is_set) ? yes : no)
#define LENGTHS(...) , __VA_ARGS__
typedef const char* Flag;
#endif
#define BY_COLUMNS LAYOUT(102)
#define TRANS(x) FLAG(x, "T", "N", 112, 111)
#define UPLO(x) FLAG(x, "U", "L", 121, 122)
#define DIAG(x) FLAG(x, "U", "N", 132, 131)
#define SIDE(x) FLAG(x, "R", "L", 142, 141)

typedef ARGUMENT(long) Size;
typedef ARGUMENT(real) Factor;
real blas_dot(Size, real*, Size, real*, Size);
void blas_axpy(Size, Factor, real*, Size, real*, Size);
void blas_ger(LAYOUT(int) Size, Size, Factor, real*, Size, real*, Size, real*, Size);
void blas_gemv(LAYOUT(int) Flag, Size, Size, Factor, real*, Size, real*, Size, Factor, real*, Size LENGTHS(long));
void blas_gemm(LAYOUT(int) Flag, Flag, Size, Size, Size, Factor, real*, Size, real*, Size, Factor, real*,
               Size LENGTHS(long, long));
void blas_trsv(LAYOUT(int) Flag, Flag, Flag, Size, real*, Size, real*, Size LENGTHS(long, long, long));
void blas_trsm(LAYOUT(int) Flag, Flag, Flag, Flag, Size, Size, Factor, real*, Size, real*,
               Size LENGTHS(long, long, long, long));

enum { LEAF = 32, SHORT = 16, ALL = 1L << 40 };

// As in matrices.py.
typedef struct {
    real* at;
    long rows, columns, down, across, below, above;
} Matrix;

#define MATRIX(x) real *x##0, long x##1, long x##2, long x##3, long x##4, long x##5, long x##6, long x##7
#define GIVEN(x) ((Matrix){x##0 + x##7, x##1, x##2, x##3, x##4, x##5, x##6})

static long least(long a, long b) { return a < b ? a : b; }
static long most(long a, long b) { return a > b ? a : b; }

static Matrix transposed(Matrix x) { return (Matrix){x.at, x.columns, x.rows, x.across, x.down, x.above, x.below}; }

static Matrix block(Matrix x, long i, long j, long rows, long columns) {
    real* at = x.at + i * x.down + j * x.across;
    return (Matrix){at, rows, columns, x.down, x.across, x.below + j - i, x.above - j + i};
}

static int is_empty(Matrix x) {
    return x.rows <= 0 || x.columns <= 0 || x.above <= -x.rows || x.below <= -x.columns || x.above + x.below < 0;
}

static int is_full(Matrix x) { return x.below >= x.rows - 1 && x.above >= x.columns - 1; }
static int is_by_rows(Matrix x) { return x.columns > 1 && (x.rows == 1 || labs(x.across) < labs(x.down)); }

// The entries of column j that exist.
static Matrix column(Matrix x, long j) {
    const long first = most(0, j - x.above);
    return block(x, first, j, least(x.rows, j + x.below + 1) - first, 1);
}

// BLAS takes a vector by its lowest address.
#define VECTOR(x) (x.down < 0 ? x.at + (x.rows - 1) * x.down : x.at), BY(x.down)
#define STORED(x) x.at, BY(is_by_rows(x) ? x.down : x.across)

// Most adjoints that are zero are so throughout, as a factor's is if only the solution is used.
STEP static int is_zero(Matrix x) {
    if (is_by_rows(x)) x = transposed(x);
    for (long j = 0; j < x.columns; j++) {
        const Matrix v = column(x, j);
        for (long i = 0; i < v.rows; i++)
            if (v.at[i * v.down] != 0) return 0;
    }
    return 1;
}

// Lay two matrices of one shape alike, with only the entries that both have.
static int align(Matrix* x, Matrix* y) {
    x->below = y->below = least(x->below, y->below), x->above = y->above = least(x->above, y->above);
    if (is_by_rows(*x)) *x = transposed(*x), *y = transposed(*y);
    return !is_empty(*x) && !is_empty(*y);
}

static void scale(Matrix y, real factor) {
    if (is_empty(y)) return;
    if (is_by_rows(y)) y = transposed(y);
    if (y.rows > 1 && !y.down) {
        fputs("libdescriptor: BLAS overwrites an active vector whose stride is 0: give it a stride\n", stderr);
        abort();
    }
    for (long j = 0; j < y.columns; j++) {
        const Matrix v = column(y, j);
        if (factor == 0 && v.down == 1)
            __builtin_memset(v.at, 0, most(v.rows, 0) * sizeof(real));
        else
            for (long i = 0; i < v.rows; i++) {
                real* entry = v.at + i * v.down;
                *entry = factor == 0 || *entry == 0 ? 0 : factor * *entry;
            }
    }
}

STEP static void add(Matrix y, real factor, Matrix x, int replaces) {
    if (!align(&y, &x)) return;
    for (long j = 0; j < y.columns; j++) {
        const Matrix to = column(y, j), from = column(x, j);
        if (replaces && to.down == 1 && from.down == 1)
            __builtin_memcpy(to.at, from.at, most(to.rows, 0) * sizeof(real));
        else if (!replaces && to.rows >= SHORT && to.down && from.down && to.at != from.at)
            blas_axpy(BY(to.rows), BY(factor), VECTOR(from), VECTOR(to));
        else
#pragma clang loop vectorize(disable) unroll(disable)
            for (long i = 0; i < to.rows; i++)
                to.at[i * to.down] = (replaces ? 0 : to.at[i * to.down]) + factor * from.at[i * from.down];
    }
}

// y = alpha x + beta y.
STEP void __ld_blas_add(MATRIX(y), real alpha, MATRIX(x), real beta) {
    const int copies = alpha == 1 && beta == 0 && x1 == y1 && x5 == y5 && x6 == y6;
    if (beta != 1 && !copies) scale(GIVEN(y), beta);
    if (alpha != 0) add(GIVEN(y), alpha, GIVEN(x), copies);
}

STEP static real inner(Matrix x, Matrix y) {
    real sum = 0;
    if (!align(&x, &y)) return 0;
    for (long j = 0; j < x.columns; j++) {
        const Matrix u = column(x, j), v = column(y, j);
        if (u.rows >= SHORT && u.down && v.down)
            sum += blas_dot(BY(u.rows), VECTOR(u), VECTOR(v));
        else
#pragma clang loop unroll(disable)
            for (long i = 0; i < u.rows; i++) sum += u.at[i * u.down] * v.at[i * v.down];
    }
    return sum;
}

STEP real __ld_blas_inner(MATRIX(x), MATRIX(y)) {
    return is_zero(GIVEN(x)) || is_zero(GIVEN(y)) ? 0 : inner(GIVEN(x), GIVEN(y));
}

STEP void __ld_blas_signs(MATRIX(y), MATRIX(x)) {
    for (long i = 0; i < least(y1, x1); i++) {
        const real entry = x0[x7 + i * x3];
        y0[y7 + i * y3] = entry > 0 ? 1 : entry < 0 ? -1 : 0;
    }
}

STEP static void full_product(Matrix c, real factor, Matrix a, Matrix b) {
    const real one = 1;
    if (is_by_rows(c)) {
        const Matrix first = transposed(b);
        c = transposed(c), b = transposed(a), a = first;
    }
    if (c.rows == 1) {
        *c.at += factor * inner(transposed(a), b);
    } else if (c.columns == 1 && a.columns == 1) {
        add(c, factor * *b.at, a, 0);
    } else if (c.columns == 1) {
        const Matrix s = is_by_rows(a) ? transposed(a) : a;
        blas_gemv(BY_COLUMNS TRANS(is_by_rows(a)), BY(s.rows), BY(s.columns), BY(factor), STORED(s), VECTOR(b), BY(one),
                  VECTOR(c) LENGTHS(1));
    } else if (a.columns == 1) {
        const Matrix row = transposed(b);
        blas_ger(BY_COLUMNS BY(c.rows), BY(c.columns), BY(factor), VECTOR(a), VECTOR(row), STORED(c));
    } else {
        blas_gemm(BY_COLUMNS TRANS(is_by_rows(a)), TRANS(is_by_rows(b)), BY(c.rows), BY(c.columns), BY(a.columns),
                  BY(factor), STORED(a), STORED(b), BY(one), STORED(c) LENGTHS(1, 1));
    }
}

// Each operand that lacks entries is small, and so is filled out with zeros.
STEP static void padded_product(Matrix c, real factor, Matrix a, Matrix b) {
    real memory[3][LEAF * LEAF];
    Matrix given[3] = {c, a, b}, full[3];
    for (int i = 0; i < 3; i++) {
        if (is_full(full[i] = given[i])) continue;
        full[i] = (Matrix){memory[i], given[i].rows, given[i].columns, 1, given[i].rows, ALL, ALL};
        __builtin_memset(memory[i], 0, given[i].rows * given[i].columns * sizeof(real));
        if (i) add(full[i], 1, given[i], 1);
    }
    full_product(full[0], factor, full[1], full[2]);
    if (!is_full(c)) add(c, 1, full[0], 0);
}

// Halve triangles until their parts are full, empty or small.
STEP static void product(Matrix c, real factor, Matrix a, Matrix b) {
    if (is_empty(c) || is_empty(a) || is_empty(b)) return;
    const long m = c.rows, n = c.columns, k = a.columns;
    const long ragged_m = is_full(c) && is_full(a) ? 0 : m, ragged_n = is_full(c) && is_full(b) ? 0 : n;
    const long longest = most(most(ragged_m, ragged_n), is_full(a) && is_full(b) ? 0 : k);
    if (!longest) return full_product(c, factor, a, b);
    if (longest <= LEAF) return padded_product(c, factor, a, b);
    const long half = (longest / 2 + LEAF - 1) / LEAF * LEAF;
    for (long start = 0, size = half; start < longest; start += size, size = longest - half) {
        if (longest == ragged_m)
            product(block(c, start, 0, size, n), factor, block(a, start, 0, size, k), b);
        else if (longest == ragged_n)
            product(block(c, 0, start, m, size), factor, a, block(b, 0, start, k, size));
        else
            product(c, factor, block(a, 0, start, m, size), block(b, start, 0, size, n));
    }
}

// c += alpha a b.
STEP void __ld_blas_product(MATRIX(c), real alpha, MATRIX(a), MATRIX(b)) {
    if (alpha != 0 && c1 && !is_zero(GIVEN(a)) && !is_zero(GIVEN(b))) product(GIVEN(c), alpha, GIVEN(a), GIVEN(b));
}

// b = a⁻¹ b, for a triangle a.
STEP void __ld_blas_solve(MATRIX(a), MATRIX(b)) {
    Matrix a = GIVEN(a), b = GIVEN(b);
    if (!a.rows || is_zero(b)) return;
    const real one = 1;
    const int is_right = is_by_rows(b) && b.rows > 1;
    if (is_right) a = transposed(a), b = transposed(b);
    const int turns = is_by_rows(a);
    if (turns) a = transposed(a);
    const Flag uplo = UPLO(a.below < a.above), diag = DIAG(least(a.below, a.above) < 0);
    const long leading = most(a.across, a.rows);
    if (b.columns == 1)
        blas_trsv(BY_COLUMNS uplo, TRANS(turns), diag, BY(a.rows), a.at, BY(leading), VECTOR(b) LENGTHS(1, 1, 1));
    else
        blas_trsm(BY_COLUMNS SIDE(is_right), uplo, TRANS(turns), diag, BY(b.rows), BY(b.columns), BY(one), a.at,
                  BY(leading), b.at, BY(b.across) LENGTHS(1, 1, 1, 1));
}

// Pivots count from 1, so a second one of 0 is the upper half of a wide first one.
static long spacing(const int32_t* pivots, long n) { return n > 1 && !pivots[1] ? 2 : 1; }

STEP void __ld_blas_pivots(int32_t* copy, const int32_t* pivots, long n) {
#pragma clang loop vectorize(disable) unroll(disable)
    for (long i = 0, step = spacing(pivots, n); i < n; i++) copy[i] = pivots[i * step];
}

STEP void __ld_blas_permute(MATRIX(b), const int32_t* pivots, long n, long undoes) {
    const Matrix b = GIVEN(b);
    if (is_zero(b)) return;
    const long step = spacing(pivots, n), width = is_by_rows(b) ? b.columns : 1;
    for (long first = 0; first < b.columns; first += width)
        for (long count = 0; count < n; count++) {
            const long i = undoes ? n - 1 - count : count;
            real *p = block(b, i, first, 1, 1).at, *q = block(b, pivots[i * step] - 1, first, 1, 1).at;
#pragma clang loop vectorize(disable) unroll(disable)
            for (long j = 0; j < width; j++) {
                const real held = p[j * b.across];
                p[j * b.across] = q[j * b.across], q[j * b.across] = held;
            }
        }
}
