// The modified embedded-atom method, as in Gullett, Wagner and Slepoy, Sandia report 2003-8782:
//   E_i   = F(rho_0 G(Gamma) / rho_ref) + 1/2 sum_j S_ij phi(r_ij),   F(x) = A Ec x ln x
//   Gamma = sum_{l=1..3} t_l (rho_l / rho_0)^2
//   rho_l^2 = c_l sum_{j,k} f_l(r_ij) S_ij f_l(r_ik) S_ik P_l(cos theta_jik),   c = 1, 1, 2/3, 2/5
//   f_l   = rho0 exp(-beta_l (r / re - 1))
//   S_ij  = f_c((rc - r_ij) / delr) prod_k f_c((C_ikj - Cmin) / (Cmax - Cmin))
// C_ikj is the squared ratio of the axes of the ellipse through i, k and j. Energies in eV, lengths in angstrom.
#include "meam_reference.hpp"

// phi takes up to 34 reference structures, so r phi is tabulated. Each interval has a polynomial of its own,
// through Lobatto's points. Intervals end at the whole values of alpha (r / re - 1), where phi changes its form.
constexpr int INTERVALS = 512, POINTS = 6;
constexpr double NODES[POINTS] = {0, 0.09549150281252627, 0.3454915028125263, 0.6545084971874737, 0.9045084971874737, 1};
constexpr double SHORTEST = 1e-3;

struct Polynomial {
    double c[POINTS];  // In Newton's form.

    double operator()(double t) const {
        double sum = c[POINTS - 1];
        for (int m = POINTS - 2; m >= 0; --m) sum = c[m] + (t - NODES[m]) * sum;
        return sum;
    }
};

struct Model {
    Polynomial rphi[S * (S + 1) / 2][INTERVALS];
    double start[S][S], inverse_step[S][S];
    double amplitude[S][4], decay[S][4], re[S];
    // The mean t_l at a centre is a ratio of two sums over its neighbours' densities, with these weights.
    double above[S][S][3], below[S][3];
    double Cmin[S][S][S], Cmax[S][S][S], inverse_width[S][S][S];
    Embedding embeddings[S];
    double rc, inverse_delr;
};

static int pair_index(int a, int b) { return a >= b ? a * (a + 1) / 2 + b : b * (b + 1) / 2 + a; }

// As in LAMMPS, nothing screens a pair unless some Cmax of it reaches 1.
static bool is_screened(const Parameters& p, int i, int j) {
    for (int k = 0; k < S; ++k)
        if (p.Cmax[i][j][k] >= 1) return true;
    return false;
}

extern "C" void cutoffs(const double* parameters, double* reach) {
    const Parameters& p = view<Parameters>(parameters);
    LD_REQUIRE(p.rc > 0, "rc must be positive");
    LD_REQUIRE(p.delr >= 0, "delr must not be negative");
    LD_REQUIRE(p.gsmooth_factor > 0, "gsmooth_factor must be positive");
    for (int i = 0; i < S; ++i) {
        LD_REQUIRE(p.rho0[i] > 0, "rho0 must be positive");
        for (int j = 0; j < S; ++j) {
            LD_REQUIRE(p.re[i][j] > 0, "re must be positive");
            LD_REQUIRE(p.alpha[i][j] > 0, "alpha must be positive");
            LD_REQUIRE(p.alpha[i][j] * p.rc / p.re[i][j] < 100, "alpha rc / re must be below 100");
            LD_REQUIRE(p.theta[i][j] > 0 && p.theta[i][j] <= 180, "theta must be above 0, and at most 180");
            // An atom past rc still screens: the widest ellipses reach further than their own axis.
            for (int k = 0; k < S; ++k) {
                const double C = std::fmax(p.Cmax[i][j][k], 2.0);
                reach[i * S + k] = std::fmax(reach[i * S + k], p.rc * C / std::sqrt(4 * (C - 1)));
            }
        }
    }
}

static void tabulate(const Parameters& p, const Reference (&references)[S][S], int a, int b, Model& model) {
    Expansion terms;
    expand(p, references, a, b, terms);
    const double unit = p.re[a][b] / p.alpha[a][b];
    const double step = unit / std::floor((INTERVALS - 2) * unit / p.rc);
    const double start = p.re[a][b] - step * std::floor((p.re[a][b] - SHORTEST) / step);
    model.start[a][b] = model.start[b][a] = start;
    model.inverse_step[a][b] = model.inverse_step[b][a] = 1 / step;
    for (int interval = 0; interval < INTERVALS; ++interval) {
        double* c = model.rphi[pair_index(a, b)][interval].c;
        for (int m = 0; m < POINTS; ++m) {
            const double r = start + (interval + NODES[m]) * step;
            double difference = r * pair_function(p, model.embeddings, references, terms, a, b, r);
            for (int below = 0; below < m; ++below) difference = (difference - c[below]) / (NODES[m] - NODES[below]);
            c[m] = difference;
        }
    }
}

extern "C" const int derived_size = size_in_doubles<Model>;

