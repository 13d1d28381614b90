// Checks `real f(real* x, int n)`, whose outputs are x and its result, on one to four threads.
// With ORACLE, the same text is a serial program on hyper-dual numbers, which prints what is right.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

constexpr int SIZE = 48;
#define APART __attribute__((noinline))

static double start(int i) { return i == 6 ? 0 : i == 7 ? 1 : 0.9 * std::sin(1.0 + 2.3 * i); }
static double direction(int i) { return std::cos(0.7 * i + 1); }
static double weight(int i) { return std::sin(1.9 * i + 0.5); }

static void print(const char* name, int n, const char* what, int threads, const double* numbers, int count) {
    std::printf("%s %d %s %d", name, n, what, threads);
    for (int i = 0; i < count; ++i) std::printf(" %.17g", numbers[i]);
    std::printf("\n");
}

#ifdef ORACLE
#include "../../compiler/autodiff/dual.hpp"

static int omp_get_thread_num() { return 0; }
static int omp_get_num_threads() { return 1; }
static int omp_get_max_threads() { return 1; }
struct omp_lock_t {};
static void omp_init_lock(omp_lock_t*) {}
static void omp_set_lock(omp_lock_t*) {}
static void omp_unset_lock(omp_lock_t*) {}
static void omp_destroy_lock(omp_lock_t*) {}

template <real f(real*, int), int order> static void check(const char* name, int n) {
    double values[SIZE + 1], tangents[SIZE + 1], gradient[SIZE] = {}, change[SIZE] = {};
    for (int k = 0; k < SIZE; ++k) {
        real x[SIZE + 1];
        for (int i = 0; i < SIZE; ++i) x[i] = real(start(i), i == k, direction(i));
        x[SIZE] = f(x, n);
        for (int i = 0; i <= SIZE; ++i) {
            const double seed = i < SIZE ? weight(i) : 1;
            values[i] = x[i].v, tangents[i] = x[i].b, gradient[k] += seed * x[i].a, change[k] += seed * x[i].ab;
        }
    }
    print(name, n, "values", 0, values, SIZE + 1);
    print(name, n, "forward", 0, tangents, SIZE + 1);
    print(name, n, "reverse", 0, gradient, SIZE);
    print(name, n, "second", 0, change, SIZE);
}
#else
#ifdef _OPENMP
#include <omp.h>
#else
static void omp_set_num_threads(int) {}
#endif

using real = double;
#define SHORTCUT(test) (test)

double __enzyme_autodiff(void*, ...), __enzyme_fwddiff(void*, ...);
void __enzyme_autodiff_void(void*, ...), __enzyme_fwddiff_void(void*, ...);
extern int enzyme_primal_return;

template <real f(real*, int)> static void gradient(double* x, double* bar, int n) {
    __enzyme_autodiff_void((void*)f, x, bar, n);
}

// An order of 2 adds forward over reverse, and 3 reverse over reverse too.
template <real f(real*, int), int order> static void check(const char* name, int n) {
    const int rounds = std::getenv("ROUNDS") ? std::atoi(std::getenv("ROUNDS")) : 1;
    for (int run = 0; run < 4 * rounds; ++run) {
        const int threads = 1 + run % 4;
        double x[SIZE + 1], dot[SIZE + 1], bar[SIZE], change[SIZE];
        const auto reset = [&] {
            for (int i = 0; i < SIZE; ++i) x[i] = start(i), dot[i] = direction(i), bar[i] = weight(i), change[i] = 0;
        };
        omp_set_num_threads(threads);
#ifdef VALUE_UNUSED  // Much of the forward sweep is then left out.
        reset(), gradient<f>(x, bar, n);
#else
        reset(), x[SIZE] = __enzyme_autodiff((void*)f, enzyme_primal_return, x, bar, n);
        print(name, n, "values", threads, x, SIZE + 1);
#endif
        print(name, n, "reverse", threads, bar, SIZE);
        reset(), dot[SIZE] = __enzyme_fwddiff((void*)f, x, dot, n);
        print(name, n, "forward", threads, dot, SIZE + 1);
        if constexpr (order >= 2) {
            reset(), __enzyme_fwddiff_void((void*)gradient<f>, x, dot, bar, change, n);
            print(name, n, "second", threads, change, SIZE);
        }
        if constexpr (order >= 3) {
            reset(), __enzyme_autodiff_void((void*)gradient<f>, x, change, bar, dot, n);
            print(name, n, "second", threads, change, SIZE);
        }
    }
}
#endif

#define CHECK(f, order) \
    for (int n : {0, 3, 20}) check<f, order>(#f, n)
