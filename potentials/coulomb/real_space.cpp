// The near part of Coulomb's law: what is left of 1 / r without the potential of a cloud of charge whose radius
// is the cutoff. Inside the cloud that potential is a polynomial in r^2. See engine/coulomb/cloud.py.
// The charges are one for each species, or with LD_PAIR_VALUES those of the two atoms.
#include "kernel.hpp"
#include "series.hpp"

struct Parameters {
#ifndef LD_PAIR_VALUES
    double charges[LD_SPECIES];
#endif
    double strength, potential[TERMS], cutoff;
};

static double screened(double r, const Parameters& p) {
    return 1 / r - series(p.potential, 2 / (p.cutoff * p.cutoff) * (r * r) - 1);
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
