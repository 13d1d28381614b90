// Vashishta, Kalia, Nakano and Rino, J. Appl. Phys. 101, 103515 (2007), for any number of species:
//   U2 = H / r^eta + Z_i Z_j e^2 exp(-r / lambda1) / r - D exp(-r / lambda4) / r^4 - W / r^6
//   U3 = B x / (1 + C x) g(r_ij) g(r_ik),   x = (cos theta - cos theta0)^2,   g = exp(gamma / (r - r0))
// U2 loses its tangent at rc. This is the pair term U2, or with the macro ANGLES the site term U3, whose range is
// far shorter. Energies in eV, lengths in angstrom.
#include "kernel.hpp"

using namespace ld;

constexpr int S = LD_SPECIES;
constexpr double COULOMB = 14.399645;

// A LAMMPS file's columns, by [centre][first neighbour][second neighbour].
using Column = double[S][S][S];
struct Parameters {
    Column H, eta, Z_i, Z_j, lambda1, D, lambda4, W, rc, B, gamma, r0, C, costheta0;
};

#ifdef ANGLES
extern "C" void cutoffs(const double* parameters, double* reach) {
    const Parameters& p = view<Parameters>(parameters);
    for (int i = 0; i < S; ++i) {
        for (int j = 0; j < S; ++j) {
            LD_REQUIRE(p.r0[i][j][j] >= 0, "r0 must not be negative");
            LD_REQUIRE(p.gamma[i][j][j] >= 0, "gamma must not be negative");
            for (int k = 0; k < S; ++k) LD_REQUIRE(p.C[i][j][k] >= 0, "C must not be negative");
            reach[i * S + j] = p.r0[i][j][j];
        }
    }
}

extern "C" double energy(int n, const double* r, const int* species, int i, const double* parameters) {
    const Parameters& p = view<Parameters>(parameters);
    struct Leg {
        Vector direction;
        double g;
    } legs[n];
    for (int first = 0; first < n; ++first) {
        const int j = species[first];
        const double r_ij = norm(neighbor(r, first));
        // A neighbour just inside the cutoff may round to r = r0, where the exponent changes sign.
        legs[first] = {neighbor(r, first) / r_ij, std::exp(p.gamma[i][j][j] / std::fmin(r_ij - p.r0[i][j][j], -1e-30))};
    }
    double sum = 0.0;
    for (int first = 1; first < n; ++first) {
        for (int second = 0; second < first; ++second) {
            const int j = species[first], k = species[second];
            const auto mean = [&](const Column& column) { return 0.5 * (column[i][j][k] + column[i][k][j]); };
            const double x = square(dot(legs[first].direction, legs[second].direction) - mean(p.costheta0));
            sum += mean(p.B) * x / (1 + mean(p.C) * x) * legs[first].g * legs[second].g;
        }
    }
    return sum;
}
#else
extern "C" void cutoffs(const double* parameters, double* reach) {
    const Parameters& p = view<Parameters>(parameters);
    for (int a = 0; a < S; ++a) {
        for (int b = 0; b < S; ++b) {
            LD_REQUIRE(p.rc[a][b][b] >= 0, "rc must not be negative");
            LD_REQUIRE(p.lambda1[a][b][b] >= 0 && p.lambda4[a][b][b] >= 0, "lambda1 and lambda4 must not be negative");
            reach[a * S + b] = 0.5 * (p.rc[a][b][b] + p.rc[b][a][a]);
        }
    }
}

// A screening length of 0 means no screening.
static double rate(double length) { return length > 0 ? 1 / length : 0.0; }

// A pair has the mean of the parameters in its two entries.
static double pair(double r, int a, int b, const double* parameters) {
    const Parameters& p = view<Parameters>(parameters);
    const auto mean = [&](const Column& column) { return 0.5 * (column[a][b][b] + column[b][a][a]); };
    const double eta = mean(p.eta), k1 = rate(mean(p.lambda1)), k4 = rate(mean(p.lambda4)), rc = mean(p.rc);
    const double charges = COULOMB / 2 * (p.Z_i[a][b][b] * p.Z_j[a][b][b] + p.Z_i[b][a][a] * p.Z_j[b][a][a]);
    struct Terms {
        double steric, coulomb, dipole, dispersion;
        double sum() const { return steric + coulomb - dipole - dispersion; }
    };
    const auto at = [&](double d) {
        const double x = 1 / d, x4 = square(x * x);
        return Terms{mean(p.H) * std::pow(x, eta), charges * x * std::exp(-k1 * d), mean(p.D) * x4 * std::exp(-k4 * d),
                     mean(p.W) * x4 * x * x};
    };
    // The paper defines the shift by these coefficients, so they are part of its energy.
    const Terms end = at(rc);
    const double tilt = (eta * end.steric + (1 + k1 * rc) * end.coulomb - (4 + k4 * rc) * end.dipole - 6 * end.dispersion) / rc;
    return at(r).sum() + r * tilt - (end.sum() + rc * tilt);
}

#include "pair.hpp"
#endif
