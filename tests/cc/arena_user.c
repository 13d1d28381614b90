#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

double __enzyme_autodiff(void*, ...);

// x to the power n + 1, with a tape, and a free to defer, for every factor.
static double power(double x, int n) {
    double* cell = malloc(sizeof *cell);
    *cell = x;
    for (int i = 0; i < n; ++i) {
        double* next = malloc((1 + i % 3) * sizeof *next);
        *next = *cell * x;
        free(cell);
        cell = next;
    }
    const double result = *cell;
    free(cell);
    return result;
}

static atomic_int wrong;

static void check(int n) {
    const double x = 1 + 1.0 / (n + 1), slope = (n + 1) * pow(x, n);
    wrong += !(fabs(__enzyme_autodiff(power, x, n) / slope - 1) < 1e-9);
}

static void* work(void* unused) {
    for (int n = 0; n < 20000; n = 2 * n + 1) check(n);
    return 0;
}

static void run_threads(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; ++i) pthread_create(&threads[i], 0, work, 0);
    for (int i = 0; i < 4; ++i) pthread_join(threads[i], 0);
}

// In units that hide the few blocks that malloc keeps at hand, but not one chunk of the arena.
static long growth(long since) { return (mallinfo().uordblks + mallinfo().hblkhd - since) / 32768; }
static long in_use(void) { return mallinfo().uordblks + mallinfo().hblkhd; }

int main(void) {
    mallopt(M_ARENA_MAX, 1);
    for (int i = 0; i < 20; ++i) check(30000);  // It spans several chunks.
    run_threads();

    long start = in_use();
    for (int i = 0; i < 1000000; ++i) check(i % 100000 ? i % 3 : 30000);
    const long by_calls = growth(start);
    start = in_use();
    for (int i = 0; i < 10; ++i) run_threads();
    printf("wrong %d, leaked by calls %ld, leaked by threads %ld\n", wrong, by_calls, growth(start));
}
