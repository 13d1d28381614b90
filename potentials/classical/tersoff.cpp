// Tersoff, Phys. Rev. B 37, 6991 (1988) and 39, 5566 (1989), for any number of species:
//   E_i     = 1/2 sum_j f_C(r_ij) [A exp(-lambda1 r_ij) - b_ij B exp(-lambda2 r_ij)]
//   b_ij    = [1 + (beta zeta_ij)^n]^(-1/2n)
//   zeta_ij = sum_{k != j} f_C(r_ik) g(theta_jik) exp([lambda3 (r_ij - r_ik)]^m)
//   g       = gamma [1 + c^2/d^2 - c^2 / (d^2 + (cos theta - cos theta0)^2)]
// Energies in eV, lengths in angstrom.
#include "kernel.hpp"

using namespace ld;

constexpr int S = LD_SPECIES;
constexpr double LOG_1E30 = 69.07755278982137;

// A LAMMPS file's columns, by [centre][bonded neighbour][neighbour that modifies the bond].
struct Parameters {
    using Column = double[S][S][S];
    Column m, gamma, lambda3, c, d, costheta0, n, beta, lambda2, B, R, D, lambda1, A;
};

extern "C" void cutoffs(const double* parameters, double* reach) {
    const Parameters& p = view<Parameters>(parameters);
    for (int i = 0; i < S; ++i) {
        for (int j = 0; j < S; ++j) {
            for (int k = 0; k < S; ++k) {
                const double range = p.R[i][j][k] + p.D[i][j][k];
                const bool used = range > 0 && p.R[i][j][j] + p.D[i][j][j] > 0, bond = used && j == k;
                LD_REQUIRE(p.m[i][j][k] == 1 || p.m[i][j][k] == 3, "m must be 1 or 3");
                LD_REQUIRE(!used || p.d[i][j][k] != 0, "d must differ from 0");
                LD_REQUIRE(!bond || p.n[i][j][k] >= 0, "n must not be negative");
                LD_REQUIRE(!bond || p.beta[i][j][k] >= 0, "beta must not be negative");
                LD_REQUIRE(!used || p.gamma[i][j][k] >= 0, "gamma must not be negative");
                // Neighbour k counts as far out as it modifies any bond.
                reach[i * S + k] = std::fmax(reach[i * S + k], range);
            }
        }
    }
}

static double f_C(double r, double R, double D) {
    if (r >= R + D) return 0.0;
    if (r <= R - D) return 1.0;
    return 0.5 - 0.5 * std::sin(M_PI_2 * (r - R) / D);
}

// The paper's form subtracts two terms near c^2/d^2, which can be 1e8. This one is equal, and doesn't.
static double g(double cos_theta, double gamma, double c, double d, double costheta0) {
    const double x2 = square(cos_theta - costheta0);
    const double d2 = std::fmax(d * d, 1e-100);  // An entry with no range may have d = 0.
    return gamma + gamma * c * c / d2 * x2 / (d2 + x2);
}

static double stretch(double x, double m) {
    const double exponent = m > 2 ? x * x * x : x;
    return std::exp(exponent < LOG_1E30 ? exponent : LOG_1E30);
}

// Of x = beta zeta. An n of 0 means what it does in LAMMPS: b = 1 / sqrt(x), but 0 at 0.
static double bond_order(double x, double n) {
    // The two limits. At 0 the slope of x^n may be infinite, and for large x the power overflows.
    if (x < 1e-100) return n == 1 ? 1 - 0.5 * x : n > 0 ? 1.0 : 0.0;
    if (x > (n > 0 ? std::exp(std::fmin(40 / n, 600.0)) : 0.0)) return 1 / std::sqrt(x);
    return std::pow(1 + std::pow(x, n), -0.5 / n);
}

extern "C" double energy(int count, const double* r, const int* species, int i, const double* parameters) {
    const auto& [m, gamma, lambda3, c, d, costheta0, n, beta, lambda2, B, R, D, lambda1, A] =
        view<Parameters>(parameters);
    double sum = 0.0;
    for (int bonded = 0; bonded < count; ++bonded) {
        const int j = species[bonded];
        const double r_ij = norm(neighbor(r, bonded));
        double zeta = 0.0;
        for (int other = 0; other < count; ++other) {
            if (other == bonded) continue;
            const int k = species[other];
            const double r_ik = norm(neighbor(r, other));
            const double cos_theta = dot(neighbor(r, bonded) / r_ij, neighbor(r, other) / r_ik);
            zeta += f_C(r_ik, R[i][j][k], D[i][j][k]) *
                    g(cos_theta, gamma[i][j][k], c[i][j][k], d[i][j][k], costheta0[i][j][k]) *
                    stretch(lambda3[i][j][k] * (r_ij - r_ik), m[i][j][k]);
        }
        const double repulsion = 0.5 * A[i][j][j] * std::exp(-lambda1[i][j][j] * r_ij);
        const double attraction = 0.5 * B[i][j][j] * std::exp(-lambda2[i][j][j] * r_ij);
        const double b_ij = bond_order(beta[i][j][j] * zeta, n[i][j][j]);
        sum += f_C(r_ij, R[i][j][j], D[i][j][j]) * (repulsion - b_ij * attraction);
    }
    return sum;
}
