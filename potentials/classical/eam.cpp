// The embedded-atom method, Daw and Baskes, Phys. Rev. B 29, 6443 (1984), from tables:
//   E_i = F(sum_j rho(r_ij)) + 1/2 sum_j phi(r_ij)
// Energies in eV, lengths in angstrom. Tables start at 0, and are interpolated as LAMMPS does it.
// With the macro SHIFTED, F starts at rho_min: Zhou, Bartelt and Sills, Phys. Rev. B 103, 014108 (2021).
// ANGULAR adds the terms of Mishin, Mehl and Papaconstantopoulos, Acta Mater. 53, 4029 (2005):
//   1/2 |mu|^2 + 1/2 |lambda|^2 - 1/6 (tr lambda)^2,   mu = sum_j u(r_ij) r_ij,   lambda = sum_j w(r_ij) r_ij r_ij^T
// NRHO and NR are their lengths. HOSTS is the number of species where an atom's density depends on
// the species that receives it (Finnis and Sinclair), and otherwise 1.
#include "kernel.hpp"

using namespace ld;

constexpr int S = LD_SPECIES;

// A knot past VAST stands for a file's INF or NAN. Each cubic that it shapes becomes the constant NO_VALUE,
// which outweighs all else, so one test for each atom finds it.
constexpr double VAST = 1e200, NO_VALUE = 1e300;

struct Parameters {
    double F[S][NRHO];
    double rho[S][HOSTS][NR];          // By [source][host].
    double rphi[S * (S + 1) / 2][NR];  // r phi, for the pairs 00, 10, 11, 20, ...
#ifdef ANGULAR
    double u[S * (S + 1) / 2][NR], w[S * (S + 1) / 2][NR];
#endif
    double cutoff, drho, dr, rho_max;
    double extrapolate;  // 0 to stop at a density past rho_max, so that the caller can warn of it.
};

// One interval of a table, in t from 0 to 1.
struct Cubic {
    double c0, c1, c2, c3;
    double operator()(double t) const { return c0 + t * (c1 + t * (c2 + t * c3)); }
};

struct Interval {
    Cubic rho, rphi;
#ifdef ANGULAR
    Cubic u, w;
#endif
};

struct Model {
    Interval pair[S][S][NR - 1];  // By [centre][neighbour].
    Cubic F[S][NRHO - 1];
    double end_slope[S];
    double inverse_drho, inverse_dr, rho_min, rho_max, extrapolate;
};

// The slope given to knot m of n, per step: the widest centred difference that fits, up to five points.
static double knot_slope(const double* y, int n, int m) {
    if (m == 0) return y[1] - y[0];
    if (m == n - 1) return y[n - 1] - y[n - 2];
    if (m == 1 || m == n - 2) return (y[m + 1] - y[m - 1]) / 2;
    return (y[m - 2] - y[m + 2] + 8 * (y[m + 1] - y[m - 1])) / 12;
}

static Cubic hermite(const double* y, int n, int m) {
    const double rise = y[m + 1] - y[m], left = knot_slope(y, n, m), right = knot_slope(y, n, m + 1);
    if (std::fabs(y[m]) + std::fabs(rise) + std::fabs(left) + std::fabs(right) > VAST) return {NO_VALUE, 0, 0, 0};
    return {y[m], left, 3 * rise - 2 * left - right, left + right - 2 * rise};
}

extern "C" void cutoffs(const double* parameters, double* reach) {
    const double cutoff = view<Parameters>(parameters).cutoff;
    LD_REQUIRE(cutoff > 0, "the cutoff must be positive");
    for (int pair = 0; pair < S * S; ++pair) reach[pair] = cutoff;
}

extern "C" const int derived_size = size_in_doubles<Model>;