extern "C" void prepare(const double* parameters, double* derived) {
    const Parameters& p = view<Parameters>(parameters);
    Model& model = view<Model>(derived);
    Reference references[S][S];
    // For one element the two averages are the same, and only the first is smooth at t = 0.
    const bool weighted = p.ialloy == 1 && (S > 1 || p.mixture_ref_t > 0);
    for (int i = 0; i < S; ++i) {
        model.embeddings[i] = embedding(p, i);
        model.re[i] = p.re[i][i];
        for (int l = 0; l < 4; ++l) {
            model.amplitude[i][l] = p.rho0[i] * (weighted && l > 0 ? weight(p, i, l - 1) : 1.0);
            model.decay[i][l] = p.beta[i][l] / p.re[i][i];
        }
        for (int l = 0; l < 3; ++l) model.below[i][l] = weighted ? square(weight(p, i, l)) : 1.0;
        for (int j = 0; j < S; ++j) {
            references[i][j] = reference(p, i, j);
            for (int l = 0; l < 3; ++l) model.above[i][j][l] = weight(p, p.ialloy == 2 ? i : j, l);
            for (int k = 0; k < S; ++k) {
                const double high = is_screened(p, i, j) ? std::fmax(p.Cmax[i][j][k], 0.0) : 0.0;
                const double low = std::fmin(p.Cmin[i][j][k], high);
                model.Cmin[i][j][k] = low;
                model.Cmax[i][j][k] = high;
                model.inverse_width[i][j][k] = high > low ? 1 / (high - low) : 0.0;
            }
        }
    }
    for (int a = 0; a < S; ++a)
        for (int b = 0; b < S; ++b)
            if (p.rank[a] <= p.rank[b]) tabulate(p, references, a, b, model);
    model.rc = p.rc;
    model.inverse_delr = 1 / std::fmax(p.delr, 1e-30);
}

// C_ikj = across / along. `along` is positive only for a k that lies between the planes through i and j.
struct Ellipse {
    double across, along;

    Ellipse(const Vector& to_j, const Vector& to_k) {
        const double jj = dot(to_j, to_j), jk = dot(to_j, to_k);
        across = jj * dot(to_k, to_k) - jk * jk;
        along = jk * (jj - jk);
    }

    bool is_within(double C) const { return along > 0 && across < C * along; }
};

extern "C" double energy(int n, const double* r, const int* species, int i, const double* parameters) {
    const Model& model = view<Model>(parameters);
    double pairs = 0.0, rho0 = 0.0, above[3] = {}, below[3] = {};
    double dipole[3] = {}, quadrupole[5] = {}, octupole[7] = {};  // In real spherical harmonics.
    for (int bonded = 0; bonded < n; ++bonded) {
        const int j = species[bonded];
        const Vector to_j = neighbor(r, bonded);
        const double r_ij = norm(to_j);
        if (r_ij >= model.rc) continue;

        // Most pairs are either hidden or in plain sight, and that takes no division to find.
        bool hidden = false, shaded = false;
        for (int other = 0; other < n && !hidden; ++other) {
            if (other == bonded) continue;
            const Ellipse ellipse(to_j, neighbor(r, other));
            hidden = ellipse.is_within(model.Cmin[i][j][species[other]]);
            shaded |= ellipse.is_within(model.Cmax[i][j][species[other]]);
        }
        if (hidden) continue;
        double S_ij = f_c((model.rc - r_ij) * model.inverse_delr);
        for (int other = 0; shaded && other < n; ++other) {
            const int k = species[other];
            const Ellipse ellipse(to_j, neighbor(r, other));
            if (other != bonded && ellipse.is_within(model.Cmax[i][j][k]))
                S_ij *= f_c((ellipse.across / ellipse.along - model.Cmin[i][j][k]) * model.inverse_width[i][j][k]);
        }

        const double place = (r_ij - model.start[i][j]) * model.inverse_step[i][j];
        const int interval = int(place > 0 ? (place < INTERVALS - 1 ? place : INTERVALS - 1) : 0);
        pairs += S_ij * model.rphi[pair_index(i, j)][interval](place - interval) / r_ij;

        double f[4];
        for (int l = 0; l < 4; ++l) f[l] = S_ij * model.amplitude[j][l] * std::exp(model.decay[j][l] * (model.re[j] - r_ij));
        rho0 += f[0];
        for (int l = 0; l < 3; ++l) above[l] += model.above[i][j][l] * f[0], below[l] += model.below[j][l] * f[0];
        const auto [x, y, z] = to_j / r_ij;
        const double xx = x * x, yy = y * y, zz = z * z;
        const double P1[3] = {x, y, z}, P2[5] = {x * y, x * z, y * z, xx - yy, zz - 1.0 / 3};
        const double P3[7] = {x * (xx - 3 * yy), y * (yy - 3 * xx), z * (xx - yy), x * y * z,
                              x * (zz - 0.2),    y * (zz - 0.2),    z * (zz - 0.6)};
        for (int m = 0; m < 3; ++m) dipole[m] += f[1] * P1[m];
        for (int m = 0; m < 5; ++m) quadrupole[m] += f[2] * P2[m];
        for (int m = 0; m < 7; ++m) octupole[m] += f[3] * P3[m];
    }

    constexpr double NORMS2[5] = {2, 2, 2, 0.5, 1.5}, NORMS3[7] = {0.25, 0.25, 1.5, 6, 3.75, 3.75, 2.5};
    double squares[3] = {}, t[3];
    for (int m = 0; m < 3; ++m) squares[0] += square(dipole[m]);
    for (int m = 0; m < 5; ++m) squares[1] += NORMS2[m] * square(quadrupole[m]);
    for (int m = 0; m < 7; ++m) squares[2] += NORMS3[m] * square(octupole[m]);
    for (int l = 0; l < 3; ++l) t[l] = below[l] > 1e-100 ? above[l] / below[l] : 0.0;
    return model.embeddings[i](rho0, t, squares) + 0.5 * pairs;
}
