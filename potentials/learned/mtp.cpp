// The moment tensor potential of Shapeev, Multiscale Model. Simul. 14, 1153 (2016), for several species as in
// Novikov et al., Mach. Learn.: Sci. Technol. 2, 025002 (2021):
//
//   f_mu(j)   = scaling sum_k radial_coeffs[center][species_j][mu][k] Q_k(r_j)
//   M_mu,abc  = sum_j f_mu(j) x^a y^b z^c,   where (x, y, z) is the unit vector to j
//   E         = species_coeffs[center] + sum_alpha moment_coeffs[alpha] B_alpha
//
// Each B is a contraction of the moments M, and so a polynomial in them. Energies in eV, lengths in angstrom.
#include "polynomials.hpp"

using namespace ld;

enum Envelope { NONE, SQUARE, SHAPEEV };

// Q_k = (slope x + offset) Q_k-1 + below Q_k-2, from Q_0 = offset * envelope.
struct Step {
    double slope, offset, below;
};

#include "mtp_tables.hpp"

constexpr int S = LD_SPECIES;

struct Parameters {
    double scaling, min_dist, max_dist, radial_coeffs[S][S][FUNCTIONS][K], species_coeffs[S];
    double moment_coeffs[SCALARS][1], factors[polynomials::SHARE_COUNT][1];
};

struct Derived {
    double min_dist, max_dist, radial[S][S][FUNCTIONS][K], species_coeffs[S], weights[polynomials::WEIGHTS][1];
};

extern "C" const int derived_size = size_in_doubles<Derived>;

extern "C" void cutoffs(const double* parameters, double* reach) {
    const Parameters& p = view<Parameters>(parameters);
    LD_REQUIRE(p.max_dist > 0, "max_dist must be positive");
    LD_REQUIRE(p.min_dist < p.max_dist, "min_dist must be below max_dist");
    for (int i = 0; i < S * S; ++i) reach[i] = p.max_dist;
}

extern "C" void prepare(const double* parameters, double* derived) {
    const Parameters& p = view<Parameters>(parameters);
    Derived& d = view<Derived>(derived);
    d.min_dist = p.min_dist;
    d.max_dist = p.max_dist;
    for (int a = 0; a < S; ++a) {
        d.species_coeffs[a] = p.species_coeffs[a];
        for (int b = 0; b < S; ++b)
            for (int mu = 0; mu < FUNCTIONS; ++mu)
                for (int k = 0; k < K; ++k) d.radial[a][b][mu][k] = p.scaling * p.radial_coeffs[a][b][mu][k];
    }
    for (auto& weight : d.weights) weight[0] = 0.0;
    polynomials::add_weights(p.moment_coeffs, p.factors, d.weights);
}

static void radial_basis(const Derived& p, double r, double* Q) {
    if (REPULSIVE && r < p.min_dist) r = p.min_dist;
    const double x = SCALED ? (2.0 * r - p.min_dist - p.max_dist) / (p.max_dist - p.min_dist) : r;
    Q[0] = STEPS[0].offset;
    if (ENVELOPE != NONE) Q[0] *= square(p.max_dist - r);
    if (ENVELOPE == SHAPEEV) Q[0] *= square(p.min_dist / (p.max_dist - p.min_dist) / r);
    for (int k = 1; k < K; ++k) {
        const Step& step = STEPS[k];
        Q[k] = (step.offset ? step.slope * x + step.offset : step.slope * x) * Q[k - 1];
        if (step.below) Q[k] += step.below * Q[k - 2];
    }
}

// How many monomials in three variables have less than this degree.
constexpr int below_degree(int degree) { return degree * (degree + 1) * (degree + 2) / 6; }

// 1; x, y, z; xx, xy, xz, yy, yz, zz ...
static void monomials(const Vector& u, double* power) {
    power[0] = 1.0;
    polynomials::for_each_below<DEGREE>([&]<int D>() {
        constexpr int from = below_degree(D), to = below_degree(D + 1), count = to - from;
        for (int i = 0; i < count; ++i) power[to + i] = u.x * power[from + i];
        for (int i = 0; i <= D; ++i) power[to + count + i] = u.y * power[to - 1 - D + i];
        power[to + count + D + 1] = u.z * power[to - 1];
    });
}

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    const Derived& p = view<Derived>(parameters);
    double V[polynomials::SIZE] = {}, E = p.species_coeffs[center];
    for (int j = 0; j < n; ++j) {
        const Vector d = neighbor(r, j);
        const double r_j = norm(d);
        double Q[K], power[below_degree(DEGREE + 1)];
        radial_basis(p, r_j, Q);
        monomials(d / r_j, power);
        polynomials::for_each_below<FUNCTIONS>([&]<int MU>() {
            const double* c = p.radial[center][species[j]][MU];
            double f = c[0] * Q[0];
            for (int k = 1; k < K; ++k) f += c[k] * Q[k];
            for (int i = 0; i < FIRST_MOMENT[MU + 1] - FIRST_MOMENT[MU]; ++i) V[FIRST_MOMENT[MU] + i] += f * power[i];
        });
        if (WALL && r_j < p.min_dist) E += 1e4 * (std::exp(10.0 * (1.0 - r_j)) - std::exp(10.0 * (1.0 - p.min_dist)));
    }
    polynomials::evaluate(0, V, p.weights, &E);
    return E;
}
