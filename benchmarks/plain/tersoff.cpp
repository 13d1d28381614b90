// Tersoff, Phys. Rev. B 37, 6991 (1988), for one species.
#include <cmath>

struct Parameters {
    double m, gamma, lambda3, c, d, h, n, beta, lambda2, B, R, D, lambda1, A;
};

static double fade(const Parameters& p, double r) {
    if (r < p.R - p.D) return 1;
    if (r > p.R + p.D) return 0;
    return 0.5 - 0.5 * std::sin(M_PI / 2 * (r - p.R) / p.D);
}

static double dot(const double* u, const double* v) { return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]; }

extern "C" double energy(int n, const double* r, const int*, int, const double* parameters) {
    const Parameters& p = *reinterpret_cast<const Parameters*>(parameters);
    double e = 0;
    for (int j = 0; j < n; j++) {
        double rij = std::sqrt(dot(r + 3 * j, r + 3 * j)), zeta = 0;
        for (int k = 0; k < n; k++) {
            if (k == j) continue;
            double rik = std::sqrt(dot(r + 3 * k, r + 3 * k));
            double cosine = dot(r + 3 * j, r + 3 * k) / (rij * rik);
            double g = 1 + p.c * p.c / (p.d * p.d) - p.c * p.c / (p.d * p.d + std::pow(p.h - cosine, 2));
            zeta += fade(p, rik) * p.gamma * g * std::exp(std::pow(p.lambda3 * (rij - rik), p.m));
        }
        double b = std::pow(1 + std::pow(p.beta * zeta, p.n), -1 / (2 * p.n));
        e += 0.5 * fade(p, rij) * (p.A * std::exp(-p.lambda1 * rij) - b * p.B * std::exp(-p.lambda2 * rij));
    }
    return e;
}
