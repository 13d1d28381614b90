// The screened nuclear repulsion of Ziegler, Biersack and Littmark, The Stopping and Range of Ions in
// Matter (1985), with the switch that LAMMPS adds:
//   E(r) = Z_i Z_j e^2 / (4 pi epsilon0 r) sum_k c_k exp(-d_k r / a),   a = 0.4685 / (Z_i^0.23 + Z_j^0.23)
//   S(r) = C + A t^3 + B t^4,   t = max(r - inner, 0)
// Energies in eV, lengths in angstrom.
#ifndef LIBDESCRIPTOR_ZBL_HPP
#define LIBDESCRIPTOR_ZBL_HPP

#include <cmath>

namespace zbl {

constexpr double COULOMB = 14.399645;
constexpr double WEIGHTS[4] = {0.18175, 0.50986, 0.28022, 0.02817};
constexpr double DECAYS[4] = {3.19980, 0.94229, 0.40290, 0.20162};

struct Pair {
    double inner, outer, strength, inverse_a, A, B, C;
};

// A pair with a charge of 0 has no repulsion.
inline Pair switched(double Z_i, double Z_j, double inner, double outer) {
    if (Z_i <= 0 || Z_j <= 0) return {};
    const double strength = COULOMB * Z_i * Z_j, inverse_a = (std::pow(Z_i, 0.23) + std::pow(Z_j, 0.23)) / 0.4685;
    // S is defined as the polynomial that cancels E0 + E1 x + E2 x^2 / 2, the start of E's series at `outer`.
    double E0 = 0.0, E1 = 0.0, E2 = 0.0;
    for (int k = 0; k < 4; ++k) {
        const double term = strength * WEIGHTS[k] * std::exp(-DECAYS[k] * inverse_a * outer) / outer;
        const double rate = DECAYS[k] * inverse_a + 1 / outer;
        E0 += term;
        E1 -= term * rate;
        E2 += term * (rate * rate + 1 / (outer * outer));
    }
    const double w = outer - inner;
    if (w <= 0) return {inner, outer, strength, inverse_a, 0.0, 0.0, -E0 + w * E1 / 2};
    return {inner, outer, strength, inverse_a, (w * E2 - 3 * E1) / (3 * w * w), (2 * E1 - w * E2) / (4 * w * w * w),
            -E0 + w * E1 / 2 - w * w * E2 / 12};
}

inline double repulsion(const Pair& p, double r) {
    if (r >= p.outer) return 0.0;
    double screening = 0.0;
    for (int k = 0; k < 4; ++k) screening += WEIGHTS[k] * std::exp(-DECAYS[k] * p.inverse_a * r);
    const double t = r > p.inner ? r - p.inner : 0.0;
    return p.strength * screening / r + p.C + t * t * t * (p.A + p.B * t);
}

}  // namespace zbl

#endif
