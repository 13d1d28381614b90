// The spectral neighbour analysis potential, Thompson et al., J. Comput. Phys. 285, 316 (2015), with
// the quadratic term of Wood and Thompson, J. Chem. Phys. 148, 241721 (2018):
//   E_i = beta_0 + beta . B + 1/2 B . alpha . B
// B is the atom's bispectrum. Energies in eV, lengths in angstrom. The macros QUADRATIC and INNER
// say which of the optional parameters the model has.
#include "../descriptors/bispectrum.hpp"

using namespace ld;

constexpr int S = LD_SPECIES;
constexpr int K = bispectrum::COMPONENTS;

struct Parameters {
    double rcutfac, rfac0, rmin0, radii[S], weights[S], beta[S][1 + K];
#if QUADRATIC
    double alpha[S][K * (K + 1) / 2];  // The upper triangle, row by row.
#endif
#if INNER
    double sinner[S], dinner[S];
#endif
};

extern "C" void cutoffs(const double* parameters, double* reach) {
    const Parameters& p = view<Parameters>(parameters);
    LD_REQUIRE(p.rcutfac > 0, "rcutfac must be positive");
    for (int i = 0; i < S; ++i) {
        LD_REQUIRE(p.radii[i] > 0, "radii must be positive");
        LD_REQUIRE(p.rmin0 < 2 * p.rcutfac * p.radii[i], "rmin0 must be below the shortest cutoff");
#if INNER
        LD_REQUIRE(p.dinner[i] >= 0, "dinner must not be negative");
#endif
        for (int j = 0; j < S; ++j) reach[i * S + j] = p.rcutfac * (p.radii[i] + p.radii[j]);
    }
}

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    const Parameters& p = view<Parameters>(parameters);
    const auto pair_of = [&](int s) {
        bispectrum::Pair pair{p.rcutfac * (p.radii[center] + p.radii[s]), p.weights[s], 0.0, 0.0};
#if INNER
        pair.s_inner = 0.5 * (p.sinner[center] + p.sinner[s]);
        pair.d_inner = 0.5 * (p.dinner[center] + p.dinner[s]);
#endif
        return pair;
    };
    const double* beta = p.beta[center];
    double sum = beta[0];

#if QUADRATIC
    double B[K];
    bispectrum::components(n, r, species, center, p.rfac0, p.rmin0, pair_of, [&](int k, double B_k) { B[k] = B_k; });
    for (int k = 0; k < K; ++k) {
        const double* row = p.alpha[center] + k * (2 * K - k - 1) / 2;
        double factor = beta[1 + k] + 0.5 * row[k] * B[k];
        for (int l = k + 1; l < K; ++l) factor += row[l] * B[l];
        sum += factor * B[k];
    }
#else
    bispectrum::components(n, r, species, center, p.rfac0, p.rmin0, pair_of,
                           [&](int k, double B_k) { sum += beta[1 + k] * B_k; });
#endif
    return sum;
}
