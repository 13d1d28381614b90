// Vashishta, Kalia, Nakano and Rino, J. Appl. Phys. 101, 103515 (2007), for two species.
#include <cmath>

struct Parameters {
    double H[2][2], eta[2][2], Z[2], lambda1[2][2], D[2][2], lambda4[2][2], W[2][2];
    double B[2][2][2], gamma[2][2], r0[2][2], C[2][2][2], cos0[2][2][2];
    double rc;
};

const double coulomb = 14.399645;

static double two_body(const Parameters& p, int a, int b, double r) {
    return p.H[a][b] / std::pow(r, p.eta[a][b]) + coulomb * p.Z[a] * p.Z[b] / r * std::exp(-r / p.lambda1[a][b]) -
           p.D[a][b] / std::pow(r, 4) * std::exp(-r / p.lambda4[a][b]) - p.W[a][b] / std::pow(r, 6);
}

// The paper shifts the force to zero at the cutoff, so this slope is part of its energy.
static double two_body_slope(const Parameters& p, int a, int b, double r) {
    return -p.eta[a][b] * p.H[a][b] / std::pow(r, p.eta[a][b] + 1) -
           coulomb * p.Z[a] * p.Z[b] / r * std::exp(-r / p.lambda1[a][b]) * (1 / r + 1 / p.lambda1[a][b]) +
           p.D[a][b] / std::pow(r, 4) * std::exp(-r / p.lambda4[a][b]) * (4 / r + 1 / p.lambda4[a][b]) +
           6 * p.W[a][b] / std::pow(r, 7);
}

static double dot(const double* u, const double* v) { return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]; }

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    const Parameters& p = *reinterpret_cast<const Parameters*>(parameters);
    int a = center;
    double e = 0;
    for (int j = 0; j < n; j++) {
        int b = species[j];
        double rij = std::sqrt(dot(r + 3 * j, r + 3 * j));
        e += 0.5 * (two_body(p, a, b, rij) - two_body(p, a, b, p.rc) - (rij - p.rc) * two_body_slope(p, a, b, p.rc));
        if (rij >= p.r0[a][b]) continue;
        for (int k = j + 1; k < n; k++) {
            int c = species[k];
            double rik = std::sqrt(dot(r + 3 * k, r + 3 * k));
            if (rik >= p.r0[a][c]) continue;
            double delta = dot(r + 3 * j, r + 3 * k) / (rij * rik) - p.cos0[a][b][c];
            e += p.B[a][b][c] * std::exp(p.gamma[a][b] / (rij - p.r0[a][b]) + p.gamma[a][c] / (rik - p.r0[a][c])) *
                 delta * delta / (1 + p.C[a][b][c] * delta * delta);
        }
    }
    return e;
}
