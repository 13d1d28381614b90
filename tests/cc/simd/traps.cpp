// Loops that seem free to run on SIMD lanes, or to try plain products, and are not. Prints each case's error.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

extern int enzyme_const;
void __enzyme_autodiff(void*, ...), __enzyme_fwddiff(void*, ...);
double __enzyme_fwddiff_value(void*, ...);
using Array = std::vector<double>;
static volatile int length = 43;

template <class Right> static void report(const char* name, const Array& found, Right right) {
    double error = 0;
    for (int i = 0; i < (int)found.size(); ++i) error += std::fabs(found[i] - right(i));
    std::printf("%s %g\n", name, error);
}

// The `restrict` arguments are apart in each call, but one call's `next` is the following one's `now`.
static double step(const double* __restrict now, double* __restrict next, const double* w, const double* c) {
    *next = 0.5 * *now + *c;
    return *next * *w * *w;
}

__attribute__((noinline)) void steps(double* now, double* next, double* c, double* w, double* bar, int n) {
    for (int i = 0; i < n; ++i)
        __enzyme_autodiff((void*)step, enzyme_const, now + i, enzyme_const, next + i, w + i, bar + i, enzyme_const, c + i);
}

static void recurrence(int n) {
    Array a(n + 1, 1), c(n, 1), w(n, 1), dot(n, 1), bar(n), change(n);
    __enzyme_fwddiff((void*)steps, enzyme_const, &a[0], enzyme_const, &a[1], enzyme_const, &c[0], &w[0], &dot[0], &bar[0],
                     &change[0], n);
    report("recurrence", change, [](int i) { return 4 - std::ldexp(1, -i); });
}

void bounds(double* width, double* scale, double* a, double* b, double* middle, double* y, double* z, int n) {
    for (int i = 0; i < n; ++i) {
        const double w = *width, k = *scale, m = middle[i], p = a[i], q = b[i];
        y[i] = m + p * w + q * w, z[i] = (m + p + q) - k * w;
    }
}

static void infinite_factor(int n) {
    double width = INFINITY, scale[2] = {2, 0};
    Array one(n, 1), zero(n), y(n), z(n), dy(n), dz(n);
    __enzyme_fwddiff((void*)bounds, enzyme_const, &width, scale, scale + 1, &one[0], &zero[0], &one[0], &zero[0], &one[0],
                     &one[0], &y[0], &dy[0], &z[0], &dz[0], n);
    report("infinite_factor", dy, [](int) { return 1; });
}

// Where neighbours are equal, a zero adjoint meets an infinite slope.
double ratios(const double* x, const double* weights, int n) {
    double sum = 0;
    for (int i = 1; i < n; ++i) {
        const double ratio = x[i] * x[i - 1] / (x[i] - x[i - 1]);
        sum += weights[i] * std::min(ratio, 1e9);
    }
    return sum;
}

static void masked_pole(int n) {
    Array x(n), weights(n, 1), bar(n);
    for (int i = 0; i < n; ++i) x[i] = 1 + i / 2;
    __enzyme_autodiff((void*)ratios, &x[0], &bar[0], enzyme_const, &weights[0], n);
    report("masked_pole", bar, [&](int i) { return i % 2 ? x[i + 1] * x[i + 1] : i ? -x[i - 1] * x[i - 1] : 0; });
}

double wrapped(const double* x, int n, int period) {
    double sum = 0;
    for (int i = 0; i < n; ++i) sum += x[(i + 3) % period] * x[i + 2] * x[i + 3];
    return sum;
}

// Every length, of which the shortest have no iterations between their ends.
static void ends(int longest) {
    Array x(longest + 8, 1), bar(x.size()), right(x.size());
    for (int n = 0; n <= longest; ++n)
        for (int period : {1, 3, n, n + 1}) {
            __enzyme_autodiff((void*)wrapped, &x[0], &bar[0], n, period);
            for (int i = 0; i < n; ++i) ++right[(i + 3) % period], ++right[i + 2], ++right[i + 3];
        }
    report("ends", bar, [&](int i) { return right[i]; });
}

