// The neuroevolution potential, Fan et al., J. Chem. Phys. 157, 114801 (2022), with a network for each
// element as in Song et al., Nat. Commun. 15, 10208 (2024):
//
//   f_k(r) = (T_k(2 (r / R - 1)^2 - 1) + 1) (1 + cos(pi r / R)) / 4,   g_n = sum_k c_nk f_k
//   q_n    = sum_j g_n(r_j)
//   A_nlm  = sum_j g_n(r_j) Y_lm(j),   q_nl = sum_m |A_nlm|^2
//   E      = w1 . tanh(w0 q - b0) - bias
//
// T_k is Chebyshev's polynomial. The sums q_n and A_nlm each have their own R and c, and c depends on both
// species. The terms of four and five bodies are invariant products of three and four A's of one n.
// Energies in eV, lengths in angstrom. The macros say which of the optional parameters the model has.
#include "harmonics.hpp"
#include "network.hpp"

using namespace ld;

#include "nep_tables.hpp"

constexpr int S = LD_SPECIES, NETWORKS = SHARED_NETWORK ? 1 : S, LM = (L_MAX + 1) * (L_MAX + 1);
constexpr int WIDTH = N_RADIAL + N_ANGULAR * (L_MAX + HIGHER_TERMS);

struct Repulsion {
    double inner, outer;
    struct {
        double strength, decay;
    } terms[4];
};

struct Parameters {
    double w0[NETWORKS][NEURONS * WIDTH], b0[NETWORKS][NEURONS];
#if SECOND_LAYER
    double w1[NETWORKS][SECOND_NEURONS * NEURONS], b1[NETWORKS][SECOND_NEURONS], w2[NETWORKS][SECOND_NEURONS];
#else
    double w1[NETWORKS][NEURONS];
#endif
#if ELEMENT_BIAS
    double element_bias[NETWORKS];
#endif
    double bias, c_radial[S][S][N_RADIAL][K_RADIAL], c_angular[S][S][N_ANGULAR][K_ANGULAR];
    double q_scaler[WIDTH];
    struct {
        double radial, angular;
    } cutoffs[PAIR_CUTOFFS ? S * S : 1];
#if ZBL
    double zbl_reach;
    Repulsion zbl[S][S];
#endif

    const auto& cutoff(int a, int b) const { return cutoffs[PAIR_CUTOFFS ? a * S + b : 0]; }
};

// For r < R.
template <int K>
static void basis(double r, double R, double* f) {
    const double fade = 0.25 + 0.25 * std::cos(M_PI * r / R), x = 2.0 * square(r / R - 1.0) - 1.0;
    double T[K + 1] = {fade, fade * x};
    for (int k = 2; k < K; ++k) T[k] = 2.0 * x * T[k - 1] - T[k - 2];
    for (int k = 0; k < K; ++k) f[k] = T[k] + fade;
}

static void add_radial(int count, const double* r, const int* species, int center, const Parameters& p, double* q) {
    double sums[S][K_RADIAL] = {};
    long met[S] = {};
    for (int j = 0; j < count; ++j) {
        const double r_j = norm(neighbor(r, j)), R = p.cutoff(center, species[j]).radial;
        if (r_j >= R) continue;
        double f[K_RADIAL];
        basis<K_RADIAL>(r_j, R, f);
        for (int k = 0; k < K_RADIAL; ++k) sums[species[j]][k] += f[k];
        met[species[j]] = 1;
    }
    for (int b = 0; b < S; ++b) {
        if (S > 2 && !met[b]) continue;
        for (int n = 0; n < N_RADIAL; ++n)
            for (int k = 0; k < K_RADIAL; ++k) q[n] += p.c_radial[center][b][n][k] * sums[b][k];
    }
}

