// ACE with the radial functions and core repulsions of pacemaker and FitSNAP. Bochkarev et al.,
// Phys. Rev. Materials 6, 013804 (2022). The macro FITTED_RADIALS is 0 where R_nl is g_n.
#include "ace.hpp"
#include "zbl.hpp"

using namespace ace;

struct Bonds {
    double rcut[S][S], dcut[S][S], radparameters[S][S], prehc[S][S], lambdahc[S][S], rcut_in[S][S], dcut_in[S][S];
};

struct Parameters {
    double coefficients[FUNCTIONS][P];
#if FITTED_RADIALS
    double radcoefficients[S][S][N_MAX][L_FILE][K];
#endif
    Embedding embedding;
    Bonds bonds;
    Constants constants;
};

struct Derived {
    Embedding embedding;
    Bonds bonds;
    double core_reach[S][S], mixing[S][S][ROWS][H];
    Expansion expansion;
};

extern "C" const int derived_size = ld::size_in_doubles<Derived>;

extern "C" void cutoffs(const double* parameters, double* reach) {
    const Bonds& p = ld::view<Parameters>(parameters).bonds;
    for (int a = 0; a < S; ++a)
        for (int b = 0; b < S; ++b) {
            LD_REQUIRE(p.rcut[a][b] > 0, "rcut must be positive");
            LD_REQUIRE(p.dcut[a][b] >= 0, "dcut must not be negative");
            LD_REQUIRE(p.dcut_in[a][b] >= 0, "dcut_in must not be negative");
            reach[a * S + b] = p.rcut[a][b];
        }
}

// Beyond this distance the core has no effect.
static double core_reach(const Bonds& p, int a, int b) {
    if (CORE == ZBL) return p.rcut_in[a][b];
    const double decay = std::fabs(p.lambdahc[a][b]), end = CORE == DISTANCE ? p.rcut_in[a][b] : p.rcut[a][b];
    return !(std::fabs(p.prehc[a][b]) > 0.0) ? 0.0 : decay * end * end > 50.0 ? std::sqrt(50.0 / decay) : end;
}

extern "C" void prepare(const double* parameters, double* derived) {
    const Parameters& p = ld::view<Parameters>(parameters);
    Derived& d = ld::view<Derived>(derived);
    const auto to_h = [](int a, int b, int k, int i) { return TO_H[BASES[a][b] * K + k][i]; };
    d.embedding = p.embedding;
    d.bonds = p.bonds;
    ace::prepare(p.coefficients, p.constants, to_h, d.expansion);
    for (int a = 0; a < S; ++a)
        for (int b = 0; b < S; ++b) {
            d.core_reach[a][b] = std::fmax(core_reach(p.bonds, a, b), 0.0);
            for (int row = 0; row < ROWS; ++row)
                for (int i = 0; i < H; ++i) {
#if FITTED_RADIALS
                    double sum = 0.0;
                    for (int k = 0; k < K; ++k) sum += p.radcoefficients[a][b][ROW_N[row]][ROW_L[row]][k] * to_h(a, b, k, i);
                    d.mixing[a][b][row][i] = sum;
#else
                    d.mixing[a][b][row][i] = to_h(a, b, ROW_N[row], i);
#endif
                }
        }
}

