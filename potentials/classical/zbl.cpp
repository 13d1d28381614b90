// ZBL as a pair term. It is LAMMPS's overlay, unless the macro CHARGES gives the atomic numbers.
// Then it is a network's core, which fades over the outer half of each pair's own range.
#include "kernel.hpp"
#include "zbl.hpp"

using namespace ld;
using namespace zbl;

constexpr int S = LD_SPECIES;

#ifdef CHARGES
static double range(const double* parameters, int a, int b) {
    constexpr double MOST[] = {LONGEST};
    const double outer = parameters[a * S + b];
    LD_REQUIRE(outer > 0 && outer <= MOST[a * S + b], "repulsion must be positive and within the descriptor's cutoff");
    return outer;
}

static Pair made(const double* parameters, int a, int b) {
    constexpr double Z[] = {CHARGES};
    return switched(Z[a], Z[b], 0.5 * parameters[a * S + b], parameters[a * S + b]);
}
#else
struct Parameters {
    double inner, outer, Z_i[S][S], Z_j[S][S];
};

static double range(const double* parameters, int, int) {
    const Parameters& p = view<Parameters>(parameters);
    LD_REQUIRE(p.inner > 0, "zbl.inner must be positive");
    LD_REQUIRE(p.inner <= p.outer, "zbl.inner must not exceed zbl.outer");
    return p.outer;
}

static Pair made(const double* parameters, int a, int b) {
    const Parameters& p = view<Parameters>(parameters);
    return switched(p.Z_i[a][b], p.Z_j[a][b], p.inner, p.outer);
}
#endif

extern "C" void cutoffs(const double* parameters, double* reach) {
    for (int a = 0; a < S; ++a)
        for (int b = 0; b < S; ++b) reach[a * S + b] = std::fmax(range(parameters, a, b), range(parameters, b, a));
}

// The parameters have an entry for each order of two species.
static double pair(double r, int a, int b, const double* parameters) {
    const double first = repulsion(made(parameters, a, b), r);
    return a == b ? first : 0.5 * (first + repulsion(made(parameters, b, a), r));
}

#include "pair.hpp"
