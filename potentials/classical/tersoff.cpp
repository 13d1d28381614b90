// Tersoff, Phys. Rev. B 37, 6991 (1988) and 39, 5566 (1989), for any number of species:
//   E_i     = 1/2 sum_j f_C(r_ij) [A exp(-lambda1 r_ij) - b_ij B exp(-lambda2 r_ij)]
//   b_ij    = [1 + (beta zeta_ij)^n]^(-1/2n)
//   zeta_ij = sum_{k != j} f_C(r_ik) g(theta_jik) exp([lambda3 (r_ij - r_ik)]^m)
//   g       = gamma [1 + c^2/d^2 - c^2 / (d^2 + (cos theta - cos theta0)^2)]
// With the macro ZBL, a Fermi function blends each bond into the nuclei's repulsion, as in Devanathan, Diaz de
// la Rubia and Weber, J. Nucl. Mater. 253, 47 (1998). Energies in eV, lengths in angstrom.
#include "tersoff.hpp"

// A LAMMPS file's columns, by [centre][bonded neighbour][neighbour that modifies the bond].
struct Parameters {
    using Column = double[S][S][S];
    Column m, gamma, lambda3, c, d, costheta0, n, beta, lambda2, B, R, D, lambda1, A;
#ifdef ZBL
    Column Z_i, Z_j, ZBLcut, ZBLexpscale;
#endif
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
#ifdef ZBL
                LD_REQUIRE(!bond || std::fmin(p.Z_i[i][j][k], p.Z_j[i][j][k]) > 0, "Z_i and Z_j must be positive");
#endif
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

// Of x = beta zeta. An n of 0 means what it does in LAMMPS: b = 1 / sqrt(x), but 0 at 0.
static double bond_order(double x, double n) {
    // The two limits. At 0 the slope of x^n may be infinite, and for large x the power overflows.
    if (x < 1e-100) return n == 1 ? 1 - 0.5 * x : n > 0 ? 1.0 : 0.0;
    if (x > (n > 0 ? std::exp(std::fmin(40 / n, 600.0)) : 0.0)) return 1 / std::sqrt(x);
    return std::pow(1 + std::pow(x, n), -0.5 / n);
}

#ifdef ZBL
// The constants are rounded as this style's fits assume.
static double blended(double bond, double r, double Z_i, double Z_j, double middle, double steepness) {
    const double x = r * ((std::pow(Z_i, 0.23) + std::pow(Z_j, 0.23)) / (0.8854 * 0.529));
    const double screening = 0.1818 * std::exp(-3.2 * x) + 0.5099 * std::exp(-0.9423 * x) +
                             0.2802 * std::exp(-0.4029 * x) + 0.02817 * std::exp(-0.2016 * x);
    const double odds = std::exp(std::fmin(steepness * (middle - r), LOG_1E30));
    return (bond + odds * (0.5 * Z_i * Z_j / (4 * M_PI * 0.00552635)) * screening / r) / (1 + odds);
}
#endif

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
            const double cos_theta = dot(neighbor(r, bonded) / r_ij, neighbor(r, other) / r_ik);
            zeta += f_C(r_ik, p.R[i][j][k], p.D[i][j][k]) *
                    g(cos_theta, p.gamma[i][j][k], p.c[i][j][k], p.d[i][j][k], p.costheta0[i][j][k]) *
                    stretch(p.lambda3[i][j][k] * (r_ij - r_ik), p.m[i][j][k]);
        }
        const double repulsion = 0.5 * p.A[i][j][j] * std::exp(-p.lambda1[i][j][j] * r_ij);
        const double attraction = 0.5 * p.B[i][j][j] * std::exp(-p.lambda2[i][j][j] * r_ij);
        const double b_ij = bond_order(p.beta[i][j][j] * zeta, p.n[i][j][j]);
        const double bond = f_C(r_ij, p.R[i][j][j], p.D[i][j][j]) * (repulsion - b_ij * attraction);
#ifdef ZBL
        if (r_ij < p.R[i][j][j] + p.D[i][j][j])
            sum += blended(bond, r_ij, p.Z_i[i][j][j], p.Z_j[i][j][j], p.ZBLcut[i][j][j], p.ZBLexpscale[i][j][j]);
#else
        sum += bond;
#endif
    }
    return sum;
}