// Every basis is spanned by functions that follow Chebyshev's recurrence, h_k = 2x h_k-1 - h_k-2.
static void radial(const Bonds& p, int a, int b, double r, double* h) {
    const double rcut = p.rcut[a][b], lambda = p.radparameters[a][b], theta = M_PI / rcut * r;
    const auto is = [&](Basis basis) { return (HAS_BASIS >> basis & 1) && (HAS_BASIS == 1 << basis || BASES[a][b] == basis); };
    double x = 1.0 - r / rcut, first = 1.0;
    if (is(CHEB_EXP_COS)) {
        const double last = std::exp(-lambda), start = rcut - p.dcut[a][b];
        x = 1.0 - 2.0 / (1.0 - last) * (std::exp(-lambda / rcut * r) - last);
        first = 0.5 + 0.5 * std::cos(theta);
        if (r > start && start < rcut) first *= 0.5 + 0.5 * std::cos(M_PI * (r - start) / p.dcut[a][b]);
    } else if (is(CHEB_POW)) {
        x = 1.0 - 2.0 * std::pow(std::fmax(x, 0.0), lambda);
    } else if (is(S_BESSEL)) {
        x = std::cos(theta);
        first = std::sin(theta) / r * (1.0 / std::sqrt(rcut));
    }
    if (CORE == DISTANCE && r < p.rcut_in[a][b]) first *= 1.0 - fade(r, p.rcut_in[a][b], p.dcut_in[a][b]);
    if (CORE == DENSITY && r <= p.rcut_in[a][b] - p.dcut_in[a][b]) first = 0.0;
    h[0] = first;
    h[1] = (is(S_BESSEL) ? 2.0 * x : x) * first;
    for (int k = 2; k < H; ++k) h[k] = 2.0 * x * h[k - 1] - h[k - 2];
}

static double repulsion(const Bonds& p, int a, int b, double r) {
    const double decay = std::exp(-std::fabs(p.lambdahc[a][b]) * r * r);
    const double plain = std::fabs(p.prehc[a][b]) * decay / r * (0.5 + 0.5 * std::cos(M_PI * r / p.rcut[a][b]));
    return CORE == DISTANCE ? plain * fade(r, p.rcut_in[a][b], p.dcut_in[a][b]) : plain;
}

// One atom's half of the screened nuclear repulsion, which is switched off twice over the last dcut.
static double nuclear_repulsion(const Bonds& p, int a, int b, double r) {
    const double rcut = p.rcut[a][b], width = p.dcut[a][b];
    const zbl::Pair pair = zbl::switched(CHARGES[a], CHARGES[b], rcut - width, rcut);
    return 0.5 * (14.399645351950543 / zbl::COULOMB) * p.prehc[a][b] * zbl::repulsion(pair, r) * fade(r, rcut, width);
}

// The neighbour that is deepest inside its inner cutoff decides how far ZBL takes the expansion's place.
static double with_nuclei(int n, const double* r, const int* species, int center, const Bonds& p, double E_ace) {
    double core = 0.0, least = 1e300, width = 0.0;
    for (int j = 0; j < n; ++j) {
        const int b = species[j];
        const double r_j = ld::norm(ld::neighbor(r, j)), gap = r_j - p.rcut_in[center][b] + p.dcut_in[center][b];
        core += nuclear_repulsion(p, center, b, r_j);
        if (gap < least) least = gap, width = p.dcut_in[center][b];
    }
    return core + (E_ace - core) * fade(width - least, width, width);
}

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    const Derived& p = ld::view<Derived>(parameters);
    const auto mix = [&]<int l>(int b, int i, const double* s, double* A) {
        constexpr Degree own = DEGREES[l];
        double sum[2 * l + 1] = {};
        for (int k = 0; k < own.functions; ++k)
            for (int m = 0; m <= 2 * l; ++m) sum[m] += p.mixing[center][b][own.row + i][k] * s[m * own.functions + k];
        for (int m = 0; m <= 2 * l; ++m) A[m] += sum[m];
    };
    double rho[P] = {};
    densities(n, r, species, center, p.expansion, [&](int b, double r_j, double* h) { radial(p.bonds, center, b, r_j, h); }, mix, rho);
    const double E_ace = embedded(p.expansion, center, rho);

    double core = 0.0;
    int close = 0;
    for (int j = 0; j < n; ++j) {
        const ld::Vector d = ld::neighbor(r, j);
        if (ld::dot(d, d) >= ld::square(p.core_reach[center][species[j]])) continue;
        ++close;
        if (CORE != ZBL) core += repulsion(p.bonds, center, species[j], ld::norm(d));
    }
    if (CORE != ZBL) return with_core(p.embedding, center, E_ace, core);
    return p.embedding.E0[center] + (close ? with_nuclei(n, r, species, center, p.bonds, E_ace) : E_ace);
}
