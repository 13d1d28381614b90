// The SOAP power spectrum, Bartok et al., Phys. Rev. B 87, 184115 (2013), in the Gaussian basis of
// Himanen et al., Comput. Phys. Commun. 247, 106949 (2020). With eta = 1 / (2 sigma^2):
//
//   c^Z_nlm    = pi^(3/2) sum_p beta_lnp eta^l / (alpha_lp + eta)^(l + 3/2)
//                sum_{j in Z} w(r_j) exp(-alpha_lp eta / (alpha_lp + eta) r_j^2) r_j^l Y_lm(j)
//   p^ZZ'_nn'l = pi sqrt(8 / (2l + 1)) sum_m c^Z_nlm c^Z'_n'lm
//
// The sum over j includes the centre. Lengths in angstrom.
#ifndef LIBDESCRIPTOR_SOAP_HPP
#define LIBDESCRIPTOR_SOAP_HPP

#include "descriptor.hpp"
#include "harmonics.hpp"

namespace soap {
enum Function { NONE, POLY, POW, EXP };
#include "soap_tables.hpp"

constexpr int LM = (L_MAX + 1) * (L_MAX + 1);

struct Weighting {
    double r0, c, d, m;
};

struct Derived {
    Weighting weighting;
    double w0;                               // The centre's weight.
    double decay[L_MAX + 1][N_MAX];          // -alpha eta / (alpha + eta)
    double mixing[L_MAX + 1][N_MAX][N_MAX];  // beta, times every factor that doesn't depend on j or m.
};

constexpr int derived_size = ld::size_in_doubles<Derived>;

inline double weight(double r2, const Weighting& w) {
    if (FUNCTION == NONE) return 1.0;
    const double x = std::sqrt(r2) / w.r0;
    if (FUNCTION == POLY) return x < 1.0 ? w.c * std::pow(ld::square(1.0 - x) * (1.0 + 2.0 * x), w.m) : 0.0;
    return w.c / (w.d + (FUNCTION == POW ? std::pow(x, w.m) : std::exp(-x)));
}

// A triangular R whose R^T R is the overlap S of the primitives r^l exp(-alpha_p r^2).
// S is so ill-conditioned that rounding its entries would cost twice the digits that this does:
// Gram-Schmidt on samples of the primitives. The trapezoid rule in log r is exact to rounding.
inline void factor_overlap(int l, const double* alpha, double cutoff, double (*R)[N_MAX]) {
    constexpr int POINTS = 288;
    constexpr double STEP = 1.0 / 16.0;
    double g[N_MAX][POINTS];
    for (int k = 0; k < POINTS; ++k) {
        const double log_r = std::log(3.0 * cutoff) - k * STEP, r2 = std::exp(2.0 * log_r);
        const double common = std::sqrt(STEP) * std::exp((l + 1.5) * log_r);
        for (int p = 0; p < N_MAX; ++p) g[p][k] = common * std::exp(-alpha[p] * r2);
    }
    const auto dot = [&](int p, int q) {
        double sum = 0.0;
        for (int k = 0; k < POINTS; ++k) sum += g[p][k] * g[q][k];
        return sum;
    };
    for (int p = 0; p < N_MAX; ++p) {
        const double norm2 = dot(p, p), norm = std::sqrt(norm2);
        for (int q = 0; q <= p; ++q) R[p][q] = q == p ? norm : 0.0;
        for (int q = p + 1; q < N_MAX; ++q) {
            const double share = dot(p, q) / norm2;
            R[p][q] = share * norm;
            for (int k = 0; k < POINTS; ++k) g[q][k] -= share * g[p][k];
        }
    }
}

// beta = (R^T R)^(-1/2), by Jacobi rotations that make the columns of R orthogonal. R is overwritten.
inline void inverse_root(double (*R)[N_MAX], double (*beta)[N_MAX]) {
    // A fixed count, well past convergence, because derivatives converge a sweep after the values.
    constexpr int SWEEPS = 10 + N_MAX / 2;
    double V[N_MAX][N_MAX];
    for (int p = 0; p < N_MAX; ++p)
        for (int q = 0; q < N_MAX; ++q) V[p][q] = p == q;
    const auto dot = [&](int p, int q) {
        double sum = 0.0;
        for (int k = 0; k < N_MAX; ++k) sum += R[k][p] * R[k][q];
        return sum;
    };
    for (int sweep = 0; sweep < SWEEPS; ++sweep)
        for (int p = 0; p < N_MAX; ++p)
            for (int q = p + 1; q < N_MAX; ++q) {
                const double angle = 0.5 * std::atan(2.0 * dot(p, q) / (dot(q, q) - dot(p, p)));
                const double c = std::cos(angle), s = std::sin(angle);
                const auto rotate = [&](double* row) {
                    const double x = row[p], y = row[q];
                    row[p] = c * x - s * y;
                    row[q] = s * x + c * y;
                };
                for (int k = 0; k < N_MAX; ++k) {
                    rotate(R[k]);
                    rotate(V[k]);
                }
            }
    double singular[N_MAX];
    for (int k = 0; k < N_MAX; ++k) singular[k] = std::sqrt(dot(k, k));
    for (int p = 0; p < N_MAX; ++p)
        for (int q = 0; q < N_MAX; ++q) {
            double sum = 0.0;
            for (int k = 0; k < N_MAX; ++k) sum += V[p][k] * V[q][k] / singular[k];
            beta[p][q] = sum;
        }
}

// The basis is made in place in local arrays, which the compiler doesn't hoist.
// The parameters are sigma, those of r0, c, d, m and w0 that the weighting has, and the cutoff.
inline void prepare(const double* parameters, double* derived) {
    auto& out = ld::view<Derived>(derived);
    const auto next = [&](bool present) { return present ? *parameters++ : 0.0; };
    const double eta = 0.5 / ld::square(next(true));
    const Weighting w = {next(FUNCTION != NONE), next(FUNCTION != NONE), next(FUNCTION == POW || FUNCTION == EXP),
                         next(FUNCTION == POLY || FUNCTION == POW)};
    const double w0 = next(HAS_W0), cutoff = next(true);
    const double at_zero = FUNCTION == NONE ? 1.0 : FUNCTION == POLY ? w.c : w.c / (w.d + (FUNCTION == EXP));
    out.weighting = w;
    out.w0 = HAS_W0 ? w0 : at_zero;

    for (int l = 0; l <= L_MAX; ++l) {
        // Primitive p falls to 0.001 at r_p. These radii run evenly from 1 to the cutoff.
        double alpha[N_MAX], R[N_MAX][N_MAX], beta[N_MAX][N_MAX];
        for (int p = 0; p < N_MAX; ++p) {
            const double r_p = N_MAX == 1 ? 1.0 : 1.0 + (cutoff - 1.0) * p / (N_MAX - 1);
            alpha[p] = (l * std::log(r_p) - std::log(0.001)) / (r_p * r_p);
        }
        factor_overlap(l, alpha, cutoff, R);
        inverse_root(R, beta);

        const double root_of_prefactor = std::sqrt(M_PI * std::sqrt(8.0 / (2 * l + 1)));
        for (int p = 0; p < N_MAX; ++p) {
            const double sum = alpha[p] + eta;
            const double scale = root_of_prefactor * std::pow(M_PI / sum, 1.5) * std::pow(eta / sum, double(l));
            out.decay[l][p] = -alpha[p] * eta / sum;
            for (int n = 0; n < N_MAX; ++n) out.mixing[l][n][p] = scale * beta[n][p];
        }
    }
}

// c[n][lm] of one species.
inline void expand(int count, const double* r, const int* species, int center, int channel, const Derived& basis,
                   double (*c)[LM]) {
    double sums[N_MAX][LM] = {};
    for (int p = 0; p < N_MAX; ++p) sums[p][0] += channel == center ? basis.w0 : 0.0;
    ld::for_each_in_channel<LD_SPECIES>(count, species, channel, [&](int j) {
        const ld::Vector d = ld::neighbor(r, j);
        const double r2 = ld::dot(d, d), w = weight(r2, basis.weighting);
        double Y[LM];
        ld::solid_harmonics<L_MAX>(d, Y);
        for (int l = 0; l <= L_MAX; ++l) {
            for (int p = 0; p < N_MAX; ++p) {
                const double radial = w * std::exp(basis.decay[l][p] * r2);
                for (int lm = l * l; lm < (l + 1) * (l + 1); ++lm) sums[p][lm] += radial * Y[lm];
            }
        }
    });

    for (int l = 0; l <= L_MAX; ++l)
        for (int lm = l * l; lm < (l + 1) * (l + 1); ++lm)
            for (int n = 0; n < N_MAX; ++n) {
                double sum = 0.0;
                for (int p = 0; p < N_MAX; ++p) sum += basis.mixing[l][n][p] * sums[p][lm];
                c[n][lm] = HARMONIC_NORMS[lm] * sum;
            }
}

inline void describe(int count, const double* r, const int* species, int center, const double* parameters,
                     double* out) {
    double c[LD_SPECIES][N_MAX][LM];
    for (int a = 0; a < LD_SPECIES; ++a)
        expand(count, r, species, center, SPECIES_ORDER[a], ld::view<Derived>(parameters), c[a]);

    for (int a = 0; a < LD_SPECIES; ++a)
        for (int b = a; b < LD_SPECIES; ++b) {
            const int per_l = a == b ? N_MAX * (N_MAX + 1) / 2 : N_MAX * N_MAX;
            for (int n = 0; n < N_MAX; ++n)
                for (int n2 = a == b ? n : 0; n2 < N_MAX; ++n2) {
                    double* p = out + FIRST_COLUMN[a][b] + n * N_MAX + n2 - (a == b ? n * (n + 1) / 2 : 0);
                    for (int l = 0; l <= L_MAX; ++l) {
                        double sum = 0.0;
                        for (int lm = l * l; lm < (l + 1) * (l + 1); ++lm)
                            sum += c[a][n][lm] * c[b][n2][lm];
                        p[l * per_l] += sum;
                    }
                }
        }
}

}  // namespace soap

#endif
