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

struct Bond {
    double R, D, half_A, lambda1, half_B, lambda2, beta, n;
    double power;       // -1/2n
    double saturation;  // The beta zeta past which (beta zeta)^n swamps the 1. It is 0 where n is.
};

struct Triplet {
    double R, D, gamma, gamma_c2_d2, d2, costheta0, lambda3, m;
};

struct Model {
    Triplet triplet[S][S][S];
    Bond bond[S][S];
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

extern "C" const int derived_size = size_in_doubles<Model>;

extern "C" void prepare(const double* parameters, double* derived) {
    const Parameters& p = view<Parameters>(parameters);
    Model& model = view<Model>(derived);
    for (int i = 0; i < S; ++i) {
        for (int j = 0; j < S; ++j) {
            // An entry with no range is never used, and may have n = 0 and d = 0.
            // Elsewhere n = 0 means what it does in LAMMPS: b = 1 / sqrt(beta zeta), but 0 at 0.
            const bool usual = p.n[i][j][j] > 0;
            const double n = usual ? p.n[i][j][j] : 2.0;  // Any stand-in but 1.
            model.bond[i][j] = {p.R[i][j][j],       p.D[i][j][j],       0.5 * p.A[i][j][j], p.lambda1[i][j][j],
                                0.5 * p.B[i][j][j], p.lambda2[i][j][j], p.beta[i][j][j],    n,
                                -0.5 / n,           usual ? std::exp(std::fmin(40 / n, 600.0)) : 0.0};
            for (int k = 0; k < S; ++k) {
                const double gamma = p.gamma[i][j][k], d2 = p.d[i][j][k] != 0 ? square(p.d[i][j][k]) : 1.0;
                model.triplet[i][j][k] = {p.R[i][j][k], p.D[i][j][k], gamma, gamma * square(p.c[i][j][k]) / d2,
                                          d2, p.costheta0[i][j][k], p.lambda3[i][j][k], p.m[i][j][k]};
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
static double g(const Triplet& t, double cos_theta) {
    const double x2 = square(cos_theta - t.costheta0);
    return t.gamma + t.gamma_c2_d2 * x2 / (t.d2 + x2);
}

static double stretch(const Triplet& t, double difference) {
    const double x = t.lambda3 * difference, exponent = t.m > 2 ? x * x * x : x;
    return std::exp(exponent < LOG_1E30 ? exponent : LOG_1E30);
}

static double bond_order(const Bond& bond, double zeta) {
    const double x = bond.beta * zeta;
    // The two limits. At 0 the slope of x^n may be infinite, and for large x the power overflows.
    if (x < 1e-100) return bond.n == 1 ? 1 - 0.5 * x : bond.saturation > 0 ? 1.0 : 0.0;
    if (x > bond.saturation) return 1 / std::sqrt(x);
    return std::pow(1 + std::pow(x, bond.n), bond.power);
}

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    const Model& model = view<Model>(parameters);
    struct Leg {
        Vector direction;
        double r, f_C;
    } legs[n];
    for (int j = 0; j < n; ++j) {
        const Bond& bond = model.bond[center][species[j]];
        const double r_ij = norm(neighbor(r, j));
        legs[j] = {neighbor(r, j) / r_ij, r_ij, f_C(r_ij, bond.R, bond.D)};
    }

    double sum = 0.0;
    for (int j = 0; j < n; ++j) {
        double zeta = 0.0;
        for (int k = 0; k < n; ++k) {
            if (k == j) continue;
            const Triplet& t = model.triplet[center][species[j]][species[k]];
            // With several species, the range of leg k depends on j too.
            const double f_ik = S == 1 ? legs[k].f_C : f_C(legs[k].r, t.R, t.D);
            zeta += f_ik * g(t, dot(legs[j].direction, legs[k].direction)) * stretch(t, legs[j].r - legs[k].r);
        }
        const Bond& bond = model.bond[center][species[j]];
        const double repulsion = bond.half_A * std::exp(-bond.lambda1 * legs[j].r);
        const double attraction = bond.half_B * std::exp(-bond.lambda2 * legs[j].r);
        sum += legs[j].f_C * (repulsion - bond_order(bond, zeta) * attraction);
    }
    return sum;
}
