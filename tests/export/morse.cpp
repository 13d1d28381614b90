// A Morse potential with a depth for each species, which refuses atoms that are very close.
#include <cmath>

extern "C" double energy(int n, const double* r, const int* species, int center, const double* p) {
    const double *D = p, alpha = p[2], r0 = p[3], cutoff = p[4];
    double sum = 0.25 * center;
    for (int j = 0; j < n; ++j) {
        const double distance =
            std::sqrt(r[3 * j] * r[3 * j] + r[3 * j + 1] * r[3 * j + 1] + r[3 * j + 2] * r[3 * j + 2]);
        if (distance < 0.5) throw "\"closer\" than ${half} an \\ångström??/";
        const double x = std::exp(-alpha * (distance - r0)), taper = 1 - distance / cutoff;
        sum += (D[center] + 0.5 * D[species[j]]) * (x * x - 2 * x) * taper * taper;
    }
    return sum;
}
