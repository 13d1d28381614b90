// Loops with long tapes. `./program NAME MODE STEPS` prints what the loop does, then its slope.
#include <malloc.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <list>
#include <string>
#include <vector>

using Vector = std::vector<double>;
double __enzyme_autodiff(void*, ...);
double __enzyme_fwddiff(void*, ...);
int enzyme_dup, enzyme_const;

static double turn(double y, double a) { return y + 1e-5 * (a - y * y * y) + 1e-6 * y * y; }

double registers(double a, long n) {
    double x = 1, v = 0;
    for (long i = 0; i < 8 * n; ++i) x += 1e-5 * v, v -= 1e-5 * a * x * x * x;
    return x;
}

double until(double a, long n) {
    double t = 0, y = 0.3;
    while (t < n) y = turn(y, a), t += 0.25 + 0.01 * (y > 0.5);
    return y;
}

double leaves_early(double a, long n) {
    double y[5] = {0.1, 0.2, 0.3, 0.4, 0.5};
    for (long i = 0;; ++i) {
        y[i % 5] = turn(y[i * 3 % 5], a);
        if (i == 4 * n) return y[2];
        if (y[1] > 1e9) return 0;
    }
}

static Vector moved(const Vector& y, double a) {
    Vector next;
    for (size_t i = 0; i < y.size(); ++i) next.push_back(turn(y[i], a * y[y.size() - 1 - i]));
    return next;
}

double allocates(double a, long n) {
    Vector y = {0.3, 0.4, 0.5}, old = y;
    std::list<double> recent = {1, 2, 3};
    for (long i = 0; i < n / 8; ++i) {
        if (i % 1000 == 0) old = moved(y, a), old.resize(3 + i % 7, 0.1);
        y = moved(y, a * old[2]);
        recent.push_back(y[0] * y[1]), y[2] += 1e-6 * recent.front(), recent.pop_front();
    }
    return y[0] * recent.back();
}

double reallocates(double a, long n) {
    double* y = (double*)calloc(2, sizeof *y);
    for (long i = 0; i < n / 2; ++i) {
        y = (double*)realloc(y, (3 + i * 7 % 13) * sizeof *y);
        y[2] = turn(y[0], a), y[0] = turn(y[1], y[2]), y[1] = y[2];
    }
    const double result = y[0];
    free(y);
    return result;
}

// Its table and its coefficients change after the loop has read them.
double grid(double a, long n) {
    const int side = 60;
    Vector u(side * side), next(u), coefficient(side, a);
    std::vector<int> wrapped(side);
    for (int i = 0; i < side * side; ++i) u[i] = 1 + 0.5 * std::sin(i), wrapped[i % side] = (i + 1) % side;
    for (long step = 0; step < n / 500; ++step) {
        for (int i = 0; i < side; ++i)
            for (int j = 0; j < side; ++j) {
                const double here = u[i * side + j];
                next[i * side + j] = here + 0.1 * coefficient[j] * here * (u[wrapped[i] * side + j] - here);
            }
        u.swap(next);
    }
    for (int i = 0; i < side; ++i) coefficient[i] *= u[i], wrapped[i] = wrapped[i * 7 % side];
    return coefficient[wrapped[5]] * u[77];
}

// Recursion keeps it a function, whose frame is gone when it is reversed.
static double halves(double y, double a, long n, int depth) {
    if (depth) return halves(halves(y, a, n / 2, depth - 1), a, n / 2, depth - 1);
    return turn(y, a);
}

static double integrate(double start, double a, long n, int calls) {
    if (calls > 1) start = integrate(start * start, a, n, calls - 1);
    double y[7];
    for (int i = 0; i < 7; ++i) y[i] = start + 0.01 * i;
    for (long i = 0; i < n; ++i) y[i % 7] = halves(y[i * 2 % 7], a, n, i % 3);
    return y[n % 7];
}

double called(double a, long n) { return integrate(0.5, a, n / 4, 1 + n % 3); }

double nested(double a, long n) {
    double sum = 0;
    for (long run = 0; run < 1 + n % 3; ++run) {
        Vector y = {0.1 * run, 0.4};
        for (long i = 0; i < n / 8; ++i) y = moved(y, a);
        sum += y[0] * y[1];
    }
    return sum;
}

double prints(double a, long n) {
    Vector y = {0.3, 0.4};
    std::ofstream log("log.txt");
    for (long i = 0; i < n / 4; ++i) {
        y = moved(y, a);
        if (i % 20000) continue;
        char label[32];
        snprintf(label, sizeof label, "step %ld", i);
        printf("%s: %.6f\n", label, y[0]);
        std::cout << std::setw(12) << "file-with-a-long-name-" + std::to_string(i) << ' ' << y[1] << std::endl;
        log << i << '\n';
        y[0] += 1e-3 * label[5];
    }
    return y[0];
}