extern "C" void prepare(const double* parameters, double* derived) {
    const Parameters& p = view<Parameters>(parameters);
    Model& model = view<Model>(derived);
    for (int i = 0; i < S; ++i) {
        for (int m = 0; m < NRHO - 1; ++m) model.F[i][m] = hermite(p.F[i], NRHO, m);
#ifdef SHIFTED
        // As in LAMMPS, the second cubic also serves the first interval.
        const Cubic c = model.F[i][1];
        model.F[i][0] = {c(-1), c.c1 - 2 * c.c2 + 3 * c.c3, c.c2 - 3 * c.c3, c.c3};
#endif
        model.end_slope[i] = knot_slope(p.F[i], NRHO, NRHO - 1) / p.drho;
        for (int j = 0; j < S; ++j) {
            const double* rho = p.rho[j][HOSTS == 1 ? 0 : i];
            const int pair = i >= j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i;
            for (int m = 0; m < NR - 1; ++m) {
                Interval& interval = model.pair[i][j][m];
                interval.rphi = hermite(p.rphi[pair], NR, m);
                // Only the density is tested for NO_VALUE, so it carries that of the other tables too.
                bool is_missing = interval.rphi.c0 > VAST;
#ifdef ANGULAR
                interval.u = hermite(p.u[pair], NR, m);
                interval.w = hermite(p.w[pair], NR, m);
                is_missing |= interval.u.c0 > VAST || interval.w.c0 > VAST;
#endif
                interval.rho = is_missing ? Cubic{NO_VALUE, 0, 0, 0} : hermite(rho, NR, m);
            }
        }
    }
    model.inverse_drho = 1 / p.drho;
    model.inverse_dr = 1 / p.dr;
    model.rho_min = p.rho_max - (NRHO - 1) * p.drho;
    model.rho_max = p.rho_max;
    model.extrapolate = p.extrapolate;
}

struct Place {
    int m;
    double t;
};

// Where x, in steps, lies in a table of n knots. The first cubic continues below it, the last value above.
static Place locate(double x, int n) {
    const int m = int(x > 0 ? (x < n - 2 ? x : n - 2) : 0);
    const double t = x - m;
    return {m, t > 1 ? 1 : t};
}

static double embed(const Model& model, int center, double rho) {
#ifdef SHIFTED
    const auto [m, t] = locate((rho - model.rho_min) * model.inverse_drho, NRHO);
    if (t < 0 && model.F[center][0].c0 < VAST) {
        if (model.extrapolate == 0) throw Extrapolation{"the density is before the start of the table"};
        return model.F[center][0].c0 + model.F[center][0].c1 * t;
    }
#else
    const auto [m, t] = locate(rho * model.inverse_drho, NRHO);
#endif
    const double F = model.F[center][m](t);
    if (rho + F > VAST) throw "a distance or a density lies where the potential's table holds INF or NAN";
    if (!(rho > model.rho_max)) return F;
    if (model.extrapolate == 0) throw Extrapolation{"the density is past the end of the table"};
    return F + model.end_slope[center] * (rho - model.rho_max);
}

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    const Model& model = view<Model>(parameters);
    double rho = 0.0, phi = 0.0;
    Vector mu = {}, diagonal = {}, off_diagonal = {};
    for (int j = 0; j < n; ++j) {
        const double r_ij = norm(neighbor(r, j));
        const auto [m, t] = locate(r_ij * model.inverse_dr, NR);
        const Interval& interval = model.pair[center][species[j]][m];
        rho += interval.rho(t);
        phi += interval.rphi(t) / r_ij;
#ifdef ANGULAR
        const Vector v = neighbor(r, j), wv = interval.w(t) * v;
        mu = mu + interval.u(t) * v;
        diagonal = diagonal + Vector{wv.x * v.x, wv.y * v.y, wv.z * v.z};
        off_diagonal = off_diagonal + Vector{wv.y * v.z, wv.z * v.x, wv.x * v.y};
#endif
    }
    const double angular = 0.5 * (dot(mu, mu) + dot(diagonal, diagonal)) + dot(off_diagonal, off_diagonal) -
                           square(diagonal.x + diagonal.y + diagonal.z) / 6;
    return embed(model, center, rho) + 0.5 * phi + angular;
}
