// Checks `double f(double* x)` at a point: its value to the bit, and its derivatives in three modes
// against differences. Their steps stay clear of the point, and so of its shortcuts.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

#ifndef ROUNDING
#define ROUNDING 0  // Of values, where products may fuse or sums be reordered.
#endif

struct Pair {
    double value, tangent;
};
double __enzyme_autodiff(void*, ...);
Pair __enzyme_fwddiff(void*, ...);
void __enzyme_fwddiff_void(void*, ...);
extern int enzyme_primal_return;

using Point = std::vector<double>;

template <double f(double*)> static void gradient(double* x, double* bar) { __enzyme_autodiff((void*)f, x, bar); }

template <double f(double*)> static double along(Point x, const Point& u, double s, const Point& v, double t) {
    for (size_t i = 0; i < x.size(); ++i) x[i] += s * u[i] + t * v[i];
    return f(x.data());
}

static void expect(const char* name, const char* what, double found, double right, double tolerance) {
    const bool holds = std::fabs(found - right) <= tolerance * (1 + std::fabs(right));
    std::printf("%s %s %s: %.17g, expected %.17g\n", holds ? "right" : "WRONG", name, what, found, right);
}

template <double f(double*), bool second> static void check(const char* name, const Point& x) {
    Point u = x, v = x, after = x, y = x, bar(x.size());
    for (size_t i = 0; i < x.size(); ++i) u[i] = std::sin(1.0 + i), v[i] = std::cos(2.5 * i + 1);
    const double h = 1e-5, value = f(after.data());
    const double slope = (along<f>(x, u, h, v, 0) - along<f>(x, u, -h, v, 0)) / (2 * h);
    const double reversed = __enzyme_autodiff((void*)f, enzyme_primal_return, y.data(), bar.data());
    double sum = 0;
    for (size_t i = 0; i < x.size(); ++i) sum += bar[i] * u[i];
    expect(name, "reverse", sum, slope, 1e-7);
    expect(name, "memory", std::memcmp(y.data(), after.data(), 8 * x.size()), 0, 0);
    Point z = x, dz = u;
    const Pair pair = __enzyme_fwddiff((void*)f, enzyme_primal_return, z.data(), dz.data());
    expect(name, "forward", pair.tangent, slope, 1e-7);
    expect(name, "values", std::fabs(reversed - value) + std::fabs(pair.value - value), 0, ROUNDING);
    if constexpr (second) {
        Point w = x, dw = u, seed(x.size()), change(x.size());
        __enzyme_fwddiff_void((void*)gradient<f>, w.data(), dw.data(), seed.data(), change.data());
        double found = 0, right = 0;
        for (size_t i = 0; i < x.size(); ++i) found += change[i] * v[i];
        for (double s : {-1, 1})
            for (double t : {-1, 1}) right += s * t * along<f>(x, u, 1e-4 * s, v, 1e-4 * t) / 4e-8;
        expect(name, "second", found, right, 1e-5);
    }
}

#define FIRST(f, ...) check<f, false>(#f, {__VA_ARGS__})
#define SECOND(f, ...) check<f, true>(#f, {__VA_ARGS__})
