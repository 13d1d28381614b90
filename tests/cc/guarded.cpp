// Branches at equality whose general path can't be taken there. Each keeps its own value and slope.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

struct Pair {
    double value, slope;
};
Pair __enzyme_autodiff(void*, ...), __enzyme_fwddiff(void*, ...);
extern int enzyme_primal_return;

double *missing, *padded, table[4] = {1, 2, 3, 4};
long far_away = 1L << 44;
int none, calls;
static const double fixed[2] = {1, 2};
double* unwritable = const_cast<double*>(fixed);

double jump(double x) { return x == 0 ? 5 + 2 * x : 3 * x; }
double jump_in_memory(double x) {
    if (x != 0) table[none] = 7 + x;
    return table[0] + 2 * x;
}
double ratio(double x) { return x == 0 ? 1 + 2 * x : std::sin(x) / x; }
double root(double x) { return x == 0 ? 2 * x : std::sqrt(x); }
double power(double x) { return x == 0 ? 2 * x : std::pow(x, table[1] / 4); }
double flat(double x) { return x == 0 ? 2 * x : std::exp(-1 / (x * x + none)); }
double null(double x) { return x == 0 ? 2 * x : x * missing[none]; }
double wild(double x) { return x == 0 ? 2 * x : x * padded[far_away]; }
double read_only(double x) {
    if (x != 0) unwritable[none] = 1, calls++;
    return x == 0 ? 2 * x : x * missing[none];
}
double divides(double x) { return x == 0 ? 2 * x : x * (7 / none); }
double throws(double x) {
    if (x == 0) return 2 * x;
    if (x < 1e-3) throw std::domain_error("too small");
    return x;
}
double endless(double x) {
    if (x == 0) return 2 * x;
    int halvings = 0;
    while (std::fabs(x) < 1) x *= 2, halvings++;
    return std::ldexp(x, -halvings);
}
__attribute__((noinline)) double doubled(double x) { return std::fabs(x) >= 1 ? x : std::sin(doubled(2 * x)); }
double bottomless(double x) { return x == 0 ? 2 * x : doubled(x); }
double exits(double x) {
    if (x == 0) return 2 * x;
    std::printf("never\n");
    return x * std::rand();
}

#define SHOW(f)                                                                                        \
    {                                                                                                  \
        const Pair back = __enzyme_autodiff((void*)f, enzyme_primal_return, 0.0);                      \
        const Pair on = __enzyme_fwddiff((void*)f, enzyme_primal_return, 0.0, 1.0);                    \
        std::printf(#f " %.17g %.17g %.17g %.17g\n", back.value - f(0), on.value - f(0), back.slope, on.slope); \
    }

int main() {
    padded = table;
    SHOW(jump) SHOW(jump_in_memory) SHOW(ratio) SHOW(root) SHOW(power) SHOW(flat) SHOW(null) SHOW(wild);
    SHOW(read_only) SHOW(divides) SHOW(throws) SHOW(endless) SHOW(bottomless) SHOW(exits);
    return calls || table[0] != 1;
}
