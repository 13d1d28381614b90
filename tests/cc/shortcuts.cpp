// Smooth functions, each at a point where it takes a shortcut.
#include <cfloat>
#include <complex>
#include <cstdlib>

#include "differences.hpp"

__attribute__((noinline)) static void axpy(int n, double a, const double* x, double* y) {
    if (a == 0) return;
    for (int i = 0; i < n; i++) y[i] += a * x[i];
}
int two = 2;

double skipped(double* x) { return axpy(two, x[0], x + 1, x + 3), x[3] * x[4]; }

double product(double* x) {
    const double alpha = x[0], beta = x[1], *a = x + 2;
    double c[2] = {x[4], x[5]};
    if (alpha == 0 && beta == 1) return c[0] * c[1];
    for (int i = 0; i < two; i++) {
        if (beta == 0)
            c[i] = 0;
        else if (beta != 1)
            c[i] *= beta;
        if (a[i] != 0) c[i] += alpha * a[i];
    }
    return c[0] * c[1];
}

double complex_power(double* x) { return std::pow(std::complex<double>(x[0], x[1]), 1.5).imag(); }

int misses;
double remembered(double* x) {
    static double last = -1, rate;
    if (x[0] != last) last = x[0], rate = std::exp(-1 / x[0]), misses++;
    return rate * x[0];
}

double whole_power(double* x) { return x[1] == 2 ? x[0] * x[0] : x[1] == 3 ? x[0] * x[0] * x[0] : std::pow(x[0], x[1]); }

double lazy(double* x) { return x[0] * (x[0] != 0 ? std::exp(x[1]) : 0); }

double compacted(double* x) {
    std::vector<double> kept;
    for (int i = 0; i < 2 * two; i++)
        if (x[i] != 0) kept.push_back(x[i] * (i + 1));
    double sum = 0;
    for (double term : kept) sum += std::sin(term);
    return sum * sum;
}

double all_zero(double* x) {
    bool any = false;
    for (int i = 0; i < two; i++) any |= x[i] != 0;
    return any ? x[0] * x[2] + std::sin(x[1]) : 0;
}

// Solves a 2 by 2 system by a reflection, which is left out if there is nothing to zero.
template <bool by_root> double reflected(double* x) {
    double a = x[0], b = x[1], c = x[2], d = x[3], u = x[4], v = x[5];
    const double below = std::sqrt(c * c);
    if (by_root ? below != 0 : c * c > DBL_MIN) {
        const double beta = -std::copysign(by_root ? std::hypot(a, below) : std::sqrt(a * a + c * c), a);
        const double w = c / (a - beta), tau = (beta - a) / beta, s = tau * (b + w * d), t = tau * (u + w * v);
        a = beta, b -= s, d -= s * w, u -= t, v -= t * w;
    }
    return (u - b * v / d) / a + 2 * v / d;
}

// The same in place. Its factors jump, but have no seeds.
double in_place(double* x) {
    if (x[2] * x[2] > DBL_MIN) {
        const double beta = -std::copysign(std::sqrt(x[0] * x[0] + x[2] * x[2]), x[0]);
        const double w = x[2] / (x[0] - beta), tau = (beta - x[0]) / beta;
        for (int j = 0; j < two; j++) {
            double &top = x[1 + 3 * j], &bottom = x[3 + 2 * j];
            const double s = tau * (top + w * bottom);
            top -= s, bottom -= s * w;
        }
        x[0] = beta;
    }
    return (x[4] - x[1] * x[5] / x[3]) / x[0] + 2 * x[5] / x[3];
}

// One test, first as a guard and then as a shortcut.
double guard_and_shortcut(double* x) {
    const double ratio = x[0] == 0 ? 1 + x[0] / 2 : std::expm1(x[0]) / x[0];
    axpy(1, x[0], x + 1, x + 2);
    return ratio * x[2];
}

double guard_at_one(double* x) { return x[0] == 1 ? 1 - (x[0] - 1) / 2 : std::log(x[0]) / (x[0] - 1); }

double guarded_root(double* x) {
    const double square = x[0] * x[0] + x[1] * x[1], r = std::sqrt(square);
    return r == 0 ? 1 - square / 2 : std::cos(r);
}

double tie(double* x) {
    const double larger = std::fmax(x[0], x[1]);
    return larger + (larger == x[0] ? x[1] : x[0]);
}

double with_effects(double* x) {
    std::srand(1);
    const double noise = std::rand() % 7 + 1;
    std::fprintf(stderr, "once\n");
    return axpy(two, x[0], x + 1, x + 3), noise * x[3] * x[4];
}

int main() {
    SECOND(skipped, 0, 2, 3, -0.0, 5);
    SECOND(product, 0, 1, 2, 3, 4, 5), SECOND(product, 2, 0, 0, 3, 4, 5), SECOND(product, 2, 1, 0, 0, 4, 5);
    SECOND(complex_power, 4, 0);
    SECOND(remembered, 3);
    double x = 3, bar = 0;
    remembered(&x), misses = 0, gradient<remembered>(&x, &bar);
    expect("remembered", "again", bar, std::exp(-1 / 3.0) * (1 + 1 / 3.0), 1e-14), expect("remembered", "misses", misses, 0, 0);
    SECOND(whole_power, 1.1, 2), SECOND(whole_power, 1.7, 3);
    SECOND(lazy, 0, 1);
    SECOND(compacted, 1, 0, 0, 2);
    SECOND(all_zero, 0, 0, 2);
    SECOND(reflected<false>, 2, 1, 0, 3, 1, 2);
    FIRST(reflected<true>, 2, 1, 0, 3, 1, 2);
    Point start{2, 1, 0, 3, 1, 2}, a = start, b = start, found(6), right(6);
    gradient<in_place>(a.data(), found.data()), gradient<reflected<false>>(b.data(), right.data());
    expect("in_place", "reverse", found[2], right[2], 1e-14), expect("in_place", "memory", a == start, 1, 0);
    a = start, found = {1, 0, 0, 0, 0, 0}, gradient<in_place>(a.data(), found.data());
    expect("in_place", "seeded", found[0] - right[0], 1, 1e-14);
    FIRST(guard_and_shortcut, 0, 2, 3);
    FIRST(guard_at_one, 1);
    SECOND(guarded_root, 0, 0);
    FIRST(tie, 2, 2);
    FIRST(with_effects, 0, 2, 3, 4, 5);
}
