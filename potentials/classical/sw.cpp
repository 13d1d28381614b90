// Stillinger and Weber, Phys. Rev. B 31, 5262 (1985), for any number of species:
//   E_i  = 1/2 sum_j phi2(r_ij) + sum_{j<k} phi3(r_ij, r_ik, theta_jik)
//   phi2 = A epsilon [B (sigma/r)^p - (sigma/r)^q] exp(sigma / (r - a sigma))
//   phi3 = lambda epsilon (cos theta - cos theta0)^2 g(r_ij) g(r_ik)
//   g    = exp(gamma sigma / (r - a sigma))
// Energies in eV, lengths in angstrom. Every neighbour lies within its own pair's cutoff.
#include "kernel.hpp"

using namespace ld;

constexpr int S = LD_SPECIES;

// A LAMMPS file's columns, by [centre][first neighbour][second neighbour].
struct Parameters {
    using Column = double[S][S][S];
    Column epsilon, sigma, a, lambda, gamma, costheta0, A, B, p, q, tol;
};

struct Pair {
    double sigma, a_sigma, gamma, half_A_epsilon, B, p, q;
};

// lambda epsilon (cos theta - cos theta0)^2, in powers of cos theta.
struct Angle {
    double c0, c1, c2;
};

struct Model {
    Pair pair[S][S];
    Angle angle[S][S][S];
};

extern "C" void cutoffs(const double* parameters, double* reach) {
    const Parameters& p = view<Parameters>(parameters);
    for (int i = 0; i < S; ++i) {
        for (int j = 0; j < S; ++j) {
            const double sigma = p.sigma[i][j][j], a = p.a[i][j][j], gamma = p.gamma[i][j][j], tol = p.tol[i][j][j];
            LD_REQUIRE(sigma >= 0, "sigma must not be negative");
            LD_REQUIRE(a >= 0, "a must not be negative");
            LD_REQUIRE(gamma >= 0, "gamma must not be negative");
            // A positive tol cuts the range to where the slower exponential has fallen to tol.
            const double trim = tol > 0 ? std::fmin(gamma, 1) / std::log(std::fmin(tol, 0.01)) : 0;
            reach[i * S + j] = std::fmax((a + trim) * sigma, 0);
        }
    }
}

extern "C" const int derived_size = size_in_doubles<Model>;

extern "C" void prepare(const double* parameters, double* derived) {
    const auto& [epsilon, sigma, a, lambda, gamma, costheta0, A, B, p, q, tol] = view<Parameters>(parameters);
    Model& model = view<Model>(derived);
    for (int i = 0; i < S; ++i) {
        for (int j = 0; j < S; ++j) {
            model.pair[i][j] = {sigma[i][j][j], a[i][j][j] * sigma[i][j][j], gamma[i][j][j],
                                0.5 * A[i][j][j] * epsilon[i][j][j], B[i][j][j], p[i][j][j], q[i][j][j]};
            for (int k = 0; k < S; ++k) {
                // The mean of entries ijk and ikj, so that the order of neighbours doesn't matter.
                const double u = 0.5 * lambda[i][j][k] * epsilon[i][j][k], cos_u = costheta0[i][j][k];
                const double v = 0.5 * lambda[i][k][j] * epsilon[i][k][j], cos_v = costheta0[i][k][j];
                model.angle[i][j][k] = {u * square(cos_u) + v * square(cos_v), -2 * (u * cos_u + v * cos_v), u + v};
            }
        }
    }
}

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    const Model& model = view<Model>(parameters);
    struct Leg {
        Vector direction;
        double g;
    } legs[n];

    double sum = 0.0;
    for (int j = 0; j < n; ++j) {
        const Pair& pair = model.pair[center][species[j]];
        const double r_ij = norm(neighbor(r, j)), inverse = 1.0 / r_ij;
        // A neighbour just inside the cutoff may round to r = a sigma, where the exponent changes sign.
        const double exponent = pair.sigma / std::fmin(r_ij - pair.a_sigma, -1e-30);
        const double x = pair.sigma * inverse;
        sum += pair.half_A_epsilon * (pair.B * std::pow(x, pair.p) - std::pow(x, pair.q)) * std::exp(exponent);
        legs[j] = {inverse * neighbor(r, j), std::exp(pair.gamma * exponent)};
    }
    for (int j = 1; j < n; ++j) {
        for (int k = 0; k < j; ++k) {
            const Angle& angle = model.angle[center][species[j]][species[k]];
            const double cos_theta = dot(legs[j].direction, legs[k].direction);
            sum += (angle.c0 + cos_theta * (angle.c1 + cos_theta * angle.c2)) * legs[j].g * legs[k].g;
        }
    }
    return sum;
}
