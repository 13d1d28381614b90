// Whether an atom lies within what a model was trained on. libdescriptor/calculators/envelope.py has the meanings.
#ifndef LIBDESCRIPTOR_ENVELOPE_HPP
#define LIBDESCRIPTOR_ENVELOPE_HPP

#include "kernel.hpp"

namespace ld::neural {

template <int S, int WIDTH>
struct Limits {
    double elements, squared_distance[S][S], squared_excess[S];
    double scale[S][WIDTH], shift[S][WIDTH];  // They take each column's range to [-1, 1].
};

template <int S, int WIDTH>
struct Envelope {
    double watch;  // Which of the limits hold. With 2, none do.
    Limits<S, WIDTH> limits[2];
};

template <int S, int WIDTH>
void check_neighbors(const Limits<S, WIDTH>& limits, int n, const double* r, const int* species, int center) {
    constexpr double NONE = 1e300;
    double nearest[S];
    for (int b = 0; b < S; ++b) nearest[b] = NONE;
    for (int j = 0; j < n; ++j) {
        const double square = dot(neighbor(r, j), neighbor(r, j));
        double& least = nearest[S > 1 ? species[j] : 0];
        least = square < least ? square : least;
    }
    double elements = 0, too_close = 0;
    for (int b = 0; b < S; ++b) {
        elements += b == center || nearest[b] < NONE ? 1.0 : 0.0;
        too_close += nearest[b] < limits.squared_distance[center][b] ? 1.0 : 0.0;
    }
    if (too_close > 0) throw Extrapolation{"a neighbour is closer than such a pair ever was"};
    if (S > 1 && elements > limits.elements) throw Extrapolation{"it is among more elements than any atom was"};
}

template <int S, int WIDTH>
void check_columns(const Limits<S, WIDTH>& limits, int center, const double* G) {
    const double *scale = limits.scale[center], *shift = limits.shift[center];
    const auto excess = [=](int i) {
        const double x = std::fabs(scale[i] * G[i] + shift[i]) - 1.0;
        return square(x > 0.0 ? x : 0.0);
    };
    // Several sums, so that each addition need not wait for the last.
    constexpr int SUMS = 4, WHOLE = WIDTH - WIDTH % SUMS;
    double sums[SUMS] = {}, total = 0;
    for (int i = 0; i < WHOLE; i += SUMS)
        for (int k = 0; k < SUMS; ++k) sums[k] += excess(i + k);
    for (int i = WHOLE; i < WIDTH; ++i) total += excess(i);
    for (int k = 0; k < SUMS; ++k) total += sums[k];
    if (total > limits.squared_excess[center]) throw Extrapolation{"no atom had surroundings like these"};
}

template <int S, int WIDTH>
void check_envelope(const double* parameters, int n, const double* r, const int* species, int center, const double* G) {
    const auto& envelope = view<Envelope<S, WIDTH>>(parameters);
    if (envelope.watch > 1) return;
    const Limits<S, WIDTH>& limits = envelope.limits[envelope.watch > 0 ? 1 : 0];
    check_neighbors(limits, n, r, species, center);
    if (n > 0) check_columns(limits, center, G);
}

}  // namespace ld::neural

#endif
