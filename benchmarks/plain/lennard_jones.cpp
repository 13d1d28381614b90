// Lennard-Jones for two species, with the mixing rules of Lorentz and Berthelot, shifted to zero at the cutoff.
#include <cmath>

static double pair(double epsilon, double sigma, double d) {
    return 4 * epsilon * (std::pow(sigma / d, 12) - std::pow(sigma / d, 6));
}

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    const double *epsilons = parameters, *sigmas = parameters + 2, cutoff = parameters[4];
    double e = 0;
    for (int j = 0; j < n; j++) {
        double d = std::sqrt(r[3 * j] * r[3 * j] + r[3 * j + 1] * r[3 * j + 1] + r[3 * j + 2] * r[3 * j + 2]);
        double epsilon = std::sqrt(epsilons[center] * epsilons[species[j]]);
        double sigma = (sigmas[center] + sigmas[species[j]]) / 2;
        e += 0.5 * (pair(epsilon, sigma, d) - pair(epsilon, sigma, cutoff));
    }
    return e;
}
