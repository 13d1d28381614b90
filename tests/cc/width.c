// enzyme_width runs the function once. Each line of output is a name and numbers: see test_split.py.
#include <stdlib.h>

#include "show.h"

extern int enzyme_width;
typedef struct { double a, b; } Two;
Two __enzyme_fwddiff(void*, ...), __enzyme_autodiff(void*, ...);

static int drawn;
static double noisy(double x) { return (drawn = rand() % 1000 + 1) * x; }

static double consume(double** cell, double x) {
    free(*cell);
    *cell = malloc(sizeof **cell);
    return **cell = x * x;
}

static double moved(double x) {
    double* v = malloc(8);
    *v = x * x;
    v = realloc(v, 800);
    v[drawn % 2 + 1] = x;
    x = v[0] * v[drawn % 2 + 1];
    return free(v), x;
}

// A rule takes one direction, and works in place.
static int ruled;
static void square(double* x) { *x *= *x; }
static void forward_square(double* x, double* dx) { ++ruled, *dx *= 2 * *x, *x *= *x; }
static void* augment_square(double* x, double* dx) {
    double* tape = malloc(sizeof *tape);
    ++ruled, *tape = *x, *x *= *x;
    return tape;
}
static void gradient_square(double* x, double* dx, double* tape) { *dx *= 2 * *tape, free(tape); }
void* __enzyme_register_derivative_square[] = {square, forward_square};
void* __enzyme_register_gradient_square[] = {square, augment_square, gradient_square};
static void fourth(double* x) { square(x), square(x); }

static double product(double x, double y) { return x * x * y * y * y; }
static double slopes(double x, double y) {
    const Two both = __enzyme_fwddiff(product, enzyme_width, 2, x, 1.0, 0.0, y, 0.0, 1.0);
    return both.a + both.b;
}

int main(void) {
    srand(1);
    const int first = rand(), second = rand();
    srand(1);
    const Two noise = __enzyme_fwddiff(noisy, enzyme_width, 2, 1.0, 1.0, 2.0);
    SHOW("once", noise.a / drawn, noise.b / drawn, drawn == first % 1000 + 1, rand() == second);

    double* cells[] = {malloc(8), malloc(8), malloc(8)};
    __enzyme_fwddiff(consume, enzyme_width, 2, cells, cells + 1, cells + 2, 3.0, 1.0, 10.0);
    const Two again = __enzyme_fwddiff(moved, enzyme_width, 2, 2.0, 1.0, 10.0);
    SHOW("heap", *cells[0], *cells[1], *cells[2], again.a, again.b);

    double x[] = {2, 1, 10}, y[] = {2, 1, 10};
    __enzyme_fwddiff(fourth, enzyme_width, 2, x, x + 1, x + 2);
    __enzyme_autodiff(fourth, enzyme_width, 2, y, y + 1, y + 2);
    SHOW("rules", x[0], x[1], x[2], y[0], y[1], y[2], ruled);

    const Two ahead = __enzyme_fwddiff(slopes, enzyme_width, 2, 1.0, 1.0, 0.0, 2.0, 0.0, 1.0);
    const Two back = __enzyme_autodiff(slopes, 1.0, 2.0);
    SHOW("nested", ahead.a, ahead.b, back.a, back.b);
}
