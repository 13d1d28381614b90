// Three uses of dense linear algebra. `x` holds two n × n matrices, and the gradient is by all of it.
#include "harness.hpp"

extern "C" {
void dgesv_(const int*, const int*, double*, const int*, int*, double*, const int*, int*);
void dpotrf_(const char*, const int*, double*, const int*, int*, size_t);
void dpotrs_(const char*, const int*, const int*, const double*, const int*, double*, const int*, int*, size_t);
}

static double product(const double* x, int n) {
    Array c(n * n);
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, n, n, n, 1, x, n, x + n * n, n, 0, c.data(), n);
    return cblas_ddot(n * n, c.data(), 1, c.data(), 1);
}

static double solution(const double* x, int n) {
    Array a(x, x + n * n), b(x + n * n, x + n * n + n);
    std::vector<int> pivots(n);
    int one = 1, info;
    dgesv_(&n, &one, a.data(), &n, pivots.data(), b.data(), &n, &info);
    return cblas_ddot(n, b.data(), 1, b.data(), 1);
}

// That of a Gaussian, whose covariance is the first matrix.
static double likelihood(const double* x, int n) {
    Array a(x, x + n * n), b(x + n * n, x + n * n + n);
    int one = 1, info;
    dpotrf_("L", &n, a.data(), &n, &info, 1);
    dpotrs_("L", &n, &one, a.data(), &n, b.data(), &n, &info, 1);
    double sum = cblas_ddot(n, b.data(), 1, x + n * n, 1);
    for (int i = 0; i < n; ++i) sum += 2 * std::log(a[i * (n + 1)]);
    return sum;
}

template <double f(const double*, int)> static void run(const Array& numbers, int n, int rounds) {
    measure(
        numbers, rounds, [&](const double* x) { return f(x, n); },
        [&](const double* x, double* bar) { __enzyme_autodiff((void*)f, x, bar, n); });
}

// The arguments are the function's position above, n, and the rounds of timing.
int main(int, char** arguments) {
    const int n = std::atoi(arguments[2]);
    Array numbers(2 * n * n);
    for (int i = 0; i < 2 * n * n; ++i) numbers[i] = i < n * n ? drand48() / n + 2 * (i % (n + 1) == 0) : drand48();
    void (*const runs[])(const Array&, int, int) = {run<product>, run<solution>, run<likelihood>};
    runs[std::atoi(arguments[1])](numbers, n, std::atoi(arguments[3]));
}
