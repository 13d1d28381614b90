// Stillinger-Weber with derivatives worked out on paper: the code that ours has to beat.
//
//   E = sum_{i<j} phi(r_ij) + lambda epsilon sum_i sum_{j<k} g(r_ij) g(r_ik) (cos_jik - cos0)^2
//   phi(r) = A epsilon (B (sigma / r)^4 - 1) exp(sigma / (r - a sigma))
//   g(r) = exp(gamma sigma / (r - a sigma))
//
// It takes every short cut that a person would: one species, p = 4 and q = 0 built in, one division
// per neighbour, and no exp or division in the loop over triplets.
#include <algorithm>
#include <chrono>
#include <vector>

#include "kernel_abi.h"
#include "simd.hpp"

namespace {

struct Parameters {
    double epsilon, sigma, a, lambda, gamma, cos0, A, B;
};

// One neighbour of a centre. T is double, or Doubles for a centre in each lane.
template <class T>
struct Leg {
    T u[3];  // The unit vector to it.
    T inverse_r, g, g_slope, pair_slope;
    T sum;      // sum_k g_k (cos - cos0)^2
    T pull[3];  // sum_k g_k (cos - cos0) u_k
};

// Fills in all but the pair term, and returns 1 / (r - a sigma).
template <class T>
inline T start_leg(Leg<T>& leg, T x, T y, T z, const Parameters& p) {
    const T r = sqrt(x * x + y * y + z * z);
    // Closer to the cutoff than this, every term is under 1e-80. It keeps exp in its range.
    const T closest = T{} - 0.005 * p.sigma, distance = r - p.a * p.sigma;
    const T gap = distance < closest ? distance : closest;
    const T both = 1.0 / (r * gap), inverse_r = both * gap, inverse_gap = both * r;
    const T exponent = p.gamma * p.sigma * inverse_gap, g = exp(exponent);
    leg.u[0] = x * inverse_r, leg.u[1] = y * inverse_r, leg.u[2] = z * inverse_r;
    leg.inverse_r = inverse_r, leg.g = g, leg.g_slope = -g * exponent * inverse_gap;
    leg.pair_slope = leg.sum = leg.pull[0] = leg.pull[1] = leg.pull[2] = T{};
    return inverse_gap;
}

// Returns `share` of the pair energy, and sets its slope.
template <class T>
inline T pair_term(Leg<T>& leg, T inverse_gap, T share, const Parameters& p) {
    const T ratio = p.sigma * leg.inverse_r, square = ratio * ratio, repulsion = p.B * square * square;
    const T exponent = p.sigma * inverse_gap, scale = share * (p.A * p.epsilon) * exp(exponent);
    const T energy = scale * (repulsion - 1.0);
    leg.pair_slope = -4.0 * scale * repulsion * leg.inverse_r - energy * exponent * inverse_gap;
    return energy;
}

// Returns the three-body energy, and hands `emit` each leg's whole gradient.
template <class T, class Emit>
inline T finish(Leg<T>* legs, int n, const Parameters& p, Emit emit) {
    const double strength = p.lambda * p.epsilon;
    T energy{};
    for (int j = 0; j < n; ++j) {
        Leg<T> a = legs[j];
        for (int k = j + 1; k < n; ++k) {
            Leg<T>& b = legs[k];
            const T delta = a.u[0] * b.u[0] - p.cos0 + a.u[1] * b.u[1] + a.u[2] * b.u[2];
            const T on_a = b.g * delta, on_b = a.g * delta;
            a.sum += on_a * delta;
            b.sum += on_b * delta;
            for (int c = 0; c < 3; ++c) {
                a.pull[c] += on_a * b.u[c];
                b.pull[c] += on_b * a.u[c];
            }
        }
        energy += a.g * a.sum;
        const T across = 2.0 * strength * a.g * a.inverse_r;
        const T along = a.pair_slope + strength * a.g_slope * a.sum -
                        across * (a.pull[0] * a.u[0] + a.pull[1] * a.u[1] + a.pull[2] * a.u[2]);
        emit(j, along * a.u[0] + across * a.pull[0], along * a.u[1] + across * a.pull[1],
             along * a.u[2] + across * a.pull[2]);
    }
    return 0.5 * strength * energy;
}

template <class T>
inline void finish_gang(const LdGang* gang, Leg<T>* legs, int n, const Parameters& p, T pairs) {
    T* r_bar = reinterpret_cast<T*>(gang->r_bar);
    *reinterpret_cast<T*>(gang->out) = pairs + finish(legs, n, p, [r_bar](int j, T x, T y, T z) {
        r_bar[3 * j] = x, r_bar[3 * j + 1] = y, r_bar[3 * j + 2] = z;
    });
}

}  // namespace

