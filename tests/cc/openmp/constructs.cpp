// Each program has the same result on any number of threads, to rounding. x has 48 numbers, and n is at most 20.
#include "threads.hpp"

static real in_place(real* x, int n) {
#pragma omp parallel for
    for (unsigned i = 2; i < unsigned(n); ++i) x[i] *= x[i];
    x[0] = 0;
    return x[3];
}

static real stencil(real* x, int n) {
    real *u = x, *v = x + 24, scale = x[47];
    for (int step = 0; step < n % 6; ++step) {
#pragma omp parallel for firstprivate(scale) if (n > 5)
        for (int i = 1; i <= n; ++i) v[i] = u[i] + scale * sin(u[i - 1] - 2 * u[i] + u[i + 1]);
        std::swap(u, v);
    }
    return u[1];
}

static real all_pairs(real* x, int n) {
    real sum = 0, product = 1, most = -9;
#pragma omp parallel for schedule(dynamic, 2) reduction(+ : sum) reduction(* : product) reduction(max : most)
    for (long i = 0; i < n; ++i) {
        real own = 0;
        for (int j = 0; j < n; ++j) own += cos(x[i] * x[20 + j] + x[47]);
        sum += own * own, product *= 1 + x[i] / 4, most = own > most ? own : most;
    }
    return sum * product + most;
}

// One region, with a loop around its barriers, and variables that live across them.
static real one_region(real* x, int n) {
    real norm = 0, total = 0, other[20];
#pragma omp parallel
    {
        real *u = x, *v = other, mine = 0, kept[3] = {x[40], x[41], x[42]};
        for (int step = 0; step < 3 && kept[step] < 5; ++step) {
#pragma omp single
            norm = 1;
#pragma omp for reduction(+ : norm)
            for (int i = 0; i < n; ++i) norm += u[i] * u[i];
#pragma omp for schedule(static, 3) nowait
            for (int i = 0; i < n; ++i) v[i] = kept[(i + step) % 3] * u[(i + 1) % n] / sqrt(norm);
#pragma omp for schedule(guided) nowait
            for (int i = 0; i < n; ++i) mine += u[i] * u[i ? i - 1 : n - 1];
            kept[step] *= norm;
            std::swap(u, v);
#pragma omp barrier
        }
#pragma omp critical
        total += mine;
#pragma omp barrier
#pragma omp master
        x[44] = total * kept[1];
    }
    return total + norm;
}

static real scattered(real* x, int n) {
    int places[20], count = 0;
    real last = 0, twice;
    for (int i = 0; i < n; ++i) places[i] = 7 * i % 5;
#pragma omp parallel for collapse(2) private(twice) lastprivate(last)
    for (int i = 0; i < n; ++i)
        for (int j = 0; j < 3; ++j) {
            last = twice = 2 * x[places[i]] * x[5 + i + j];
#pragma omp atomic
            x[30 + places[i] + j] -= twice;
#pragma omp atomic
            ++count;
        }
    return (n ? last : 0) * count;
}

// The result is the same in any order, but its parts' slopes are not.
static real in_order(real* x, int n) {
    omp_lock_t lock;
    omp_init_lock(&lock);
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < n; ++i) {
        const real y = x[i] / 4;
#pragma omp critical(first)
        x[40] += y + x[40] * y;
        omp_set_lock(&lock);
        x[41 + i % 2] *= 1 + y * x[20];
        omp_unset_lock(&lock);
    }
    omp_destroy_lock(&lock);
    return x[40] * x[41];
}

static real atomic_product(real* x, int n) {
#pragma omp parallel for
    for (int i = 0; i < n; ++i) {
#pragma omp atomic
        x[40] *= 1 + x[i] / 4;
#pragma omp atomic
        x[41] += x[i] * x[i + 1];
    }
    return 0;
}

static real chain(const real* x, int depth) { return depth ? sin(chain(x + 1, depth - 1) + chain(x, depth / 2)) : *x; }

static void orphaned(real* to, const real* from, int n) {
#pragma omp for
    for (int i = 0; i < n; ++i) {
        std::vector<real> own(from + i, from + i + 2 + i % 3);
        own.push_back(chain(from + i, 3));
        to[i] = own.back() * own[1];
    }
}

static real calls(real* x, int n) {
    std::vector<real> parts(omp_get_max_threads(), real(0));
    orphaned(x + 24, x, n / 2);
#pragma omp parallel
    {
        orphaned(x, x + 24, n);
        for (int i = omp_get_thread_num(); i < n; i += omp_get_num_threads()) parts[omp_get_thread_num()] += x[i] * x[0];
#pragma omp sections
        {
#pragma omp section
            x[46] = exp(x[1]);
#pragma omp section
            {
                real sum = 0;
#pragma omp parallel for reduction(+ : sum)
                for (int i = 0; i < n; ++i) sum += x[i] * x[1];
                x[47] = sum;
            }
        }
    }
    real sum = 0;
    for (real part : parts) sum += part;
    return sum;
}

static real array_sums(real* x, int n) {
    real bins[4] = {x[30], 0, 0, 0};
#pragma omp parallel for reduction(+ : bins[:4]) num_threads(3)
    for (int i = 0; i < n; ++i) bins[i * i % 4] += x[i] * x[i + 1];
    return bins[0] * bins[1];
}

// x[6] is 0, and only the general path says how the sums depend on it.
static real shortcuts(real* x, int n) {
#pragma omp parallel for
    for (int i = 0; i < n; ++i) {
        if (SHORTCUT(x[i] == 0)) continue;
        x[24 + i] += x[i] * x[i + 1];
    }
    return 0;
}

int main() {
#if PART == 0
    CHECK(in_place, 1);
    CHECK(stencil, 2);
    CHECK(all_pairs, 1);
    CHECK(one_region, 1);
    CHECK(scattered, 1);
    CHECK(in_order, 1);
#elif PART == 1
    CHECK(atomic_product, 1);
    CHECK(calls, 1);
    CHECK(array_sums, 1);
    CHECK(shortcuts, 1);
#else
    CHECK(all_pairs, 3);
    CHECK(in_order, 3);
    CHECK(scattered, 3);
    CHECK(one_region, 2);
#endif
}