double draws(double a, long n) {
    Vector y = {0.3, 0.4};
    unsigned seed = 1;
    srand(7);
    for (long i = 0; i < n / 4; ++i) y = moved(y, a * (rand() % 3 + rand_r(&seed) % 2));
    printf("next %d %u\n", rand(), seed);
    return y[0];
}

// Code that can't be seen changes what the loop reads, and a rule counts its calls.
double forcing;
long counted;
static long* lent;
extern "C" void lend(long* counter) { lent = counter; }
extern "C" void force(long step) { forcing = 1 + step % 3, counted++, *lent = step % 5; }
void *__enzyme_inactive_fn = (void*)force, *__enzyme_inactive_fn2 = (void*)lend;
extern "C" double square(double x) { return x * x; }
static double square_first(double x) { return counted++, x * x; }
static double square_back(double x, double seed) { return 2 * x * seed; }
void* __enzyme_register_gradient_square[] = {(void*)square, (void*)square_first, (void*)square_back};

double unseen(double a, long n) {
    Vector y = {0.3, 0.4};
    long phase = 0;
    lend(&phase);
    for (long i = 0; i < n / 4; ++i) force(i), y = moved(y, a * forcing), y[0] += 1e-6 * phase;
    return y[0];
}

double ruled(double a, long n) {
    Vector y = {0.3, 0.4};
    for (long i = 0; i < n / 4; ++i) y = moved(y, a * square(y[1]));
    return y[0];
}

// Its checkpoints would be larger than its tape.
double scans(double a, long n) {
    std::vector<long> table(4 * n, 1);
    Vector y = {0.3, 0.4};
    for (long i = 0; i < n / 50; ++i) {
        long sum = 0;
        for (long j = 200 * i; j < 200 * i + 200; ++j) sum += table[j]++;
        y = moved(y, a * sum);
    }
    return y[0] * table[n];
}

// The caller's state, and a table that can't be written to.
static const double weights[] = {1, 2, 3};
void advance(double* u, const double* table, double a, long n) {
    for (long i = 0; i < n / 2; ++i)
        for (int j = 0; j < 12; ++j) u[j] = turn(u[(j + 1) % 12], a * table[(i + j) % 3]);
}

static void callers(long n, bool is_reverse) {
    double u[12], shadow[12] = {};
    for (int j = 0; j < 12; ++j) u[j] = 0.1 * j;
    shadow[3] = is_reverse;
    double slope = 0;
    if (is_reverse) slope = __enzyme_autodiff((void*)advance, enzyme_dup, u, shadow, enzyme_const, weights, 0.7, n);
    if (!is_reverse) __enzyme_fwddiff((void*)advance, enzyme_dup, u, shadow, enzyme_const, weights, 0.7, 1.0, n);
    printf("left %.9f\nslope %.17g\n", u[5], is_reverse ? slope : shadow[3]);
}

double slope_of_allocates(double a, long n) { return __enzyme_autodiff((void*)allocates, a, n); }
double forward_slope(double a, long n) { return __enzyme_fwddiff((void*)allocates, a, 1.0, n); }

int main(int, char** argv) {
    const std::string name = argv[1];
    const bool is_reverse = argv[2][0] == 'r';
    const long n = atol(argv[3]);
    fflush(stdout), std::cout << "start" << std::endl;
    const size_t before = mallinfo2().uordblks;
#define CASE(f) \
    if (name == #f) \
        printf("slope %.17g\n", is_reverse ? __enzyme_autodiff((void*)f, 0.7, n) : __enzyme_fwddiff((void*)f, 0.7, 1.0, n));
    CASE(registers) CASE(until) CASE(leaves_early) CASE(allocates) CASE(reallocates) CASE(grid) CASE(called)
    CASE(nested) CASE(prints) CASE(draws) CASE(unseen) CASE(ruled) CASE(scans)
    if (name == "callers") callers(n, is_reverse);
    if (name == "second" && is_reverse) printf("slope %.17g\n", __enzyme_fwddiff((void*)slope_of_allocates, 0.7, 1.0, n));
    if (name == "second" && !is_reverse) printf("slope %.17g\n", __enzyme_fwddiff((void*)forward_slope, 0.7, 1.0, n));
    printf("counted %ld\n", name == "ruled" && !is_reverse ? n / 4 : counted);
    fprintf(stderr, "%ld ", (long)(mallinfo2().uordblks - before));
    std::cerr << std::ifstream("/proc/self/status").rdbuf();
}
