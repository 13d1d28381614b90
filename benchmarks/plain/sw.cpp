// Stillinger and Weber, Phys. Rev. B 31, 5262 (1985).
#include <cmath>

struct Parameters {
    double epsilon, sigma, a, lambda, gamma, cos0, A, B, p, q;
};

static double dot(const double* u, const double* v) { return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]; }

extern "C" double energy(int n, const double* r, const int*, int, const double* parameters) {
    const Parameters& s = *reinterpret_cast<const Parameters*>(parameters);
    double e = 0;
    for (int j = 0; j < n; j++) {
        double rij = std::sqrt(dot(r + 3 * j, r + 3 * j)), x = rij / s.sigma;
        if (x >= s.a) continue;
        e += 0.5 * s.A * (s.B * std::pow(x, -s.p) - std::pow(x, -s.q)) * std::exp(1 / (x - s.a));
        for (int k = j + 1; k < n; k++) {
            double rik = std::sqrt(dot(r + 3 * k, r + 3 * k)), y = rik / s.sigma;
            if (y >= s.a) continue;
            double cosine = dot(r + 3 * j, r + 3 * k) / (rij * rik);
            e += s.lambda * std::exp(s.gamma / (x - s.a) + s.gamma / (y - s.a)) * std::pow(cosine - s.cos0, 2);
        }
    }
    return s.epsilon * e;
}
