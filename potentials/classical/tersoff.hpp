// What the potentials of Tersoff's family share.
#pragma once
#include "kernel.hpp"

using namespace ld;

constexpr int S = LD_SPECIES;
constexpr double LOG_1E30 = 69.07755278982137;

// exp(x^m), for m = 1 or 3.
static double stretch(double x, double m) {
    const double exponent = m > 2 ? x * x * x : x;
    return std::exp(exponent < LOG_1E30 ? exponent : LOG_1E30);
}