extern "C" {

int sw_widened_width() { return W; }

// An LdKernel of width 1 that sets out and r_bar.
int32_t sw_scalar(const LdGang* gang) {
    const Parameters p = *reinterpret_cast<const Parameters*>(gang->parameters);
    const int n = gang->n[0];
    if (n * int64_t{sizeof(Leg<double>)} > gang->arena_size) return LD_ARENA_FULL;
    auto* legs = reinterpret_cast<Leg<double>*>(gang->arena);
    const double* r = gang->r;
    double pairs = 0.0;
    for (int j = 0; j < n; ++j)
        pairs += pair_term(legs[j], start_leg(legs[j], r[3 * j], r[3 * j + 1], r[3 * j + 2], p), 0.5, p);
    finish_gang(gang, legs, n, p, pairs);
    return LD_OK;
}

// The same, of width W.
int32_t sw_widened(const LdGang* gang) {
    const Parameters p = *reinterpret_cast<const Parameters*>(gang->parameters);
    const int n = *std::max_element(gang->n, gang->n + gang->lanes);
    if (n * int64_t{sizeof(Leg<Doubles>)} > gang->arena_size) return LD_ARENA_FULL;
    auto* legs = reinterpret_cast<Leg<Doubles>*>(gang->arena);
    const Doubles* r = reinterpret_cast<const Doubles*>(gang->r);
    const Doubles counts = __builtin_convertvector(*reinterpret_cast<const Ints*>(gang->n), Doubles);
    const Doubles zero{}, one = zero + 1.0;
    Doubles pairs{};
    for (int j = 0; j < n; ++j) {
        // A lane past its own count gets a harmless neighbour of weight 0.
        const auto live = counts > double(j);
        Leg<Doubles> leg;
        const Doubles inverse_gap =
            start_leg(leg, live ? r[3 * j] : one, live ? r[3 * j + 1] : one, live ? r[3 * j + 2] : one, p);
        pairs += pair_term(leg, inverse_gap, live ? 0.5 * one : zero, p);
        leg.g = live ? leg.g : zero;
        legs[j] = leg;
    }
    finish_gang(gang, legs, n, p, pairs);
    return LD_OK;
}

// A whole scalar force routine, as it stands in a hand-written MD code. Atom i's candidates, skin
// included, are entries first[i] to first[i + 1] of `other`, which indexes `positions`. Those past
// `atoms` are periodic images: positions[e] is that of atom owner[e], moved by shift[e].
// Each pair term is evaluated once, from one end. Returns the energy.
double sw_forces(int atoms, int images, double (*positions)[3], const int32_t* owner, const double (*shift)[3],
                 const int32_t* first, const int32_t* other, const double* parameters, double (*forces)[3]) {
    const Parameters p = *reinterpret_cast<const Parameters*>(parameters);
    const double cutoff2 = p.a * p.sigma * p.a * p.sigma;
    int most = 0;
    for (int i = 0; i < atoms; ++i) most = std::max(most, first[i + 1] - first[i]);
    struct Near {
        double x, y, z;
        int atom;
    };
    std::vector<Near> near(most + 1);
    std::vector<Leg<double>> legs(most);
    for (int e = atoms; e < atoms + images; ++e)
        for (int c = 0; c < 3; ++c) positions[e][c] = positions[owner[e]][c] + shift[e][c];
    std::fill_n(forces[0], 3 * atoms, 0.0);

    double energy = 0.0;
    for (int i = 0; i < atoms; ++i) {
        int n = 0;
        for (int k = first[i]; k < first[i + 1]; ++k) {
            const double* to = positions[other[k]];
            const double x = to[0] - positions[i][0], y = to[1] - positions[i][1], z = to[2] - positions[i][2];
            near[n] = {x, y, z, owner[other[k]]};
            n += x * x + y * y + z * z < cutoff2;  // Without a branch, which would be mispredicted.
        }
        for (int j = 0; j < n; ++j) {
            const double inverse_gap = start_leg(legs[j], near[j].x, near[j].y, near[j].z, p);
            if (near[j].atom >= i) energy += pair_term(legs[j], inverse_gap, near[j].atom == i ? 0.5 : 1.0, p);
        }
        double fx = 0.0, fy = 0.0, fz = 0.0;
        energy += finish(legs.data(), n, p, [&](int j, double x, double y, double z) {
            double* force = forces[near[j].atom];
            force[0] -= x, force[1] -= y, force[2] -= z;
            fx += x, fy += y, fz += z;
        });
        forces[i][0] += fx, forces[i][1] += fy, forces[i][2] += fz;
    }
    return energy;
}

// The seconds that `repeats` passes of any kernel over packed gangs take, or -1 if it fails.
double time_gangs(LdKernel kernel, const LdGang* gangs, int count, int repeats) {
    const auto start = std::chrono::steady_clock::now();
    for (int repeat = 0; repeat < repeats; ++repeat)
        for (int g = 0; g < count; ++g)
            if (kernel(gangs + g) != LD_OK) return -1.0;
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // extern "C"