double counted(const double* x, double* y, unsigned long serial, int n) {
    int ends = 0;
    for (int i = 0; i < n; ++i)
        if (i < 2 || i > n - 3) ++ends, y[i] = 0;
        else y[i] = x[i - 2] * x[i + 2] + x[i] * x[i];
    double middle = y[n / 2] * ends;
    for (long i = 0; i < n; ++i)
        if (long(serial + i) > 0) y[i] = x[i] * x[i];
        else y[i] = x[i] * x[0] * x[1];
    return middle;
}

// A count that only the ends change, and a number that passes 2^63.
static void integers(int n) {
    Array x(n, 1), dot(n, 1), y(n), dy(n);
    const double slope = __enzyme_fwddiff_value((void*)counted, &x[0], &dot[0], &y[0], &dy[0], (1ul << 63) - 10, n);
    dy.push_back(slope);
    report("integers", dy, [&](int i) { return i < 10 ? 2 : i < n ? 3 : 16; });
}

// The outer loop writes to the very records that the inner one reads.
double relax(double* records, double* output, int n) {
    double sum = 0;
    for (int round = 0; round < n / 5; ++round) {
        double own = 0;
#pragma omp simd reduction(+ : own)
        for (int i = 0; i < n; ++i) own += records[2 * i] + 2 * records[2 * i + 1];
        output[round] = 0, sum += own;
    }
    return sum;
}

static void changing_records(int n) {
    Array x(2 * n, 1), bar(2 * n), dot(2 * n, 1), result(1);
    result[0] = __enzyme_fwddiff_value((void*)relax, &x[0], &dot[0], &x[0], &dot[0], n);
    report("changing_records", result, [&](int) { return 24 * n - 40; });
}

// A gradient of a gradient, whose steps pass the budget for the tape.
static double decay(const double* x, int n) {
    Array a(x, x + n), b(n);
    for (int step = 0; step < n; ++step) {
        for (int i = 0; i < n; ++i) b[i] = a[i] * a[i];
        for (int i = 0; i < n; ++i) a[i] = 0.99 * std::sqrt(b[i]);
    }
    double sum = 0;
    for (double each : a) sum += each * each;
    return sum;
}

static double slopes(const double* x, int n) {
    Array bar(n);
    __enzyme_autodiff((void*)decay, x, &bar[0], n);
    double sum = 0;
    for (double each : bar) sum += each;
    return sum;
}

static void inner_tape(int n) {
    Array x(n, 3), bar(n);
    __enzyme_autodiff((void*)slopes, &x[0], &bar[0], n);
    report("inner_tape", bar, [&](int) { return 2 * std::pow(0.99, 2 * n); });
}

// Each step takes a gradient, whose arrays are freed before its backward sweep reads them.
static double descend(const double* x, int n) {
    Array now(x, x + 2);
    for (int step = 0; step < n; ++step) {
        Array bar(2);
        __enzyme_autodiff((void*)decay, &now[0], &bar[0], (int)now.size() + n / 100);
        for (int i = 0; i < 2; ++i) now[i] -= 0.01 * bar[i];
    }
    return now[0] + now[1];
}

static void inner_frees(int n) {
    Array x(2, 3), bar(2);
    __enzyme_autodiff((void*)descend, &x[0], &bar[0], n);
    report("inner_frees", bar, [&](int) { return std::pow(1 - 0.02 * std::pow(0.99, 4), n); });
}

// Numbers that end where memory does.
static double* at_edge(int n) {
    const long page = sysconf(_SC_PAGESIZE);
    char* pages = (char*)mmap(0, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + page, page, PROT_NONE);
    return (double*)(pages + page) - n;
}

