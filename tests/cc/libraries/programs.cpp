// BLAS and LAPACK as programs use them.
#include <cblas.h>

#include "../differences.hpp"

extern "C" {
void dgesv_(const int*, const int*, double*, const int*, int*, double*, const int*, int*);
void dpotrf_(const char*, const int*, double*, const int*, int*, size_t);
void dpotrs_(const char*, const int*, const int*, const double*, const int*, double*, const int*, int*, size_t);
}

static const double STIFFNESS[9] = {4, 1, 0, 1, 3, -1, 0, -1, 5};

// Its vectors are overwritten in every step, its matrix is a constant, and its scalars are active.
static double conjugate_gradients(double* b) {
    std::vector<double> x(3), r(b, b + 3), p = r;
    double old = cblas_ddot(3, r.data(), 1, r.data(), 1);
    for (int step = 0; step < 2; step++) {
        std::vector<double> q(3);
        cblas_dsymv(CblasRowMajor, CblasUpper, 3, 1, STIFFNESS, 3, p.data(), 1, 0, q.data(), 1);
        const double alpha = old / cblas_ddot(3, p.data(), 1, q.data(), 1);
        cblas_daxpy(3, alpha, p.data(), 1, x.data(), 1);
        cblas_daxpy(3, -alpha, q.data(), 1, r.data(), 1);
        const double next = std::pow(cblas_dnrm2(3, r.data(), 1), 2);
        cblas_daxpby(3, 1, r.data(), 1, next / old, p.data(), 1);
        old = next;
    }
    return x[cblas_idamax(3, x.data(), 1)] * cblas_dasum(3, x.data(), 1);
}

// A Gaussian process. The first factorisation fails, and half of the matrix is never set.
static double likelihood(double* x) {
    const int n = 3, one = 1;
    double k[9], y[3] = {1, -1, 0.5}, weights[3];
    int info = 1;
    for (double noise = -2; info; noise += 2.5) {
        for (int j = 0; j < n; j++)
            for (int i = j; i < n; i++) k[i + n * j] = std::exp(-(x[i] - x[j]) * (x[i] - x[j])) + noise * (i == j);
        dpotrf_("L", &n, k, &n, &info, 1);
    }
    cblas_dcopy(n, y, 1, weights, 1);
    dpotrs_("L", &n, &one, k, &n, weights, &n, &info, 1);
    return cblas_ddot(n, y, 1, weights, 1) + 2 * std::log(k[0] * k[4] * k[8]);
}

struct System {
    int size, pivots[2];
    double matrix[4], sides[2];
};

static double newton(double* x, int steps) {
    System s = {2, {}, {x[0], 3 + x[1] * x[1], 2, x[0] * x[1]}, {x[1], 1}};
    int one = 1, info;
    dgesv_(&s.size, &one, s.matrix, &s.size, s.pivots, s.sides, &s.size, &info);
    return steps ? newton(s.sides, steps - 1) * std::sin(s.matrix[3]) : s.sides[0];
}

static double recursive(double* x) { return newton(x, x[0] > 0 ? 2 : 20); }

// Operands that overlap, a stride of 0, and a routine that is called by its address.
static double overlapping(double* x) {
    static double (*volatile chosen)(int, const double*, int) = 0;
    const auto measure = x[3] > 9 || chosen ? cblas_dasum : cblas_dnrm2;
    double sum = 0;
    cblas_dcopy(3, x, 1, x, 1);
    cblas_daxpy(3, x[3], x, 1, x, 1);
    cblas_daxpy(3, 2, x + 3, 0, x, 1);
    cblas_daxpy(3, 1, x, 1, &sum, 0);
    return sum * measure(4, x, 1);
}

static double skipping(double* x) {
    if (x[0] != 0) cblas_daxpy(2, x[0], x + 1, 1, x + 3, 1);
    double y[2] = {x[1], x[2]};
    if (x[0] != 0) cblas_dscal(2, 1 + x[0], y, 1);
    return cblas_ddot(2, x + 3, 1, y, 1);
}

int main() {
#ifndef NESTED
    FIRST(conjugate_gradients, 1, -2, 0.7);
    FIRST(likelihood, 0.1, 0.9, -0.6);
    FIRST(recursive, 0.8, 0.6);
    FIRST(overlapping, 0.3, -0.4, 0.9, 1.2);
    FIRST(skipping, 0, 0.4, -0.9, 1.2, 0.5);
#else
    SECOND(conjugate_gradients, 1, -2, 0.7);
    SECOND(likelihood, 0.1, 0.9, -0.6);
    SECOND(recursive, 0.8, 0.6);
#endif
}
