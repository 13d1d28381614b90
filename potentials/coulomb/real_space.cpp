// The short-ranged part of Ewald's split of Coulomb's law, q_i q_j erfc(alpha r) / r. It fades out between
// `inner` and the cutoff, so that the energy has two continuous derivatives as pairs come and go.
// The charges are one for each species, or with LD_PAIR_VALUES those of the two atoms.
#include "fade.hpp"
#include "kernel.hpp"

struct Parameters {
#ifndef LD_PAIR_VALUES
    double charges[LD_SPECIES];
#endif
    double strength, alpha, inner, cutoff;
};

static double screened(double r, const Parameters& p) {
    return std::erfc(p.alpha * r) / r * fade((r - p.inner) * (1 / (p.cutoff - p.inner)));
}

#ifdef LD_PAIR_VALUES
static double pair(double r, double q_i, double q_j, const double* parameters) {
    const Parameters& p = ld::view<Parameters>(parameters);
    return p.strength * q_i * q_j * screened(r, p);
}
#else
static double pair(double r, int a, int b, const double* parameters) {
    const Parameters& p = ld::view<Parameters>(parameters);
    return p.strength * p.charges[a] * p.charges[b] * screened(r, p);
}
#endif

#include "pair.hpp"
