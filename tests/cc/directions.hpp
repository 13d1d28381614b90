// Checks `double f(double* x)` in three directions at once, and in halves, against one direction at a time.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

struct Four {
    double value, tangents[3];
};
double __enzyme_autodiff(void*, ...), __enzyme_fwddiff(void*, ...), __enzyme_fwdsplit(void*, ...);
Four __enzyme_fwddiff_four(void*, ...);
void* __enzyme_augmentfwd(void*, ...);
void __enzyme_reverse(void*, ...);
extern int enzyme_width, enzyme_dupv, enzyme_nofree, enzyme_primal_return;

using Point = std::vector<double>;

static void compare(const char* name, const char* what, const Point& found, const Point& right) {
    bool holds = true;
    for (size_t i = 0; i < found.size(); ++i) holds &= std::fabs(found[i] - right[i]) <= 1e-12 * (1 + std::fabs(right[i]));
    std::printf("%s %s %s\n", holds ? "right" : "WRONG", name, what);
}

// Another function of the same value, so that its tapes serve only tangents.
template <double f(double*)> static double twin(double* x) { return f(x); }

template <double f(double*)> static void check_directions(const char* name, const Point& x) {
    const size_t n = x.size();
    Point seeds(3 * n), after = x, y, slopes(3);
    for (size_t i = 0; i < 3 * n; ++i) seeds[i] = std::sin(1.0 + i);
    const double value = f(after.data());
    Point tangents = seeds, bars = seeds, found = seeds;
    for (int k = 0; k < 3; ++k) {
        y = x, slopes[k] = __enzyme_fwddiff((void*)f, y.data(), &tangents[k * n]);
        y = x, __enzyme_autodiff((void*)f, y.data(), &bars[k * n]);
    }
    y = x;
    const Four four = __enzyme_fwddiff_four((void*)f, enzyme_width, 3, enzyme_primal_return, enzyme_dupv, 8 * n, y.data(), found.data());
    compare(name, "forward", {four.value, four.tangents[0], four.tangents[1], four.tangents[2]}, {value, slopes[0], slopes[1], slopes[2]});
    compare(name, "tangents", found, tangents), compare(name, "memory", y, after);
    y = x, found = seeds;
    __enzyme_autodiff((void*)f, enzyme_width, 3, enzyme_dupv, 8 * n, y.data(), found.data());
    compare(name, "reverse", found, bars), compare(name, "memory", y, after);

    Point z = x, later(3), pushed = seeds;
    y = x, found = seeds;
    void* tape = __enzyme_augmentfwd((void*)f, y.data(), found.data());
    void* other = __enzyme_augmentfwd((void*)twin<f>, z.data(), nullptr);
    compare(name, "first half", y, after), compare(name, "first half", z, after);
    y.assign(n, NAN), z.assign(n, NAN);
    for (int k = 0; k < 3; ++k) {
        std::copy_n(&seeds[k * n], n, found.data());
        __enzyme_reverse((void*)f, enzyme_nofree, nullptr, found.data(), tape);
        compare(name, "second half", Point(&found[0], &found[n]), Point(&bars[k * n], &bars[k * n] + n));
        later[k] = __enzyme_fwdsplit((void*)twin<f>, enzyme_nofree, nullptr, &pushed[k * n], other);
    }
    compare(name, "later", later, slopes), compare(name, "later tangents", pushed, tangents);
}

#define CHECK(f, ...) check_directions<f>(#f, {__VA_ARGS__})
