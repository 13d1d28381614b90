// Plain loops that stand for Eigen's products and triangular solves in a derivative (see products.py).
// REAL is float or double, and NAME(x) tells the two apart. Flags and unit steps are constants once inlined.
#include <stdlib.h>

enum { LOWER = 1, UNIT_DIAGONAL = 4, ZERO_DIAGONAL = 8 };

// Entry (i, j) is at `down` * i + `across` * j.
typedef struct {
    REAL* start;
    long down, across;
} View;

#define AT(view, i, j) (view).start[(view).down * (i) + (view).across * (j)]
static View from(View a, long i, long j) { return (View){&AT(a, i, j), a.down, a.across}; }
static View transposed(View a) { return (View){a.start, a.across, a.down}; }

// Each entry of a is read once for all `width` columns, and so goes on a tape that much less often.
static void add_columns(int width, long rows, long depth, View a, View b, View c, REAL factor, int by_columns) {
    REAL held[4];
    if (by_columns) {
        for (long k = 0; k < depth; k++) {
            for (int j = 0; j < width; j++) held[j] = factor * AT(b, k, j);
            for (long i = 0; i < rows; i++) {
                const REAL entry = AT(a, i, k);
                for (int j = 0; j < width; j++) AT(c, i, j) += entry * held[j];
            }
        }
        return;
    }
    for (long i = 0; i < rows; i++) {
        for (int j = 0; j < width; j++) held[j] = 0;
        for (long k = 0; k < depth; k++)
            for (int j = 0; j < width; j++) held[j] += AT(a, i, k) * AT(b, k, j);
        for (int j = 0; j < width; j++) AT(c, i, j) += factor * held[j];
    }
}

// c += factor a b. `by_columns` says which way a is stored.
static void add_product(long rows, long columns, long depth, View a, View b, View c, REAL factor, int by_columns) {
    const long grouped = columns & -4;
    for (long j = 0; j < grouped; j += 4) add_columns(4, rows, depth, a, from(b, 0, j), from(c, 0, j), factor, by_columns);
    for (long j = grouped; j < columns; j++) add_columns(1, rows, depth, a, from(b, 0, j), from(c, 0, j), factor, by_columns);
}

static View stored(REAL* start, long step, int by_rows) { return by_rows ? (View){start, step, 1} : (View){start, 1, step}; }

void NAME(matrices)(long rows, long columns, long depth, REAL* a, long a_step, REAL* b, long b_step, REAL* c, long down,
                    long across, REAL factor, int a_by_rows, int b_by_rows, int is_dense) {
    const View result = {c, is_dense ? 1 : down, across};
    add_product(rows, columns, depth, stored(a, a_step, a_by_rows), stored(b, b_step, b_by_rows), result, factor, !a_by_rows);
}

// One of the factors is a triangle, or a trapezium.
void NAME(triangle)(long rows, long columns, long depth, REAL* a, long a_step, REAL* b, long b_step, REAL* c, long down,
                    long across, const REAL* factor, int a_by_rows, int b_by_rows, int is_dense, int mode, int is_left) {
    const View left = stored(a, a_step, a_by_rows), right = stored(b, b_step, b_by_rows);
    const long height = is_left ? rows : depth, width = is_left ? depth : columns;
    const View given = is_left ? left : right, whole = {malloc(height * width * sizeof(REAL)), 1, height};
    for (long j = 0; j < width; j++)
        for (long i = 0; i < height; i++) {
            const int is_stored = i == j ? !(mode & (UNIT_DIAGONAL | ZERO_DIAGONAL)) : (i > j) == (mode & LOWER);
            AT(whole, i, j) = is_stored ? AT(given, i, j) : i == j && mode & UNIT_DIAGONAL;
        }
    add_product(rows, columns, depth, is_left ? whole : left, is_left ? right : whole, (View){c, is_dense ? 1 : down, across},
                *factor, is_left || !a_by_rows);
    free(whole.start);
}

// Only one triangle of the result is wanted.
void NAME(half)(long size, long depth, REAL* a, long a_step, REAL* b, long b_step, REAL* c, long down, long across,
                const REAL* factor, int a_by_rows, int b_by_rows, int is_dense, int mode) {
    const View result = {c, is_dense ? 1 : down, across};
    for (long j = 0; j < size; j++) {
        const long first = mode & LOWER ? j : 0, rows = mode & LOWER ? size - j : j + 1;
        add_columns(1, rows, depth, from(stored(a, a_step, a_by_rows), first, 0), from(stored(b, b_step, b_by_rows), 0, j),
                    from(result, first, j), *factor, !a_by_rows);
    }
}

struct Mapper {
    REAL* start;
    long step;
};

void NAME(vector)(long rows, long depth, struct Mapper* a, struct Mapper* x, REAL* y, long down, REAL factor, int a_by_rows,
                  int x_by_rows) {
    add_columns(1, rows, depth, stored(a->start, a->step, a_by_rows), stored(x->start, x->step, x_by_rows),
                (View){y, a_by_rows ? down : 1, 0}, factor, !a_by_rows);
}

// Solve t x = b or x t = b in place, for `count` right-hand sides, a panel of unknowns at a time.
void NAME(solve)(long size, long count, REAL* triangle, long step, REAL* sides, long down, long across, int side, int mode,
                 int by_rows, int is_dense) {
    enum { ON_THE_LEFT = 1, PANEL = 16 };
    const int is_left = side == ON_THE_LEFT, is_lower = is_left == !!(mode & LOWER);
    View t = stored(triangle, step, by_rows), b = {sides, is_dense ? 1 : down, across};
    if (!is_left) t = transposed(t), b = transposed(b);
    for (long done = 0; done < size; done += PANEL) {
        const long width = size - done < PANEL ? size - done : PANEL, rest = size - done - width;
        const long panel = is_lower ? done : rest, others = is_lower ? done + width : 0;
        for (long j = 0; j < count; j++)
            for (long known = 0; known < width; known++) {
                const long i = is_lower ? panel + known : panel + width - 1 - known;
                const long first = is_lower ? panel : i + 1;
                REAL x = AT(b, i, j);
                for (long k = first; k < first + known; k++) x -= AT(t, i, k) * AT(b, k, j);
                AT(b, i, j) = mode & UNIT_DIAGONAL ? x : x / AT(t, i, i);
            }
        const View factors = from(t, others, panel), found = from(b, panel, 0), left = from(b, others, 0);
        if (is_left)
            add_product(rest, count, width, factors, found, left, -1, !by_rows);
        else
            add_product(count, rest, width, transposed(found), transposed(factors), transposed(left), -1, 1);
    }
}
