// Coulomb's law, damped and with its force shifted: Fennell and Gezelter, J. Chem. Phys. 124, 234104 (2006).
//   E(r) = q_i q_j (erfc(alpha r) / r - erfc(alpha R) / R + F (r - R)),   r < R
//   F = erfc(alpha R) / R^2 + 2 alpha / sqrt(pi) exp(-alpha^2 R^2) / R
// With SELF this is instead each charge's own energy, as LAMMPS's coul/dsf has it. Units are eV and angstrom.
// The charges are one for each species, or with LD_PAIR_VALUES those of the two atoms.
#include "kernel.hpp"

using namespace ld;

struct Parameters {
#ifndef LD_PAIR_VALUES
    double charges[LD_SPECIES];
#endif
    double alpha, cutoff, strength;
};

static double damped(double r, const Parameters& p) { return std::erfc(p.alpha * r) / r; }

static double tilt(const Parameters& p) {
    return (damped(p.cutoff, p) + M_2_SQRTPI * p.alpha * std::exp(-square(p.alpha * p.cutoff))) / p.cutoff;
}

static double offset(const Parameters& p) { return damped(p.cutoff, p) + tilt(p) * p.cutoff; }

#ifdef SELF
extern "C" double energy(int, const double*, const int*, int center, const double* parameters) {
    const Parameters& p = view<Parameters>(parameters);
    return -p.strength * square(p.charges[center]) * (offset(p) + M_2_SQRTPI * p.alpha) / 2;
}
#else
extern "C" void cutoffs(const double* parameters, double* reach) {
    const Parameters& p = view<Parameters>(parameters);
    LD_REQUIRE(p.cutoff > 0, "the cutoff must be positive");
    for (int pair = 0; pair < LD_SPECIES * LD_SPECIES; ++pair) reach[pair] = p.cutoff;
}

static double between(double r, double q_i, double q_j, const Parameters& p) {
    return p.strength * q_i * q_j * (damped(r, p) - offset(p) + tilt(p) * r);
}

#ifdef LD_PAIR_VALUES
static double pair(double r, double q_i, double q_j, const double* parameters) {
    return between(r, q_i, q_j, view<Parameters>(parameters));
}
#else
static double pair(double r, int a, int b, const double* parameters) {
    const Parameters& p = view<Parameters>(parameters);
    return between(r, p.charges[a], p.charges[b], p);
}
#endif

#include "pair.hpp"
#endif
