// Small programs with OpenMP, each in another of the ways that people write a stencil or a sum over pairs.
#include "harness.hpp"

static double sum_of_squares(const Array& values) {
    double sum = 0;
    for (double each : values) sum += each * each;
    return sum;
}

// Shallow water by Lax and Friedrichs, on buffers that trade places.
static double swapped(const double* first, int size, int steps) {
    const int n = std::sqrt(size);
    Array h(first, first + size), p(size, 0.1), q(size, 0.05), new_h = h, new_p = p, new_q = q;
    for (int step = 0; step < steps; ++step) {
#pragma omp parallel for
        for (int j = 1; j < n - 1; ++j)
            for (int i = 1; i < n - 1; ++i) {
                const int c = j * n + i, west = c - 1, east = c + 1, south = c - n, north = c + n;
                const auto mean = [&](const Array& a) { return 0.25 * (a[west] + a[east] + a[south] + a[north]); };
                const auto along = [&](const Array& a, int k) { return a[k] * a[k] / h[k] + 0.5 * h[k] * h[k]; };
                const auto across = [&](int k) { return p[k] * q[k] / h[k]; };
                new_h[c] = mean(h) - 0.05 * (p[east] - p[west] + q[north] - q[south]);
                new_p[c] = mean(p) - 0.05 * (along(p, east) - along(p, west) + across(north) - across(south));
                new_q[c] = mean(q) - 0.05 * (along(q, north) - along(q, south) + across(east) - across(west));
            }
        h.swap(new_h), p.swap(new_p), q.swap(new_q);
    }
    return sum_of_squares(h) + sum_of_squares(p);
}

struct Cell {
    double mass, momentum, energy;
};

static inline Cell rusanov(Cell a, Cell b) {
    const double u = a.momentum / a.mass, v = b.momentum / b.mass;
    const double p = 0.4 * (a.energy - 0.5 * a.momentum * u), q = 0.4 * (b.energy - 0.5 * b.momentum * v);
    const double speed = std::fmax(std::fabs(u) + std::sqrt(1.4 * p / a.mass), std::fabs(v) + std::sqrt(1.4 * q / b.mass));
    return {0.5 * (a.momentum + b.momentum - speed * (b.mass - a.mass)),
            0.5 * (a.momentum * u + p + b.momentum * v + q - speed * (b.momentum - a.momentum)),
            0.5 * (u * (a.energy + p) + v * (b.energy + q) - speed * (b.energy - a.energy))};
}

// A gas in a tube, in an array of structs.
static double structs(const double* first, int n, int steps) {
    std::vector<Cell> now(n), next(n);
    for (int i = 0; i < n; ++i) now[i] = next[i] = {first[i], 0.3, 2.5 + first[i]};
    for (int step = 0; step < steps; ++step) {
#pragma omp parallel for
        for (int i = 1; i < n - 1; ++i) {
            const Cell in = rusanov(now[i - 1], now[i]), out = rusanov(now[i], now[i + 1]);
            next[i] = {now[i].mass + 0.1 * (in.mass - out.mass), now[i].momentum + 0.1 * (in.momentum - out.momentum),
                       now[i].energy + 0.1 * (in.energy - out.energy)};
        }
        now.swap(next);
    }
    double sum = 0;
    for (const Cell& cell : now) sum += cell.momentum * cell.momentum / cell.mass;
    return sum;
}

// A gas on a moving mesh, with a viscosity where it is compressed.
static double viscous(const double* first, int n, int steps) {
    Array x(n + 1), v(n + 1), e(first, first + n), p(n);
    for (int i = 0; i <= n; ++i) x[i] = i, v[i] = 0.001 * (i % 7);
    for (int step = 0; step < steps; ++step) {
#pragma omp parallel for
        for (int i = 0; i < n; ++i) {
            const double density = 1 / (x[i + 1] - x[i]), jump = v[i + 1] - v[i];
            p[i] = 0.4 * density * e[i];
            if (jump < 0) p[i] += density * jump * (2 * jump - 0.5 * std::sqrt(1.4 * p[i] / density));
        }
#pragma omp parallel for
        for (int i = 1; i < n; ++i) v[i] -= 0.05 * (p[i] - p[i - 1]);
#pragma omp parallel for
        for (int i = 0; i < n; ++i) e[i] -= 0.05 * p[i] * (v[i + 1] - v[i]), x[i] += 0.05 * v[i];
    }
    return sum_of_squares(v) + sum_of_squares(e);
}

// A few atoms against many, within a cutoff. They are scattered by `first`.
static double cutoff(const double* first, int size, int few) {
    Array x(size);
    for (int k = 0; k < size; ++k) x[k] = first[k] * (k * 7919L % 1009 % 23);
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int i = 0; i < few; ++i)
#pragma omp simd reduction(+ : sum)
        for (int j = few; j < size / 3; ++j) {
            const double a = x[3 * i] - x[3 * j], b = x[3 * i + 1] - x[3 * j + 1], c = x[3 * i + 2] - x[3 * j + 2];
            const double squared = a * a + b * b + c * c, fade = 1 - squared / 64;
            if (squared < 64) sum += fade * fade / std::sqrt(1 + squared);
        }
    return sum;
}

template <double function(const double*, int, int)> static void run(int size, int count, int rounds) {
    Array first(size);
    for (int k = 0; k < size; ++k) first[k] = 1 + 0.3 * std::sin(0.01 * k);
    measure(
        first, rounds, [&](const double* x) { return function(x, size, count); },
        [&](const double* x, double* bar) { __enzyme_autodiff((void*)function, x, bar, size, count); });
}

// The arguments are the program's position here, its size, its steps or few atoms, and the rounds of timing.
int main(int, char** arguments) {
    void (*programs[])(int, int, int) = {run<swapped>, run<structs>, run<viscous>, run<cutoff>};
    programs[std::atoi(arguments[1])](std::atoi(arguments[2]), std::atoi(arguments[3]), std::atoi(arguments[4]));
}
