// The environment-dependent interatomic potential: Justo et al., Phys. Rev. B 58, 2539 (1998).
#include <array>
#include <cmath>
#include <vector>

struct Parameters {
    double A, B, a, c, alpha, beta, eta, gamma, lambda, mu, rho, sigma, Q0, u1, u2, u3, u4;
};

// How much a neighbour adds to the coordination.
static double share(const Parameters& p, double distance) {
    if (distance < p.c) return 1;
    return std::exp(p.alpha / (1 - std::pow((distance - p.c) / (p.a - p.c), -3)));
}

extern "C" double energy(int n, const double* r, const int*, int, const double* parameters) {
    const Parameters& p = *reinterpret_cast<const Parameters*>(parameters);
    std::vector<double> lengths;
    std::vector<std::array<double, 3>> directions;
    double Z = 0;
    for (int j = 0; j < n; j++) {
        const double* v = r + 3 * j;
        double length = std::hypot(v[0], v[1], v[2]);
        if (length < p.a) {
            lengths.push_back(length);
            directions.push_back({v[0] / length, v[1] / length, v[2] / length});
            Z += share(p, length);
        }
    }

    double Q = p.Q0 * std::exp(-p.mu * Z);
    double tau = p.u1 + p.u2 * (p.u3 * std::exp(-p.u4 * Z) - std::exp(-2 * p.u4 * Z));
    double total = 0;
    for (std::size_t j = 0; j < lengths.size(); j++) {
        double bond = std::pow(p.B / lengths[j], p.rho) - std::exp(-p.beta * Z * Z);
        total += p.A * bond * std::exp(p.sigma / (lengths[j] - p.a));
        for (std::size_t k = j + 1; k < lengths.size(); k++) {
            const auto &s = directions[j], &t = directions[k];
            double w = Q * std::pow(s[0] * t[0] + s[1] * t[1] + s[2] * t[2] + tau, 2);
            double h = p.lambda * (1 - std::exp(-w) + p.eta * w);
            total += std::exp(p.gamma / (lengths[j] - p.a)) * std::exp(p.gamma / (lengths[k] - p.a)) * h;
        }
    }
    return total;
}
