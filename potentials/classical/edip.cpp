// The environment-dependent interatomic potential of Justo et al., Phys. Rev. B 58, 2539 (1998), for any number of
// species, as in Jiang, Morgan and Szlufarska, Phys. Rev. B 86, 144118 (2012):
//   E_i = sum_j A [(B / r_ij)^rho - exp(-beta Z^2)] exp(sigma / (r_ij - a)) + sum_{j<k} g(r_ij) g(r_ik) h
//   Z   = sum_j exp(alpha / (1 - x_j^-3)),   x = max(r - c, 0) / (a - c),   g = exp(gamma / (r - a))
//   h   = lambda [1 - exp(-w) + eta w],   w = Q0 exp(-mu Z) (cos theta + tau)^2
//   tau = u1 + u2 [u3 exp(-u4 Z) - exp(-2 u4 Z)]
// Energies in eV, lengths in angstrom. Every neighbour lies within its own pair's cutoff.
#include "kernel.hpp"

using namespace ld;

constexpr int S = LD_SPECIES;

// A LAMMPS file's columns, by [centre][first neighbour][second neighbour]. cutoffA is a, and cutoffC is c.
using Column = double[S][S][S];
struct Parameters {
    Column A, B, cutoffA, cutoffC, alpha, beta, eta, gamma, lambda, mu, rho, sigma, Q0, u1, u2, u3, u4;
};

extern "C" void cutoffs(const double* parameters, double* reach) {
    const Parameters& p = view<Parameters>(parameters);
    for (int i = 0; i < S; ++i) {
        for (int j = 0; j < S; ++j) {
            LD_REQUIRE(p.cutoffA[i][j][j] >= 0, "cutoffA must not be negative");
            LD_REQUIRE(p.B[i][j][j] >= 0 && p.alpha[i][j][j] >= 0, "B and alpha must not be negative");
            LD_REQUIRE(p.gamma[i][j][j] >= 0 && p.sigma[i][j][j] >= 0, "gamma and sigma must not be negative");
            reach[i * S + j] = p.cutoffA[i][j][j];
        }
    }
}

static double coordination(double r, double a, double c, double alpha) {
    if (r <= c) return 1.0;
    const double x = (r - c) / (a - c), cube = x * x * x;
    return std::exp(alpha * cube / std::fmin(cube - 1, -1e-30));
}

extern "C" double energy(int n, const double* r, const int* species, int i, const double* parameters) {
    const Parameters& p = view<Parameters>(parameters);
    struct Leg {
        Vector direction;
        double g;
    } legs[n];

    double Z = 0.0, sum = 0.0, attraction[S] = {};
    for (int first = 0; first < n; ++first) {
        const int j = species[first];
        const double r_ij = norm(neighbor(r, first));
        // A neighbour just inside the cutoff may round to r = a, where the exponents change sign.
        const double edge = 1 / std::fmin(r_ij - p.cutoffA[i][j][j], -1e-30);
        const double strength = p.A[i][j][j] * std::exp(p.sigma[i][j][j] * edge);
        Z += coordination(r_ij, p.cutoffA[i][j][j], p.cutoffC[i][j][j], p.alpha[i][j][j]);
        sum += strength * std::pow(p.B[i][j][j] / r_ij, p.rho[i][j][j]);
        for (int kind = 0; kind < S; ++kind) attraction[kind] += kind == j ? strength : 0.0;
        legs[first] = {neighbor(r, first) / r_ij, std::exp(p.gamma[i][j][j] * edge)};
    }
    for (int j = 0; j < S; ++j) sum -= attraction[j] * std::exp(-p.beta[i][j][j] * Z * Z);

    for (int first = 1; first < n; ++first) {
        for (int second = 0; second < first; ++second) {
            const int j = species[first], k = species[second];
            // The mean of entries ijk and ikj, so that the order of neighbours doesn't matter.
            const auto mean = [&](const Column& column) { return 0.5 * (column[i][j][k] + column[i][k][j]); };
            const double decay = std::exp(-mean(p.u4) * Z), tau = mean(p.u1) + mean(p.u2) * decay * (mean(p.u3) - decay);
            const double cos_theta = dot(legs[first].direction, legs[second].direction);
            const double w = mean(p.Q0) * std::exp(-mean(p.mu) * Z) * square(cos_theta + tau);
            sum += mean(p.lambda) * (1 - std::exp(-w) + mean(p.eta) * w) * legs[first].g * legs[second].g;
        }
    }
    return sum;
}
