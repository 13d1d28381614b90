// Split mode, as programs use it. Each line of output is a name and numbers: see test_split.py.
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "show.h"

extern int enzyme_const, enzyme_dup, enzyme_tape, enzyme_allocated, enzyme_nofree, enzyme_width;

typedef struct { void* tape; double value; } Taped;
typedef struct { void* tape; double *value, *shadow; } TapedPointer;
typedef struct { double a, b; } Two;

double __enzyme_autodiff(void*, ...), __enzyme_reverse(void*, ...), __enzyme_fwdsplit(void*, ...);
void* __enzyme_augmentfwd(void*, ...);
Taped __enzyme_augmentfwd_value(void*, ...);
TapedPointer __enzyme_augmentfwd_pointer(void*, ...);
Two __enzyme_reverse_two(void*, ...), __enzyme_fwdsplit_two(void*, ...);
int __enzyme_augmentsize(void*, ...);

static double* const NONE = 0;

static void turn(double* x) {
    const double first = x[0];
    x[0] = first * x[1], x[1] = first * first;
}

// x to the power n + 1, through a global, a tape for each factor, and a free that must wait.
static double latest = 1;
static double power(double x, int n) {
    const double before = latest;
    double* cell = malloc(sizeof *cell);
    *cell = x;
    for (int i = 0; i < n; ++i) {
        double* next = malloc((1 + i % 3) * sizeof *next);
        *next = *cell * x;
        free(cell);
        cell = next;
    }
    latest = *cell;
    free(cell);
    return latest + 0 * sin(before);
}

static void gathered(const double* x, const int* index, int n, double* y) {
    for (int i = 0; i < n; ++i) y[i] += x[index[i]] * x[index[n - 1 - i]];
}

static double energy(double* strain, double modulus) { return modulus * strain[0] * strain[0] * strain[1]; }
static void stress(double modulus, double* strain, double* out) {
    out[0] = out[1] = 0;
    __enzyme_autodiff(energy, strain, out, enzyme_const, modulus);
}

static double* cubed(double x) {
    double* cell = malloc(sizeof *cell);
    *cell = x * x * x;
    return cell;
}

static double product(double x, double y) { return x * y * y; }
static double through(double** rows) { return rows[0][0] * rows[1][0]; }

static void* reverse_elsewhere(void* tape) {
    *(double*)tape = __enzyme_reverse(power, 0.0, 0, 1.0, *(void**)tape);
    return 0;
}

static long in_use(void) { return mallinfo().uordblks + mallinfo().hblkhd; }

static void misuse(char how) {
    double x[2] = {2, 3}, dx[2], *rows[] = {x, x}, *shadows[] = {dx, dx}, *others[] = {dx, dx};
    void* tape = __enzyme_augmentfwd(turn, x, dx);
    if (how == 'o') __enzyme_reverse(product, 1.0, 1.0, tape);
    if (how == 'n') __enzyme_reverse(turn, x, dx, NONE);
    if (how == 'r') __enzyme_augmentfwd(turn, x, dx, enzyme_allocated, how - 'q', enzyme_tape, &tape);
    if (how == 's') __enzyme_reverse(through, rows, others, __enzyme_augmentfwd(through, rows, shadows));
    if (how == 'z') __enzyme_augmentfwd(through, rows, NONE);
    __enzyme_augmentfwd(turn, x, dx, enzyme_tape, &tape);
    for (int i = 0; i < 2; ++i) __enzyme_reverse(turn, x, dx, enzyme_tape, &tape);
}

