// An LdKernel written by hand at every width, so that the runtime is tested apart from the compiler:
//
//   out = rho + a rho^2,   rho = sum_j (1 + centre + 2 species_j) (c^2 - r_j^2)^2 / 100
//
// It fills whatever it may with NaN, and can be told to want scratch, to fail, or to be slow.
#include <chrono>
#include <cmath>
#include <thread>

#include "kernel_abi.h"

namespace {

struct Parameters {
    double a, scratch_bytes, failing_count, seconds, c;
};

template <int W>
int32_t embedding(const LdGang* g) {
    const Parameters p = *reinterpret_cast<const Parameters*>(g->parameters);
    if (p.seconds > 0) std::this_thread::sleep_for(std::chrono::duration<double>(p.seconds));
    int rows = 0;
    for (int l = 0; l < g->lanes; ++l) rows = g->n[l] > rows ? g->n[l] : rows;
    for (int l = 0; l < W; ++l) {
        if (g->out) g->out[l] = NAN;
        if (g->out_dot) g->out_dot[l] = NAN;
        for (int k = 0; g->r_bar && k < 3 * rows; ++k) g->r_bar[k * W + l] = NAN;
        for (int k = 0; g->r_bar_dot && k < 3 * rows; ++k) g->r_bar_dot[k * W + l] = NAN;
        if (l >= g->lanes) continue;
        const int n = g->n[l];
        if (n == p.failing_count) return LD_FAILED;
        const auto at = [&](int j, int axis) { return (3 * j + axis) * W + l; };
        const auto dot = [&](int j, const double* v) {
            return v ? g->r[at(j, 0)] * v[at(j, 0)] + g->r[at(j, 1)] * v[at(j, 1)] + g->r[at(j, 2)] * v[at(j, 2)] : 0;
        };
        const auto weight = [&](int j) { return (1 + g->center + 2 * g->species[j * W + l]) / 100.0; };
        const auto gap = [&](int j) { return p.c * p.c - dot(j, g->r); };
        double rho = 0, rho_dot = 0;
        for (int j = 0; j < n; ++j) {
            rho += weight(j) * gap(j) * gap(j);
            rho_dot -= 4 * weight(j) * gap(j) * dot(j, g->r_dot);
        }
        const double bar = g->out_bar ? g->out_bar[l] : 1, slope = 1 + 2 * p.a * rho;
        if (g->out_bar) g->out_bar[l] = NAN;
        if (g->out) g->out[l] = rho + p.a * rho * rho;
        if (g->out_dot) g->out_dot[l] = slope * rho_dot;
        if (g->parameters_bar) g->parameters_bar[l] += bar * rho * rho;
        for (int j = 0; j < n; ++j) {
            const double scale = -4 * bar * weight(j);
            const double change = 2 * p.a * rho_dot * gap(j) - 2 * slope * dot(j, g->r_dot);
            for (int k = at(j, 0); k <= at(j, 2); k += W) {
                if (g->r_bar) g->r_bar[k] = scale * slope * gap(j) * g->r[k];
                if (g->r_bar_dot) g->r_bar_dot[k] = scale * (slope * gap(j) * g->r_dot[k] + change * g->r[k]);
            }
        }
    }
    // Last, so that the sums are already spoiled.
    if (p.scratch_bytes > g->arena_size) return LD_ARENA_FULL;
    if (p.scratch_bytes > 0) g->arena[static_cast<int64_t>(p.scratch_bytes) - 1] = 1;
    return LD_OK;
}

}  // namespace

extern "C" LdKernel embedding_of_width(int width) {
    return width == 1 ? embedding<1> : width == 2 ? embedding<2> : width == 4 ? embedding<4> : embedding<8>;
}
