// The rarer parts of Enzyme's interface. Each line of output is a name and numbers: see test_interface.py.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "show.h"

extern int enzyme_const, enzyme_dup, enzyme_width, enzyme_scalar, enzyme_vector, enzyme_buffer, enzyme_interleave,
    enzyme_primal_return, enzyme_byref;

typedef struct { double a, b; } Two;
typedef struct { double a, b, c; } Three;
typedef struct { Three first, second; } Six;
typedef struct { double *value, *shadow; } Addresses;

double __enzyme_autodiff(void*, ...);
double __enzyme_fwddiff(void*, ...);
Two __enzyme_fwddiff_two(void*, ...);
Addresses __enzyme_fwddiff_addresses(void*, ...);
Two __enzyme_batch_two(void*, ...);
Six __enzyme_batch_six(void*, ...);
void* __enzyme_virtualreverse(void*);
long __enzyme_iter(long, long);
void __enzyme_double(void*, unsigned long);

static double product(double x, double y) { return x * y * y; }
static double slope(double x, double y) { return __enzyme_fwddiff(product, x, 0.0, y, 1.0); }
static Three powers(double x) { return (Three){x, x * x, x * x * x}; }
static void scale(double* x, float by) { *x *= by; }
static Two pair_of_products(double x) { return __enzyme_batch_two(product, enzyme_width, 2, x, 2 * x, 1.0, x); }

// Their values are not those of the functions that they are like, so that both show.
static double rough_sine(double x) { return x; }
static void* __enzyme_function_like_sine[] = {rough_sine, "sin"};
__attribute__((enzyme_function_like("pow"))) static float rough_power(float x, float y) { return x + y; }
static double uses_rough(double x) { return rough_sine(x) * rough_power(x, 3); }
static double bend(double x) { return __enzyme_autodiff(rough_sine, x); }
double (*chosen)(double) = rough_sine;
static double uses_chosen(double x) { return chosen(x); }

typedef struct { double cells[64]; int taken, returned; } Pool;
static Pool pool;
static void* take(Pool* from, int bytes) {
    double* block = from->cells + from->taken;
    from->taken += bytes / 8;
    return block;
}
static void give(Pool* to, double* block) { to->returned++, *block = NAN; }
void* __enzyme_allocation_like[] = {take, (void*)1, "0,-1", give};
static double pooled(double x, int n) {
    double* v = take(&pool, 8 * n);
    v[0] = x;
    for (int i = 1; i < n; ++i) v[i] = v[i - 1] * x;
    double sum = 0;
    for (int i = 0; i < n; ++i) sum += v[i] * v[i];
    give(&pool, v);
    return sum;
}

// The series of exp, whose every derivative is as long as it is.
static double series(double x) {
    double term = 1, sum = 1;
    for (long i = 1, n = __enzyme_iter(2, 1); i <= n; ++i) sum += term *= x / i;
    return sum;
}
static double series_slope(double x) { return __enzyme_autodiff(series, x); }

typedef struct { double (*f)(double, double), x; } Closure;
static double closed(Closure* c) {
    __enzyme_double(&c->x, 8);
    return c->f(c->x, c->x);
}

static int announced;
static double bits(double x) {
    union { double real; long whole; } u = {x};
    u.whole += 1L << 52;
    return u.real;
}
static void announce_bits(double x) { ++announced; }
static double gradient_bits(double x, double bar) { return 2 * bar; }
void* __enzyme_register_gradient_bits[] = {bits, announce_bits, gradient_bits};
static double uses_bits(double x) { return x * bits(x); }

__attribute__((enzyme_inactive_noblock)) static double held(double x) { return x; }
static double uses_held(double x) { return x * held(x); }

static double* squared(double x) {
    double* cell = malloc(sizeof *cell);
    *cell = x * x;
    return cell;
}

void* (*allocate)(size_t) = malloc;
static double hooked(double x) {
    volatile double* cell = allocate(8);
    *cell = x * x;
    return *cell;
}

// Nothing tells the type of these bytes.
static void relayed(void* to, const void* from, size_t size) {
    void* middle = malloc(size);
    memcpy(middle, from, size), free(malloc(size)), memmove(to, middle, size), free(middle);
}
static void* boxed(const void* from) { return memcpy(malloc(8), from, 8); }

int main(void) {
    const Two both = __enzyme_batch_two(product, enzyme_width, 2, enzyme_vector, 1.0, 2.0, enzyme_scalar, 3.0);
    const Two slopes = __enzyme_batch_two(slope, enzyme_width, 2, enzyme_scalar, 5.0, 1.0, 2.0);
    const Six six = __enzyme_batch_six(powers, enzyme_width, 2, 2.0, 3.0);
    double cells[] = {1, 0, 2};
    __enzyme_batch_two(scale, enzyme_width, 2, enzyme_buffer, 16, cells, 5.0, 7.0);
    const Two through = __enzyme_fwddiff_two(pair_of_products, 2.0, 1.0);
    SHOW("batch", both.a, both.b, slopes.a, slopes.b, six.first.c, six.second.b, cells[0], cells[2], through.a, through.b);

    const Two rough = __enzyme_fwddiff_two(uses_rough, enzyme_primal_return, 2.0, 1.0);
    SHOW("like", rough.a, rough.b, __enzyme_autodiff(uses_rough, 2.0), __enzyme_fwddiff(bend, 2.0, 1.0),
         __enzyme_autodiff(uses_chosen, 2.0));
    const double by_pool[] = {__enzyme_autodiff(pooled, 2.0, 3), __enzyme_fwddiff(pooled, 2.0, 1.0, 3)};
    SHOW("pool", by_pool[0], by_pool[1], pool.taken, pool.returned);
    SHOW("iter", series(3), series_slope(3), __enzyme_fwddiff(series_slope, 3.0, 1.0), __enzyme_autodiff(series_slope, 3.0));
    Closure closure = {product, 2}, shadow = {__enzyme_virtualreverse(product), 0};
    __enzyme_autodiff(closed, &closure, &shadow);
    SHOW("virtual", shadow.x);
    const double by_bits = __enzyme_autodiff(uses_bits, 3.0);
    SHOW("void_rule", by_bits, announced, __enzyme_autodiff(uses_held, 3.0));
    SHOW("interleave", __enzyme_fwddiff(product, enzyme_dup, 2.0, enzyme_dup, 3.0, enzyme_interleave, 1.0, 0.5));
    SHOW("byref", __enzyme_fwddiff(product, enzyme_byref, 8, enzyme_const, &closure.x, 3.0, 1.0));
    SHOW("hook", __enzyme_autodiff(hooked, 3.0), __enzyme_fwddiff(hooked, 3.0, 1.0));
    struct { float a, b; char label; } from = {2, 3, 7}, along = {20, 30}, to, change;
    __enzyme_fwddiff(relayed, &to, &change, &from, &along, 9);
    const Addresses box = __enzyme_fwddiff_addresses(boxed, enzyme_primal_return, &(double){4}, &(double){40});
    SHOW("untyped", to.a, to.b, to.label, change.a, change.b, *box.value, *box.shadow);
    const Addresses made = __enzyme_fwddiff_addresses(squared, enzyme_primal_return, 3.0, 1.0);
    SHOW("pointer", *made.value, *made.shadow);
    free(made.value), free(made.shadow);
}
