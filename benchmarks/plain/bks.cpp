// Silica of van Beest, Kramer and van Santen, Phys. Rev. Lett. 64, 1955 (1990), with the damped and shifted
// Coulomb force of Fennell and Gezelter, J. Chem. Phys. 124, 234104 (2006).
#include <cmath>

struct Parameters {
    double q[2], A[2][2], b[2][2], C[2][2], alpha, rc;
};

const double coulomb = 14.399645, short_range = 5.5;

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    const Parameters& p = *reinterpret_cast<const Parameters*>(parameters);
    double edge = std::erfc(p.alpha * p.rc) / p.rc;
    double pull = (edge + 2 * p.alpha / std::sqrt(M_PI) * std::exp(-std::pow(p.alpha * p.rc, 2))) / p.rc;
    double own = p.q[center];
    double total = -coulomb * own * own * (0.5 * (edge + pull * p.rc) + p.alpha / std::sqrt(M_PI));
    for (int j = 0; j < n; j++) {
        const double* v = r + 3 * j;
        double d = std::sqrt(v[0] * v[0] + v[1] * v[1] + v[2] * v[2]);
        int s = species[j];
        total += 0.5 * coulomb * own * p.q[s] * (std::erfc(p.alpha * d) / d - edge + pull * (d - p.rc));
        if (d < short_range)
            total += 0.5 * (p.A[center][s] * std::exp(-p.b[center][s] * d) - p.C[center][s] / std::pow(d, 6));
    }
    return total;
}
