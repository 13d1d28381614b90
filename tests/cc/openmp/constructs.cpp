// Each program has the same result on any number of threads, to rounding. x has 48 numbers, and n is at most 20.
#include <mutex>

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

// x[6] is 0, so only one thread writes. On the general path, which gives the slopes, all do.
static real shortcuts(real* x, int n) {
#pragma omp parallel for
    for (int i = 0; i < 8; ++i)
        for (int k = 0; k < 20 * n; ++k) {
            const real weight = x[i ? 6 : 5];
            if (!SHORTCUT(weight == 0)) x[20 + k % 2] *= 1 + weight * x[k % 5] / 100;
        }
    return 0;
}

struct Law {
    virtual real at(real r) const = 0;
};

struct Spring : Law {
    real k;
    real at(real r) const override { return k * r * r; }
};

struct Wall : Law {
    real at(real r) const override { return exp(r); }
};

struct Mesh {
    std::vector<real> places, forces;
    std::vector<int> neighbours;
    real step;

    void move(const Law& law) {
#pragma omp parallel for
        for (size_t i = 0; i < places.size(); ++i) forces[i] = law.at(places[neighbours[i]] - places[i]);
#pragma omp parallel for simd
        for (size_t i = 0; i < places.size(); ++i) places[i] += step * forces[i];
    }
};

static real objects(real* x, int n) {
    Mesh mesh = {{x, x + n}, {x, x + n}, {}, x[40] / 4};
    for (int i = 0; i < n; ++i) mesh.neighbours.push_back(7 * i % n);
    Spring spring;
    Wall wall;
    spring.k = x[41];
    for (int step = 0; step < 3; ++step) mesh.move(step == n % 3 ? (Law&)spring : wall);
    std::copy(mesh.places.begin(), mesh.places.end(), x);
    return 0;
}

static real global[20];

static real with_mutex(real* x, int n) {
    std::mutex mutex;
    std::vector<real> found;
    real product = 1, sum = 0;
#pragma omp parallel for
    for (int i = 0; i < n; ++i) {
        global[i] = sin(x[i]) * x[30];
        const std::lock_guard<std::mutex> held(mutex);
        found.push_back(global[i] * x[i + 1]), product *= 1 + global[i] / 3;
    }
    for (real each : found) sum += each * each;
#pragma omp parallel for reduction(+ : sum)
    for (int i = 1; i < n; ++i) sum += global[i] * global[i - 1];
    return sum * product;
}

// Each thread's array outlives a barrier, and only a run tells its size and when the loop ends.
static real own_arrays(real* x, int n) {
    real total = 0;
    volatile int size = n + 2;
#pragma omp parallel
    {
        real own[size], seen;
        for (int k = 0; k < n + 2; ++k) own[k] = x[k] * x[k + 1];
        int round = 0;
        do {
#pragma omp single
            total = 0;
#pragma omp for reduction(+ : total) schedule(runtime)
            for (int i = 0; i < n; ++i) total += own[i] * own[i + 1];
            own[round] *= seen = total;
#pragma omp barrier
        } while (seen * seen > 1e-9 && ++round < 2);
    }
    return total;
}

// One function allocates both a shared array and private ones.
static real* filled(const real* x, int depth) {
    real* array = (real*)malloc(4 * sizeof(real));
    for (int i = 0; i < 4; ++i) array[i] = x[i] * x[i + 1];
    for (int k = 0; k < depth; ++k) {
        real* inner = filled(x + 1, k);
        array[k] += inner[3], free(inner);
    }
    return array;
}

static real one_allocator(real* x, int n) {
    real *shared = filled(x, n % 3), sum = 0;
#pragma omp parallel for firstprivate(shared) reduction(+ : sum)
    for (int i = 0; i < 500 * n; ++i) {
        real* own = filled(x + i % 9, n % 2);
        sum += own[0] * shared[i % 2] / 1000, free(own);
    }
    free(shared);
    return sum;
}

