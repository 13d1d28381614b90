// Checks a gradient against finite differences, and then times it and its function on one worker and on two.
#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "workers.hpp"

void __enzyme_autodiff(void*, ...);

using Array = std::vector<double>;

template <class Call> double seconds(Call call) {
    wait_for_all();
    const auto start = std::chrono::steady_clock::now();
    call();
    wait_for_all();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// `value(x)` returns a number, and `gradient(x, bar)` adds its gradient to `bar`.
// Prints a line for each count of workers: that count, the two times, and the error of the gradient.
template <class Value, class Gradient> void measure(const Array& x, int rounds, Value value, Gradient gradient) {
    // A long run has its arrays already, so keep the pages that short ones free.
    mallopt(M_MMAP_THRESHOLD, 32 << 20), mallopt(M_TRIM_THRESHOLD, 1 << 30);
    const double h = 1e-6;
    Array direction(x.size()), above = x, below = x, bar(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
        direction[i] = 1 + std::sin(1.0 + 0.7 * i);
        above[i] += h * direction[i], below[i] -= h * direction[i];
    }
    use_workers(2);
    const double slope = (value(above.data()) - value(below.data())) / (2 * h);
    double best[2][2] = {{INFINITY, INFINITY}, {INFINITY, INFINITY}}, error[2] = {};
    for (int round = 0; round < rounds; ++round)
        for (int k = 0; k < 2; ++k) {
            if (!use_workers(k + 1)) continue;
            std::fill(bar.begin(), bar.end(), 0);
            best[k][0] = std::min(best[k][0], seconds([&] { volatile double kept = value(x.data()); }));
            best[k][1] = std::min(best[k][1], seconds([&] { gradient(x.data(), bar.data()); }));
            double found = 0;
            for (size_t i = 0; i < x.size(); ++i) found += bar[i] * direction[i];
            found = sum_over_ranks(found);
            if (!(std::fabs(found / slope - 1) <= error[k])) error[k] = std::fabs(found / slope - 1);
        }
    for (int k = 0; k < 2 && !rank && best[k][0] < INFINITY; ++k)
        std::printf("%d %g %g %g\n", k + 1, best[k][0], best[k][1], error[k]);
}
