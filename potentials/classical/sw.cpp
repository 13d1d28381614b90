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

extern "C" double energy(int n, const double* r, const int* species, int i, const double* parameters) {
    const auto& [epsilon, sigma, a, lambda, gamma, costheta0, A, B, p, q, tol] = view<Parameters>(parameters);
    struct Leg {
        Vector direction;
        double g;
    } legs[n];

    double sum = 0.0;
    for (int first = 0; first < n; ++first) {
        const int j = species[first];
        const double r_ij = norm(neighbor(r, first)), x = sigma[i][j][j] / r_ij;
        // A neighbour just inside the cutoff may round to r = a sigma, where the exponent changes sign.
        const double exponent = sigma[i][j][j] / std::fmin(r_ij - a[i][j][j] * sigma[i][j][j], -1e-30);
        const double powers = B[i][j][j] * std::pow(x, p[i][j][j]) - std::pow(x, q[i][j][j]);
        sum += 0.5 * A[i][j][j] * epsilon[i][j][j] * powers * std::exp(exponent);
        legs[first] = {neighbor(r, first) / r_ij, std::exp(gamma[i][j][j] * exponent)};
    }
    for (int first = 1; first < n; ++first) {
        for (int second = 0; second < first; ++second) {
            const int j = species[first], k = species[second];
            const double cos_theta = dot(legs[first].direction, legs[second].direction);
            // The mean of entries ijk and ikj, so that the order of neighbours doesn't matter.
            const double u = 0.5 * lambda[i][j][k] * epsilon[i][j][k], cos_u = costheta0[i][j][k];
            const double v = 0.5 * lambda[i][k][j] * epsilon[i][k][j], cos_v = costheta0[i][k][j];
            const double c0 = u * square(cos_u) + v * square(cos_v), c1 = -2 * (u * cos_u + v * cos_v);
            sum += (c0 + cos_theta * (c1 + cos_theta * (u + v))) * legs[first].g * legs[second].g;
        }
    }
    return sum;
}