double upwind(const double* x, const double* wind, double* y, const double* absent, const int* parts, int n) {
    double sum = 0;
    for (int i = 0; i < n; ++i) {
        if (wind[i] > 0) sum += y[i] = x[i] * x[i + 1] * std::sqrt(wind[i]);
        if (wind[i] > 5) sum += *absent * x[i] * x[i + 1];
    }
    for (int i = 0; i < n; ++i)
        if (parts[i]) sum += x[i] * x[i + 1] * (8 / parts[i]);
    return sum;
}

// The side of a branch that isn't taken would leave its arrays, take a negative root, or divide by zero.
static void other_sides(int n) {
    const int half = n / 2;
    double *x = at_edge(half + 1), *bar = at_edge(half + 1), *y = at_edge(half), *dy = at_edge(half);
    Array wind(n, -1);
    std::vector<int> parts(n);
    std::fill(x, x + half + 1, 1), std::fill(wind.begin(), wind.begin() + half, 4), std::fill(&parts[0], &parts[half], 8);
    __enzyme_autodiff((void*)upwind, x, bar, enzyme_const, &wind[0], y, dy, enzyme_const, (double*)0, enzyme_const, &parts[0], n);
    report("other_sides", Array(bar, bar + half + 1), [&](int i) { return i % half ? 6 : 3; });
}

static double in_turns(const double* x, int n, int shift) {
    Array a(x, x + n + 1), b = a;
    double *now = &a[0], *next = shift ? &b[0] : &a[0];
    for (int step = 0; step < n / 14; ++step) {
        for (int i = 0; i < n; ++i) next[i] = now[i] * now[i + shift] * now[n];
        std::swap(now, next);
    }
    return now[0];
}

// Two buffers that trade places are one and the same, so each iteration overwrites what it has just read.
static void one_buffer(int n) {
    Array x(n + 1, 1), bar(n + 1);
    x[0] = 1.25;
    __enzyme_autodiff((void*)in_turns, &x[0], &bar[0], n, n / 100);
    report("one_buffer", bar, [&](int i) { return i == n ? 7 * std::pow(1.25, 8) : i ? 0 : 8 * std::pow(1.25, 7); });
}

static double windows(const double* x, int n) {
    double sum = 0;
    for (int k = 0; k < n; ++k) {
        double u[60];
        for (int i = 0; i < n + 4; ++i) u[i] = x[i];
        for (int i = 0; i < n; ++i) sum += u[i] * u[i + 1] * u[i + 2] * u[i + 3];
        const double first = u[0];
        u[k] = 1;
        sum += first * u[1];
    }
    return sum;
}

// An array of one iteration, which runs again in the backward sweep, and writes between its reads.
static void replayed(int n) {
    Array x(n + 4, 1), bar(n + 4);
    __enzyme_autodiff((void*)windows, &x[0], &bar[0], n);
    report("replayed", bar, [&](int i) { return n * std::min({i + 1, 4, n + 3 - i}) + (i < 2 ? n - i : 0); });
}

static double linear_part(const double* x, int n) {
    double sum = 0;
    for (int k = 0; k < n; ++k) {
        double u[60], v[300];
        for (int i = 0; i < n; ++i) u[i] = x[i], v[i + k] = x[i];
        for (int i = 0; i < n; ++i) sum += u[i] * u[n - 1 - i] + v[n - 1 - i + k];
    }
    return sum;
}

__attribute__((noinline)) static void soil_stack() {
    volatile double junk[4000];
    for (auto& each : junk) each = 5;
}

// No slope needs `v`, so only its shadow is left, which each iteration must still clear.
static void lone_shadow(int n) {
    Array x(n, 1), bar(n);
    soil_stack();
    __enzyme_autodiff((void*)linear_part, &x[0], &bar[0], n);
    report("lone_shadow", bar, [&](int) { return 3 * n; });
}

int main() {
    for (auto each : {recurrence, infinite_factor, masked_pole, ends, integers, changing_records, inner_tape,
                      inner_frees, other_sides, one_buffer, replayed, lone_shadow})
        each(length), std::fflush(stdout);
}
