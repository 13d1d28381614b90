// Kumagai, Izumi, Hara and Sakai, Comput. Mater. Sci. 39, 457 (2007), for any number of species:
//   E_i     = 1/2 sum_j f_C(r_ij) [A exp(-lambda1 r_ij) - b_ij B exp(-lambda2 r_ij) + c0]
//   b_ij    = [1 + (beta_ters zeta_ij)^eta]^(-1/2n)
//   zeta_ij = sum_{k != j} f_C(r_ik) g(theta_jik) exp([alpha (r_ij - r_ik)]^beta)
//   g       = c1 + c2 x / (c3 + x) [1 + c4 exp(-c5 x)],   x = (h - cos theta)^2
// The macro OFFSET adds c0: Purja Pun and Mishin, Phys. Rev. B 95, 224103 (2017). Energies in eV, lengths in angstrom.
#include "tersoff.hpp"

// A LAMMPS file's columns, by [centre][bonded neighbour][neighbour that modifies the bond].
struct Parameters {
    using Column = double[S][S][S];
    Column beta, alpha, h, eta, beta_ters, lambda2, B, R, D, lambda1, A, n, c1, c2, c3, c4, c5;
#ifdef OFFSET
    Column c0;
#endif
};

extern "C" void cutoffs(const double* parameters, double* reach) {
    const Parameters& p = view<Parameters>(parameters);
    for (int i = 0; i < S; ++i) {
        for (int j = 0; j < S; ++j) {
            for (int k = 0; k < S; ++k) {
                const double range = p.R[i][j][k] + p.D[i][j][k];
                const bool bond = range > 0 && j == k;
                LD_REQUIRE(p.beta[i][j][k] == 1 || p.beta[i][j][k] == 3, "beta must be 1 or 3");
                LD_REQUIRE(!bond || p.n[i][j][k] > 0, "n must be positive");
                LD_REQUIRE(!bond || p.eta[i][j][k] > 0, "eta must be positive");
                LD_REQUIRE(!bond || p.beta_ters[i][j][k] >= 0, "beta_ters must not be negative");
                LD_REQUIRE(p.c3[i][j][k] >= 0, "c3 must not be negative");
                reach[i * S + k] = std::fmax(reach[i * S + k], range);
            }
        }
    }
}

// 1/2 - 9/16 sin(x) - 1/16 sin(3x).
static double f_C(double r, double R, double D) {
    if (r >= R + D) return 0.0;
    if (r <= R - D) return 1.0;
    const double sine = std::sin(M_PI_2 * (r - R) / D);
    return 0.5 + sine * (0.25 * sine * sine - 0.75);
}

static double bond_order(double x, double eta, double n) {
    // The two limits. At 0 the slope of x^eta may be infinite, and for large x the power overflows.
    if (x < 1e-100) return eta == 1 ? 1 - 0.5 / n * x : 1.0;
    if (x > std::exp(std::fmin(40 / eta, 600.0))) return std::pow(x, -0.5 * eta / n);
    return std::pow(1 + std::pow(x, eta), -0.5 / n);
}

extern "C" double energy(int count, const double* r, const int* species, int i, const double* parameters) {
    const Parameters& p = view<Parameters>(parameters);
    double sum = 0.0;
    for (int bonded = 0; bonded < count; ++bonded) {
        const int j = species[bonded];
        const double r_ij = norm(neighbor(r, bonded));
        double zeta = 0.0;
        for (int other = 0; other < count; ++other) {
            if (other == bonded) continue;
            const int k = species[other];
            const double r_ik = norm(neighbor(r, other));
            const double x = square(p.h[i][j][k] - dot(neighbor(r, bonded) / r_ij, neighbor(r, other) / r_ik));
            const double c3 = std::fmax(p.c3[i][j][k], 1e-100);
            const double g = p.c1[i][j][k] + p.c2[i][j][k] * x / (c3 + x) * (1 + p.c4[i][j][k] * std::exp(-p.c5[i][j][k] * x));
            zeta += f_C(r_ik, p.R[i][j][k], p.D[i][j][k]) * g * stretch(p.alpha[i][j][k] * (r_ij - r_ik), p.beta[i][j][k]);
        }
        // An entry with no range may have n = 0.
        const double b_ij = bond_order(p.beta_ters[i][j][j] * zeta, p.eta[i][j][j], std::fmax(p.n[i][j][j], 1e-100));
        double bond = p.A[i][j][j] * std::exp(-p.lambda1[i][j][j] * r_ij) - b_ij * p.B[i][j][j] * std::exp(-p.lambda2[i][j][j] * r_ij);
#ifdef OFFSET
        bond += p.c0[i][j][j];
#endif
        sum += 0.5 * f_C(r_ij, p.R[i][j][j], p.D[i][j][j]) * bond;
    }
    return sum;
}
