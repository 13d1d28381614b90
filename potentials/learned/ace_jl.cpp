// ACE with the orthogonal polynomials and the pair potential of ACE.jl. Dusson et al., J. Comput. Phys. 454,
// 110946 (2022):
//
//   x   = ((1 + r0) / (1 + r))^p
//   P_0 = A_0 (x - xl)^pl (x - xr)^pr,   P_k = (A_k x + B_k) P_k-1 + C_k P_k-2,   R_nl = g_n = P_n
//
// The pair potential is a sum of PAIR_SIZE such functions, and below ri it is e0 + B exp(-A (r / ri - 1)) ri / r.
#include "ace.hpp"

using namespace ace;

template <int SIZE>
struct Recurrence {
    double p, r0, xl, xr, pl, pr, A[SIZE], B[SIZE], C[SIZE];
};

struct Wall {
    double ri, e0, A, B;
};

struct Bases {
    double cutoff;
    Recurrence<H> radial[S][S];
#if PAIR_SIZE
    Recurrence<PAIR_SIZE> pair;
    Wall walls[S][S];
#endif
};

struct Fitted {
#if PAIR_SIZE
    double pair_coefficients[S][S][PAIR_SIZE];
#endif
    Embedding embedding;
    Bases bases;
};

struct Parameters {
    double coefficients[FUNCTIONS][P];
    Fitted rest;
    Constants constants;
};

struct Derived {
    Fitted rest;
    Expansion expansion;
};

extern "C" const int derived_size = ld::size_in_doubles<Derived>;

extern "C" void cutoffs(const double* parameters, double* reach) {
    for (int i = 0; i < S * S; ++i) reach[i] = ld::view<Parameters>(parameters).rest.bases.cutoff;
}

extern "C" void prepare(const double* parameters, double* derived) {
    const Parameters& p = ld::view<Parameters>(parameters);
    Derived& d = ld::view<Derived>(derived);
    d.rest = p.rest;
    ace::prepare(p.coefficients, p.constants, [](int, int, int k, int i) { return k == i ? 1.0 : 0.0; }, d.expansion);
}

template <int SIZE>
static void radial(const Recurrence<SIZE>& b, double r, double* h) {
    const double x = std::pow((1.0 + b.r0) / (1.0 + r), b.p);
    const bool is_outside = (x < b.xl && b.pl > 0) || (x > b.xr && b.pr > 0);
    h[0] = is_outside ? 0.0 : b.A[0] * std::pow(x - b.xl, b.pl) * std::pow(x - b.xr, b.pr);
    for (int k = 1; k < SIZE; ++k) h[k] = (b.A[k] * x + b.B[k]) * h[k - 1] + (k > 1 ? b.C[k] * h[k - 2] : 0.0);
}

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    const auto& [p, expansion] = ld::view<Derived>(parameters);
    const auto copy = []<int l>(int, int i, const double* s, double* A) {
        for (int m = 0; m <= 2 * l; ++m) A[m] += s[m * DEGREES[l].functions + i];
    };
    const auto own_radial = [&](int b, double r_j, double* h) { radial(p.bases.radial[center][b], r_j, h); };
    double rho[P] = {}, pairs = 0.0;
    densities(n, r, species, center, expansion, own_radial, copy, rho);
#if PAIR_SIZE
    for (int j = 0; j < n; ++j) {
        const double r_j = ld::norm(ld::neighbor(r, j));
        const Wall& wall = p.bases.walls[center][species[j]];
        if (r_j > wall.ri) {
            double h[PAIR_SIZE];
            radial(p.bases.pair, r_j, h);
            for (int k = 0; k < PAIR_SIZE; ++k) pairs += p.pair_coefficients[center][species[j]][k] * h[k];
        } else {
            pairs += wall.e0 + wall.B * std::exp(wall.A * (1.0 - r_j / wall.ri)) * wall.ri / r_j;
        }
    }
#endif
    return with_core(p.embedding, center, embedded(expansion, center, rho), 0.5 * pairs);
}
