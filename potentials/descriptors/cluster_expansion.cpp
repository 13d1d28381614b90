// Invariants of up to five atoms, with radial functions that are fitted: an atomic cluster expansion
// (Drautz, Phys. Rev. B 99, 014104 (2019)) in which products are taken channel by channel.
//
//   t     = max(0, r - inner) / (cutoff - inner),   v = 1 - t^2
//   s_klm = sum_j v^3 T_k(2v^2 - 1) Y_lm(j)              for the neighbours j of each species
//   a_nlm = sum_k factor_lnk s_klm                     summed over the species, as is the next line
//   c_nlm = sum_k radial_lnk s_klm + sum_n' mixing_lnn' sum_{l1 <= l2} coupling_n'l1l2l (a_n'l1 x a_n'l2)_lm
//   out   = c_n00, and then sum_m c_nlm c_n'lm for n <= n'
//
// T_k is Chebyshev's polynomial, and the real harmonics have sum_m Y_lm^2 = 1. Each species of the
// centre has its own weights, and so has each group of columns: groups share only s, the costly part.
// With an EMBEDDING, each species has a fitted vector of that length, and the sums run over its entries e instead:
//   s_eklm = sum_j vectors_e(species of j) v^3 T_k(2v^2 - 1) Y_lm(j)
// Below `inner` the radial functions are constant, so they can't dig a hole where no data has been.
// Lengths in angstrom.
#include "descriptor.hpp"
#include "harmonics.hpp"

