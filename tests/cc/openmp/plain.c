// C programs whose slopes are known by hand. It prints the name of each that is wrong.
#include <math.h>
#include <stdio.h>

double __enzyme_autodiff(void*, ...);
double __enzyme_fwddiff(void*, ...);
float __enzyme_fwddiff_float(void*, ...);
void __enzyme_double(void*);
extern int enzyme_const, enzyme_width, omp_get_max_threads(), omp_in_parallel();

enum { N = 21 };

static void expect(const char* name, double found, double right) {
    if (!(fabs(found - right) <= 1e-6 * fabs(right))) printf("%s: %g, not %g\n", name, found, right);
}

static float squares(float* a, float* b, int n, unsigned first) {
    float sum = 0;
#pragma omp parallel
    {
        double part = 0;
#pragma omp for
        for (unsigned i = first; i < n; ++i) a[i] *= a[i];
#pragma omp for
        for (int i = 0; i < n; ++i) part += b[i] * b[i];
#pragma omp critical
        sum += part;
    }
    a[n - 1] = 0;
    return sum;
}

// Only each thread's first iteration sees the number.
static void once_a_thread(double* a, double y, float z, int n) {
#pragma omp parallel for firstprivate(y, z)
    for (int i = 0; i < n; ++i) {
        a[i] = y * z;
        y = 0;
        __enzyme_double(&y);
    }
}

__attribute__((noinline)) static void put(double* to, double y) { *to = y; }

static void through_a_call(double* a, const int* unused, unsigned n) {
#pragma omp parallel for firstprivate(n)
    for (unsigned i = 0; i < n; ++i) {}
#pragma omp parallel for
    for (unsigned long long i = 0; i < N; ++i) {
        double y;
        put(&y, a[i]);
        a[i] = y * y;
    }
}

static void neighbours(double* to, const double* from, const double* weights) {
#pragma omp parallel for
    for (int i = 0; i < N - 1; ++i) to[i] = weights[i] * from[i] * from[i + 1];
}

// The shortcut has the threads take turns.
static void in_turns(double* a) {
#pragma omp parallel for
    for (int i = 0; i < N; ++i)
        if (a[i] != 0) a[i] *= 1 + omp_in_parallel();
}

struct Arrays {
    double *to, *from, *weights;
};

static void in_a_struct(const struct Arrays* arrays) {
#pragma omp parallel for
    for (int i = 0; i < N - 1; ++i) arrays->to[i] = arrays->weights[i] * arrays->from[i] * arrays->from[i + 1];
}

static double extended(const long double* a, int n) {
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int i = 0; i < n; ++i) sum += a[i % 2] * a[2];
    return sum;
}

int main(void) {
    float a[N], b[N], da[N], db[N];
    double c[N], dc[N], d[N], dd[N], e[2][N] = {{0}}, de[2][N], weights[N];
    for (int i = 0; i < N; ++i) a[i] = b[i] = i + 1, da[i] = 1, db[i] = 0;
    __enzyme_autodiff(squares, a, da, b, db, N, 4);
    for (int i = 0; i < N; ++i) {
        expect("squares in place", da[i], i < 4 ? 1 : i < N - 1 ? 2 * (i + 1) : 0);
        expect("sum of squares", db[i], 2 * (i + 1));
        a[i] = i + 1, da[i] = db[i] = dc[i] = 1;
    }
    expect("tangent of the sum", __enzyme_fwddiff_float(squares, a, da, b, db, N, 4), N * (N + 1));
    expect("tangent in place", da[9], 20);

    const double threads = omp_get_max_threads();
    expect("firstprivate", __enzyme_autodiff(once_a_thread, c, dc, 2.0, enzyme_const, 3.0f, N), 3 * threads);

    for (int i = 0; i < N; ++i) c[i] = weights[i] = i + 1, dc[i] = de[0][i] = 1, de[1][i] = 2;
    __enzyme_autodiff(through_a_call, c, dc, enzyme_const, a, 9);
    for (int i = 0; i < N; ++i) expect("through a call", dc[i], 2 * (i + 1)), c[i] = i;

    __enzyme_autodiff(neighbours, enzyme_width, 2, d, de[0], de[1], c, e[0], e[1], enzyme_const, weights);
    for (int i = 1; i < N - 1; ++i)
        for (int k = 0; k < 2; ++k) expect("two directions", e[k][i], (k + 1) * ((i + 1) * (i + 1) + i * (i - 1)));

    for (int i = 0; i < N; ++i) d[i] = dd[i] = 1;
    __enzyme_autodiff(in_turns, d, dd);
    expect("taking turns", dd[N - 1], 1 + (threads > 1));

    // A shadow may share the weights, which are then constants.
    for (int shares = 0; shares < 2; ++shares) {
        for (int i = 0; i < N; ++i) dd[i] = 1, dc[i] = e[0][i] = 0;
        const struct Arrays arrays = {d, c, weights}, shadows = {dd, dc, shares ? weights : e[0]};
        __enzyme_autodiff(in_a_struct, &arrays, &shadows);
        for (int i = 1; i < N - 1; ++i) {
            expect("in a struct", dc[i], (i + 1) * (i + 1) + i * (i - 1));
            expect("its weights", weights[i] + e[0][i], i + 1 + !shares * i * (i + 1));
        }
    }

    long double wide[3] = {1, 2, 3}, wide_slopes[3] = {0};
    __enzyme_autodiff(extended, wide, wide_slopes, 20000);
    expect("long double", wide_slopes[2], 30000);

    // The caller's own threads may each take a derivative that starts a region.
#pragma omp parallel for
    for (int k = 0; k < 4; ++k) {
        double to[N], seeds[N] = {1}, slopes[N] = {0};
        __enzyme_autodiff(neighbours, to, seeds, c, slopes, enzyme_const, weights);
        expect("inside a region", slopes[0], 1);
    }
    puts("done");
}
