// Gupta's tight-binding potential for metals, as in Cleri and Rosato, Phys. Rev. B 48, 22 (1993):
//   E_i = sum_j A exp(-p (r/r0 - 1)) - sqrt(sum_j xi^2 exp(-2q (r/r0 - 1)))
// Both sums are faded out towards the cutoff.
#include "kernel.hpp"

struct Parameters {
    double A, xi, p, q, r0, cutoff;
};

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    if (n == 0) return 0.0;
    const auto& [A, xi, p, q, r0, cutoff] = ld::view<Parameters>(parameters);
    double repulsion = 0.0, band = 0.0;
    for (int j = 0; j < n; ++j) {
        const double r_ij = ld::norm(ld::neighbor(r, j)), stretch = r_ij / r0 - 1;
        const double fade = ld::square(1 - std::pow(r_ij / cutoff, 12));
        repulsion += fade * A * std::exp(-p * stretch);
        band += fade * xi * xi * std::exp(-2 * q * stretch);
    }
    return repulsion - std::sqrt(band);
}