int main(int count, char** words) {
    if (count > 1) return misuse(words[1][0]), 0;

    // The tape lies in our own bytes, at an odd address, and is moved. No shadows are given until they are needed.
    const int size = __enzyme_augmentsize(turn, enzyme_dup);
    double x[2] = {2, 3}, rows[2][2] = {{1, 0}, {0, 1}};
    char *here = malloc(size), *there = malloc(size + 1);
    long start = in_use();
    __enzyme_augmentfwd(turn, enzyme_allocated, size, enzyme_tape, here, x, NONE);
    const long held = in_use() - start;
    memcpy(there + 1, here, size), memset(here, 0, size);
    for (int i = 0; i < 2; ++i) __enzyme_reverse(turn, enzyme_allocated, size, enzyme_tape, there + 1, NONE, rows[i]);
    SHOW("flat", x[0], x[1], rows[0][0], rows[0][1], rows[1][0], rows[1][1], held);

    Taped tapes[5];
    double slopes[5];
    for (int i = 0; i < 5; ++i) tapes[i] = __enzyme_augmentfwd_value(power, 2.0, i), __enzyme_autodiff(power, 1.0, 9000);
    for (int k = 0; k < 5; ++k) slopes[k * 3 % 5] = __enzyme_reverse(power, 0.0, 0, 10.0, tapes[k * 3 % 5].tape);
    void* tape = __enzyme_augmentfwd(power, 3.0, 2);
    const double kept = __enzyme_reverse(power, enzyme_nofree, 3.0, 2, 2.0, tape);
    pthread_t thread;
    pthread_create(&thread, 0, reverse_elsewhere, &tape), pthread_join(thread, 0);
    memcpy(x, &tape, 8);
    SHOW("any_order", tapes[4].value, slopes[0], slopes[1], slopes[2], slopes[3], slopes[4], kept, x[0]);

    // Everything is overwritten in between, and the tape serves both modes.
    double in[3] = {2, 3, 5}, y[2] = {0}, bar[3] = {0}, seed[2] = {1, 10}, along[3] = {1, 0, 1}, dy[2] = {0};
    int index[] = {0, 2};
    __enzyme_augmentfwd(gathered, enzyme_allocated, 8, enzyme_tape, &tape, in, NONE, enzyme_const, index, 2, y, NONE);
    memset(in, 0, sizeof in), memset(index, 0, sizeof index);
    __enzyme_fwdsplit(gathered, enzyme_nofree, enzyme_tape, &tape, NONE, along, enzyme_const, NONE, 2, NONE, dy);
    __enzyme_reverse(gathered, enzyme_tape, &tape, NONE, bar, enzyme_const, NONE, 2, NONE, seed);
    SHOW("both", y[0], y[1], bar[0], bar[1], bar[2], dy[0], dy[1]);

    double strain[2] = {2, 3}, change[2] = {1, 10}, room[32];
    const int bytes = __enzyme_augmentsize(stress, enzyme_const, enzyme_dup, enzyme_dup);
    __enzyme_augmentfwd(stress, enzyme_allocated, bytes, enzyme_tape, room, enzyme_const, 5.0, strain, NONE, y, NONE);
    for (int i = 0; i < 2; ++i)
        __enzyme_fwdsplit(stress, enzyme_allocated, bytes, enzyme_tape, room, enzyme_const, 5.0, NONE, change, NONE, dy);
    SHOW("stiffness", y[0], y[1], dy[0], dy[1]);

    const TapedPointer made = __enzyme_augmentfwd_pointer(cubed, 2.0);
    *made.shadow = 5;
    SHOW("pointer", *made.value, __enzyme_reverse(cubed, 2.0, made.tape));
    free(made.value), free(made.shadow);

    tape = __enzyme_augmentfwd(product, enzyme_width, 2, enzyme_const, 2.0, 3.0);
    const Two ahead = __enzyme_fwdsplit_two(product, enzyme_width, 2, enzyme_nofree, enzyme_const, 2.0, 3.0, 1.0, 2.0, tape);
    const Two back = __enzyme_reverse_two(product, enzyme_width, 2, enzyme_const, 2.0, 3.0, 1.0, 10.0, tape);
    SHOW("width", ahead.a, ahead.b, back.a, back.b);

    enum { MANY = 20000 };
    static void* many[MANY];
    start = in_use();
    for (int i = 0; i < MANY; ++i) many[i] = __enzyme_augmentfwd(power, 1.0, i % 5000 ? 1 : 30000);
    const long each = (in_use() - start) / MANY;
    double sum = 0;
    for (int i = 0; i < MANY; ++i) sum += __enzyme_reverse(power, 0.0, 0, many[i]);
    SHOW("memory", sum, each < 4096, (in_use() - start) / 32768);
}