namespace cluster_expansion {

// One m of a coupling of l1 and l2 to l: the TERMS[first..last) that add to component lm.
struct Component {
    int path, lm, first, last;
};

struct Term {
    int a, b;
    double weight;
};

#include "cluster_expansion_tables.hpp"

constexpr int S = LD_SPECIES, N = N_MAX, K = K_MAX, L = L_MAX + 1, LP = L_PRODUCT + 1;
constexpr int E = EMBEDDING ? EMBEDDING : S;

struct Parameters {
    double radial[GROUPS][S][L][N][E][K], factor[GROUPS][S][LP][N][E][K];
    double coupling[GROUPS][S][PATHS][N], mixing[GROUPS][S][LP][N][N];
#if EMBEDDING
    double vectors[GROUPS][S][E];
#endif
    double inner[S][S], cutoff;
};

// s[lm][k] of the neighbours of one species.
inline void project(int count, const double* r, const int* species, int channel, double inner, double cutoff,
                    double (*s)[K]) {
    const double per_length = 1.0 / (cutoff - inner);
    ld::for_each_in_channel<S>(count, species, channel, [&](int j) {
        const ld::Vector d = ld::neighbor(r, j);
        const double r_j = ld::norm(d), t = r_j > inner ? (r_j - inner) * per_length : 0.0;
        const double v = 1.0 - t * t, u = v * v * v, x = 2.0 * v * v - 1.0;
        double R[K + 1] = {u, u * x}, Y[L * L];
        for (int k = 2; k < K; ++k) R[k] = 2.0 * x * R[k - 1] - R[k - 2];
        ld::solid_harmonics<L_MAX>(d / r_j, Y);
        for (int lm = 0; lm < L * L; ++lm)
            for (int k = 0; k < K; ++k) s[lm][k] += R[k] * Y[lm];
    });
}

// y[lm][n] = sum_k weights[l][n][k] s[lm][k], over the species too.
template <int DEGREES>
void mix(const double (*weights)[N][E][K], const double (*s)[L * L][K], double (*y)[N]) {
    for (int lm = 0; lm < DEGREES * DEGREES; ++lm) {
        double sum[N] = {};
        for (int b = 0; b < E; ++b)
            for (int k = 0; k < K; ++k)
                for (int n = 0; n < N; ++n) sum[n] += weights[DEGREE[lm]][n][b][k] * s[b][lm][k];
        for (int n = 0; n < N; ++n) y[lm][n] = HARMONIC_NORMS[lm] * sum[n];
    }
}

inline void couple(const double (*coupling)[N], const double (*a)[N], double (*products)[N]) {
    for (int i = 0; i < COMPONENT_COUNT; ++i) {
        const Component& component = COMPONENTS[i];
        double sum[N] = {};
        for (int t = component.first; t < component.last; ++t)
            for (int n = 0; n < N; ++n) sum[n] += TERMS[t].weight * a[TERMS[t].a][n] * a[TERMS[t].b][n];
        for (int n = 0; n < N; ++n) products[component.lm][n] += coupling[component.path][n] * sum[n];
    }
}

inline void add_products(const double (*mixing)[N][N], const double (*products)[N], double (*c)[N]) {
    for (int lm = 0; lm < LP * LP; ++lm) {
        double sum[N] = {};
        for (int k = 0; k < N; ++k)
            for (int n = 0; n < N; ++n) sum[n] += mixing[DEGREE[lm]][n][k] * products[lm][k];
        for (int n = 0; n < N; ++n) c[lm][n] += sum[n];
    }
}

inline void add_invariants(const double (*c)[N], double* out) {
    for (int n = 0; n < N; ++n) out[n] += c[0][n];
    for (int l = 0; l < L; ++l) {
        double* spectrum = out + N + l * (N * (N + 1) / 2);
        for (int lm = l * l; lm < (l + 1) * (l + 1); ++lm)
            for (int n = 0; n < N; ++n)
                for (int n2 = 0; n2 <= n; ++n2) spectrum[n * (n + 1) / 2 + n2] += c[lm][n] * c[lm][n2];
    }
}

// Stage by stage, so that nothing is overwritten, and a derivative need not repeat any.
inline void add_groups(const Parameters& p, int center, const double (*s)[E][L * L][K], double* out) {
    constexpr int OWN = EMBEDDING > 0;  // Whether each group has an s.
    double a[GROUPS][LP * LP][N], products[GROUPS][LP * LP][N] = {}, c[GROUPS][L * L][N];
    for (int g = 0; g < GROUPS; ++g) mix<LP>(p.factor[g][center], s[g * OWN], a[g]);
    for (int g = 0; g < GROUPS; ++g) couple(p.coupling[g][center], a[g], products[g]);
    for (int g = 0; g < GROUPS; ++g) mix<L>(p.radial[g][center], s[g * OWN], c[g]);
    for (int g = 0; g < GROUPS; ++g) add_products(p.mixing[g][center], products[g], c[g]);
    for (int g = 0; g < GROUPS; ++g) add_invariants(c[g], out + g * (LD_OUTPUTS / GROUPS));
}

}  // namespace cluster_expansion

extern "C" void describe(int count, const double* r, const int* species, int center, const double* parameters,
                         double* out) {
    using namespace cluster_expansion;
    const Parameters& p = ld::view<Parameters>(parameters);
#if EMBEDDING
    double s[GROUPS][E][L * L][K] = {};
    for (int b = 0; b < S; ++b) {
        bool is_present = false;
        for (int j = 0; j < count; ++j) is_present |= species[j] == b;
        if (!is_present) continue;
        double own[L * L][K] = {};
        project(count, r, species, b, p.inner[center][b], p.cutoff, own);
        for (int group = 0; group < GROUPS; ++group)
            for (int lm = 0; lm < L * L; ++lm)
                for (int e = 0; e < E; ++e)
                    for (int k = 0; k < K; ++k) s[group][e][lm][k] += p.vectors[group][b][e] * own[lm][k];
    }
    add_groups(p, center, s, out);
#else
    double s[S][L * L][K] = {};
    for (int b = 0; b < S; ++b) project(count, r, species, b, p.inner[center][b], p.cutoff, s[b]);
    add_groups(p, center, &s, out);
#endif
}