static void add_angular(int count, const double* r, const int* species, int center, const Parameters& p, double* q) {
    double A[N_ANGULAR][LM] = {};
    for (int j = 0; j < count; ++j) {
        const Vector d = neighbor(r, j);
        const double r_j = norm(d), R = p.cutoff(center, species[j]).angular;
        if (r_j >= R) continue;
        double f[K_ANGULAR], Y[LM];
        basis<K_ANGULAR>(r_j, R, f);
        solid_harmonics<L_MAX>(d / r_j, Y);
        for (int n = 0; n < N_ANGULAR; ++n) {
            double g = 0.0;
            for (int k = 0; k < K_ANGULAR; ++k) g += p.c_angular[center][species[j]][n][k] * f[k];
            for (int lm = 1; lm < LM; ++lm) A[n][lm] += g * Y[lm];
        }
    }
    for (int n = 0; n < N_ANGULAR; ++n) {
        const double* a = A[n];
        for (int l = 1; l <= L_MAX; ++l)
            for (int lm = l * l; lm < (l + 1) * (l + 1); ++lm)
                q[(l - 1) * N_ANGULAR + n] += square(NORMS[lm] * a[lm]);
        for (int term = 0; term < HIGHER_TERMS; ++term) {
            double sum = 0.0;
            for (int t = FIRST_TRIPLE[term]; t < FIRST_TRIPLE[term + 1]; ++t)
                sum += TRIPLES[t].weight * a[TRIPLES[t].a] * a[TRIPLES[t].b] * a[TRIPLES[t].c];
            q[(L_MAX + term) * N_ANGULAR + n] = term == FIVE_BODY ? 7.0 / 15.0 * square(q[n]) : sum;
        }
    }
}

template <int IN, int OUT>
static void layer(const double* w, const double* b, const double* x, double* y) {
    constexpr double NO_BIAS[OUT] = {};
    double sums[OUT];
    network::product<IN, OUT>(w, NO_BIAS, x, sums);
    for (int i = 0; i < OUT; ++i) y[i] = std::tanh(sums[i] - b[i]);
}

static double network_energy(int e, const Parameters& p, const double* q) {
    double x[WIDTH], hidden[NEURONS], sum = -p.bias;
    for (int i = 0; i < WIDTH; ++i) x[i] = p.q_scaler[i] * q[i];
    layer<WIDTH, NEURONS>(p.w0[e], p.b0[e], x, hidden);
#if SECOND_LAYER
    double second[SECOND_NEURONS];
    layer<NEURONS, SECOND_NEURONS>(p.w1[e], p.b1[e], hidden, second);
    for (int i = 0; i < SECOND_NEURONS; ++i) sum += p.w2[e][i] * second[i];
#else
    for (int i = 0; i < NEURONS; ++i) sum += p.w1[e][i] * hidden[i];
#endif
#if ELEMENT_BIAS
    sum -= p.element_bias[e];
#endif
    return sum;
}

#if ZBL
// The screened repulsion of two nuclei, which a cosine fades out. As in GPUMD, it ends at the angular cutoff.
static double repulsion(int count, const double* r, const int* species, int center, const Parameters& p) {
    double sum = 0.0;
    for (int j = 0; j < count; ++j) {
        const Vector d = neighbor(r, j);
        if (dot(d, d) >= square(p.zbl_reach)) continue;
        const Repulsion& pair = p.zbl[center][species[j]];
        const double r_j = norm(d);
        if (r_j >= pair.outer || r_j >= p.cutoff(center, species[j]).angular) continue;
        double screened = 0.0;
        for (const auto& term : pair.terms) screened += term.strength * std::exp(-term.decay * r_j);
        const double t = r_j > pair.inner ? (r_j - pair.inner) / (pair.outer - pair.inner) : 0.0;
        sum += 0.25 * (1.0 + std::cos(M_PI * t)) * screened / r_j;
    }
    return sum;
}
#endif

extern "C" double energy(int count, const double* r, const int* species, int center, const double* parameters) {
    const Parameters& p = view<Parameters>(parameters);
    double q[WIDTH] = {};
    add_radial(count, r, species, center, p, q);
    add_angular(count, r, species, center, p, q + N_RADIAL);
    double sum = network_energy(SHARED_NETWORK ? 0 : center, p, q);
#if ZBL
    sum += repulsion(count, r, species, center, p);
#endif
    return sum;
}
