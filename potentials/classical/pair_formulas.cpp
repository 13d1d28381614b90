// The pair potentials that LAMMPS gives as formulas, with a cutoff for each pair of species:
//   LJ     4 epsilon ((sigma / r)^12 - (sigma / r)^6)
//   MORSE  D0 (exp(-2 alpha (r - r0)) - 2 exp(-alpha (r - r0)))
//   BUCK   A exp(-r / rho) - C / r^6
//   BORN   A exp((sigma - r) / rho) - C / r^6 + D / r^8
// Energies in eV, lengths in angstrom. One of those macros is defined. With SHIFT the energy is 0 at the
// cutoff. A pair whose cutoff is 0 has no energy.
#include "kernel.hpp"

using namespace ld;

constexpr int S = LD_SPECIES;
using Matrix = double[S][S];

#if defined(LJ)
struct Parameters {
    Matrix epsilon, sigma, cutoff;
};

static double formula(double r, int a, int b, const Parameters& p) {
    const double s2 = square(p.sigma[a][b]), s6 = s2 * s2 * s2, attraction = 4 * p.epsilon[a][b] * s6;
    const double u3 = std::pow(1 / (r * r), 3);
    return (attraction * s6 * u3 - attraction) * u3;
}
#elif defined(MORSE)
struct Parameters {
    Matrix D0, alpha, r0, cutoff;
};

static double formula(double r, int a, int b, const Parameters& p) {
    const double decay = std::exp(-p.alpha[a][b] * (r - p.r0[a][b]));
    return p.D0[a][b] * decay * (decay - 2);
}
#elif defined(BUCK)
struct Parameters {
    Matrix A, rho, C, cutoff;
};

static double formula(double r, int a, int b, const Parameters& p) {
    const double u = 1 / (r * r);
    return p.A[a][b] * std::exp(-r / p.rho[a][b]) - p.C[a][b] * u * u * u;
}
#elif defined(BORN)
struct Parameters {
    Matrix A, rho, sigma, C, D, cutoff;
};

static double formula(double r, int a, int b, const Parameters& p) {
    const double u = 1 / (r * r);
    return p.A[a][b] * std::exp((p.sigma[a][b] - r) / p.rho[a][b]) + (p.D[a][b] * u - p.C[a][b]) * u * u * u;
}
#endif

extern "C" void cutoffs(const double* parameters, double* reach) {
    const Parameters& p = view<Parameters>(parameters);
    for (int a = 0; a < S; ++a) {
        for (int b = 0; b < S; ++b) {
            LD_REQUIRE(p.cutoff[a][b] >= 0, "a cutoff must not be negative");
#if defined(BUCK) || defined(BORN)
            LD_REQUIRE(p.rho[a][b] > 0, "rho must be positive");
#endif
            reach[a * S + b] = p.cutoff[a][b];
        }
    }
}

static double pair(double r, int a, int b, const double* parameters) {
    const Parameters& p = view<Parameters>(parameters);
    const double cutoff = p.cutoff[a][b];
    return formula(r, a, b, p) - (SHIFT && cutoff > 0 ? formula(cutoff, a, b, p) : 0.0);
}

#include "pair.hpp"