// Only the outputs show that the general path does no harm. On it, all threads write to one place.
static real far_shortcut(real* x, int n) {
#pragma omp parallel for
    for (int i = 0; i < 8; ++i) {
        real sign = 1, sum = 0;
        const real weight = i ? x[6] : x[5];
        if (!SHORTCUT(weight == 0)) {
            sign = -1;
            for (int k = 0; k < 500 * n; ++k) sum -= weight * x[k % 5] / 1000, x[20 + k % 2] += weight * x[i] / 1000;
        }
        x[30 + i] = sign * sum;
    }
    return 0;
}

// Long loops, so that threads do meet: at the ends of their shares, on a few numbers, and on a few far apart.
static real crowded(real* x, int n) {
    const int count = 200 * n + 1, far = 40000;
    std::vector<real> u(count + 1), v(count), wide(2 * far + 1, x[0]);
    std::vector<int> near(count), apart(count);
    for (int i = 0; i < count; ++i) u[i] = x[i % 48], near[i] = i % 5, apart[i] = i % 3 * far;
    u[count] = x[1];
#pragma omp parallel for schedule(static, 16)
    for (int i = 0; i < count; ++i) v[i] = u[i] * u[i + 1] + x[3] * x[i % 2];
#pragma omp parallel for
    for (int i = 0; i < count; ++i) v[i] *= x[near[i]];
#pragma omp parallel for
    for (int i = 0; i < count; ++i) v[i] *= wide[apart[i]] + wide[1];
#pragma omp parallel for
    for (int i = 0; i < count; ++i) v[i] += wide[i % 2 * far] * v[i];
    real sum = 0;
    for (real each : v) sum += each / count;
    return sum;
}

// Records on SIMD lanes. x[6] is 0, so a zero seed meets an infinite slope there.
static real on_lanes(real* x, int n) {
    real out[4];
#pragma omp parallel for
    for (int k = 0; k < 4; ++k) {
        real sum = 0;
        for (int i = 0; i < n * 4 / 5; ++i) {
            const real a = x[3 * i], b = x[3 * i + 1], c = x[3 * i + 2];
            sum += x[k] * a * b / sqrt(1 + c * c + a * a) + (a * a < 1e-9 ? real(0) : b / a);
        }
        out[k] = sum;
    }
    return out[0] * out[1] + out[2] * out[3];
}

// Where an iteration reads follows from the data, and each chunk has a tape of its own length.
static real chunked_gather(real* x, int n) {
    real y[20], sum = 0;
    for (int i = 0; i < 20; ++i) y[i] = x[i];
#pragma omp parallel for schedule(static, 2)
    for (int i = 0; i < n; ++i)
        for (int j = 0; j < (i < 10 ? 1 + i % 4 : 0); ++j) y[i] = sin(y[i]) * x[2 * i + j + (y[i] > 0.1)];
    for (real each : y) sum += each * each;
    return sum;
}

int main() {
#if PART == 0
    CHECK(stencil, 1);
    CHECK(all_pairs, 1);
    CHECK(one_region, 1);
    CHECK(crowded, 1);
#elif PART == 1
    CHECK(on_lanes, 1);
    CHECK(scattered, 1);
    CHECK(in_place, 1);
    CHECK(in_order, 1);
    CHECK(atomic_product, 1);
    CHECK(calls, 1);
    CHECK(array_sums, 1);
    CHECK(shortcuts, 1);
#elif PART == 2
    CHECK(objects, 1);
    CHECK(with_mutex, 1);
    CHECK(own_arrays, 1);
    CHECK(one_allocator, 1);
    CHECK(far_shortcut, 1);
    CHECK(chunked_gather, 1);
#else
    CHECK(stencil, 2);
    CHECK(all_pairs, 3);
    CHECK(in_order, 3);
    CHECK(scattered, 3);
    CHECK(one_region, 2);
#endif
}
