// The layers of a feed-forward network, as PyTorch defines them. `w` points at a layer's own numbers.
#ifndef LIBDESCRIPTOR_NETWORK_HPP
#define LIBDESCRIPTOR_NETWORK_HPP

#include "descriptor.hpp"

namespace ld::network {

// ROWS outputs at once, so that each x[i] is loaded once for all of them.
template <int IN, int ROWS>
void linear_rows(const double* weight, const double* bias, const double* x, double* y) {
    double sum[ROWS] = {};
    for (int i = 0; i < IN; ++i)
        for (int k = 0; k < ROWS; ++k) sum[k] += weight[k * IN + i] * x[i];
    for (int k = 0; k < ROWS; ++k) y[k] = sum[k] + bias[k];
}

template <int IN, int OUT>
void product(const double* w, const double* bias, const double* x, double* y) {
    constexpr int ROWS = 8, WHOLE = OUT - OUT % ROWS;
    for (int o = 0; o < WHOLE; o += ROWS) linear_rows<IN, ROWS>(w + o * IN, bias + o, x, y + o);
    if constexpr (WHOLE < OUT) linear_rows<IN, OUT - WHOLE>(w + WHOLE * IN, bias + WHOLE, x, y + WHOLE);
}

// w is weight[OUT][IN], then bias[OUT].
template <int OUT, int IN>
void linear(const double* w, const double* x, double* y) {
    product<IN, OUT>(w, w + OUT * IN, x, y);
}

// Independent linear layers side by side. w is weight[COUNT][OUT][IN], then bias[COUNT][OUT].
template <int COUNT, int OUT, int IN>
void blocks(const double* w, const double* x, double* y) {
    const double* bias = w + COUNT * OUT * IN;
    for (int b = 0; b < COUNT; ++b) product<IN, OUT>(w + b * OUT * IN, bias + b * OUT, x + b * IN, y + b * OUT);
}

// w is weight[SIZE], then bias[SIZE].
template <int SIZE>
void scale(const double* w, const double* x, double* y) {
    for (int i = 0; i < SIZE; ++i) y[i] = w[i] * x[i] + w[SIZE + i];
}

inline double tanh(double x) { return std::tanh(x); }

// The limit keeps exp finite, and changes no result by as much as 1e-130.
inline double sigmoid(double x) { return 1.0 / (1.0 + std::exp(x > -300.0 ? -x : 300.0)); }

inline double silu(double x) { return x * sigmoid(x); }

inline double softplus(double x, double beta, double threshold) {
    return beta * x > threshold ? x : std::log1p(std::exp(beta * x)) / beta;
}

inline double mish(double x) { return x * std::tanh(softplus(x, 1.0, 40.0)); }

inline double leaky_relu(double x, double slope) { return x > 0.0 ? x : slope * x; }

// ELU, CELU and SELU.
inline double elu(double x, double above, double below, double rate) {
    return x > 0.0 ? above * x : below * std::expm1(rate * x);
}

inline double gelu(double x) { return 0.5 * x * (1.0 + std::erf(x * M_SQRT1_2)); }

inline double gelu_tanh(double x) {
    return 0.5 * x * (1.0 + std::tanh(M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x)));
}

}  // namespace ld::network

#endif
