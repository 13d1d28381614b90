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

// By [centre][neighbour].
struct Bond {
    double amplitude[4], decay[4];
    double above[3], below[3];  // The centre's mean t_l is a ratio of two sums of densities, with these weights.
    double start, inverse_step;
    double Cmin[S], most_Cmax;  // For the search. Neither is negative.
    double widest;              // The largest (r_ik / r_ij)^2 of an atom that screens.
};

struct Screen {
    double Cmin, inverse_width;
};

struct Model {
    Polynomial rphi[S * (S + 1) / 2][INTERVALS];
    Bond bonds[S][S];
    Screen screens[S][S][S];
    Embedding embeddings[S];
    double rc, inverse_delr;
};

static int pair_index(int a, int b) { return a >= b ? a * (a + 1) / 2 + b : b * (b + 1) / 2 + a; }

// The widest ellipses reach further than their own axis, so an atom past rc still screens.
static double widest(double Cmax) { return Cmax > 2 ? Cmax * Cmax / (4 * (Cmax - 1)) : 1.0; }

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
            LD_REQUIRE(p.theta[i][j] > 0 && p.theta[i][j] < 360, "theta must lie between 0 and 360");
            for (int k = 0; k < S; ++k) {
                LD_REQUIRE(p.Cmax[i][j][k] <= 100, "Cmax must be at most 100");
                reach[i * S + k] = std::fmax(reach[i * S + k], p.rc * std::sqrt(widest(p.Cmax[i][j][k])));
            }
        }
    }
}

// All that the pair functions read. It is complete before the first is tabulated, so their gradient needs no tape.
struct Structures {
    Embedding embeddings[S];
    Reference references[S][S];
    Expansion expansions[S][S];
};

static void tabulate(const Parameters& p, const Structures& x, int a, int b, Model& model) {
    const double unit = p.re[a][b] / p.alpha[a][b];
    const double step = unit / std::floor((INTERVALS - 2) * unit / p.rc);
    const double start = p.re[a][b] - step * std::floor((p.re[a][b] - SHORTEST) / step);
    model.bonds[a][b].start = model.bonds[b][a].start = start;
    model.bonds[a][b].inverse_step = model.bonds[b][a].inverse_step = 1 / step;
    constexpr int OWN = POINTS - 1;  // An interval's last point is the next one's first.
    double values[INTERVALS * OWN + 1];
    for (int point = 0; point <= INTERVALS * OWN; ++point) {
        const double r = start + (point / OWN + NODES[point % OWN]) * step;
        values[point] = r * pair_function(p, x.embeddings, x.references, x.expansions[a][b], a, b, r);
    }
    for (int interval = 0; interval < INTERVALS; ++interval) {
        double* c = model.rphi[pair_index(a, b)][interval].c;
        for (int m = 0; m < POINTS; ++m) {
            double difference = values[interval * OWN + m];
            for (int below = 0; below < m; ++below) difference = (difference - c[below]) / (NODES[m] - NODES[below]);
            c[m] = difference;
        }
    }
}

extern "C" const int derived_size = size_in_doubles<Model>;

extern "C" void prepare(const double* parameters, double* derived) {
    const Parameters& p = view<Parameters>(parameters);
    Model& model = view<Model>(derived);
    Structures x;
    // For one element the two averages are the same, and only the first is smooth at t = 0.
    const bool weighted = p.ialloy == 1 && (S > 1 || p.mixture_ref_t > 0);
    // Unrolled, these loops would make the parameters' gradient take minutes to compile.
#pragma nounroll
    for (int i = 0; i < S; ++i) {
        model.embeddings[i] = x.embeddings[i] = embedding(p, i);
#pragma nounroll
        for (int j = 0; j < S; ++j) {
            x.references[i][j] = reference(p, i, j);
            Bond& bond = model.bonds[i][j];
            for (int l = 0; l < 4; ++l) {
                bond.amplitude[l] = atomic_density(p, j, l, 0.0) * (weighted && l > 0 ? weight(p, j, l - 1) : 1.0);
                bond.decay[l] = -p.beta[j][l] / p.re[j][j];
            }
            for (int l = 0; l < 3; ++l) {
                bond.above[l] = weight(p, p.ialloy == 2 ? i : j, l);
                bond.below[l] = weighted ? square(weight(p, j, l)) : 1.0;
            }
            bond.most_Cmax = 0.0;
            for (int k = 0; k < S; ++k) {
                const double high = p.Cmax[i][j][k], low = std::fmin(p.Cmin[i][j][k], high);
                model.screens[i][j][k] = {low, 1 / std::fmax(high - low, 1e-30)};
                bond.Cmin[k] = std::fmax(low, 0.0);
                bond.most_Cmax = std::fmax(bond.most_Cmax, high);
            }
            bond.widest = widest(bond.most_Cmax);
        }
    }
#pragma nounroll
    for (int pair = 0; pair < S * S; ++pair) expand(p, x.references, pair / S, pair % S, x.expansions[pair / S][pair % S]);
#pragma nounroll
    for (int pair = 0; pair < S * S; ++pair)
        if (p.rank[pair / S] <= p.rank[pair % S]) tabulate(p, x, pair / S, pair % S, model);
    model.rc = p.rc;
    model.inverse_delr = 1 / std::fmax(p.delr, 1e-30);
}

using Bits = unsigned long long;
constexpr int GROUP = 4;  // The search for the atoms that screen a pair takes so many at a time.

extern "C" double energy(int n, const double* r, const int* species, int i, const double* parameters) {
    const Model& model = view<Model>(parameters);
    struct Site {
        Vector place;
        double squared, least_onward, kind;
    } sites[n + GROUP];
    for (int k = 0; k < n + GROUP; ++k) sites[k] = {{1e-9, 1e-9, 1e-9}, 1e100, 1e100, 0.5};
    double least = 1e100;
    for (int k = n - 1; k >= 0; --k) {
        // The hair keeps j out of its own ellipses, and an atom in line with it out of an ellipse of no width.
        const double squared = (1 + 1e-12) * dot(neighbor(r, k), neighbor(r, k));
        least = squared < least ? squared : least;
        sites[k] = {neighbor(r, k), squared, least, double(species[k])};
    }

    // Most pairs are hidden, and few atoms shade the others. Those are found first, which needs no derivative.
    const int words = (n + 63) / 64;
    Bits shades[words][n];
    double screening[n];
    int count = 0;  // All later neighbours are hidden.
    long total = 0;
    for (int j = 0; j < n && sites[j].least_onward < square(model.rc); ++j) {
        const Bond& bond = model.bonds[i][species[j]];
        const Vector to_j = neighbor(r, j);
        const double jj = dot(to_j, to_j);
        double Cmin[S], clearance = square(model.rc) - jj;
        for (int kind = 0; kind < S; ++kind) Cmin[kind] = bond.Cmin[kind];
        long found = 0;
        for (int word = 0; word < words; ++word) {
            Bits bits = 0;
            for (int place = 0; place < 64; place += GROUP) {
                const Site* group = sites + 64 * word + place;
                if (64 * word + place >= n || !(clearance > 0 && group->least_onward < bond.widest * jj)) break;
                for (int m = 0; m < GROUP; ++m) {
                    const double jk = dot(to_j, group[m].place), axial = jk * jk * (1 / jj);
                    const double across = group[m].squared - axial, along = jk - axial;  // C is their ratio.
                    double low = Cmin[0];
                    for (int kind = 1; kind < S; ++kind) low = group[m].kind == kind ? Cmin[kind] : low;
                    clearance = across - low * along < clearance ? across - low * along : clearance;
                    bits |= across < bond.most_Cmax * along ? Bits(1) << (place + m) : 0;
                }
            }
            shades[word][j] = bits;
            found += __builtin_popcountll(bits);
        }
        screening[j] = clearance > 0;
        if (clearance > 0) count = j + 1, total += found;
    }
    long triplets[total + 1], listed = 0;
    for (int j = 0; j < count; ++j)
        for (int word = 0; word < words; ++word)
            for (Bits bits = screening[j] > 0 ? shades[word][j] : 0; bits != 0; bits &= bits - 1)
                triplets[listed++] = (long(j) << 32) + 64 * word + __builtin_ctzll(bits);

    for (long t = 0; t < total; ++t) {
        const int j = triplets[t] >> 32, k = int(triplets[t]);
        const Vector to_j = neighbor(r, j), to_k = neighbor(r, k);
        const double jj = dot(to_j, to_j), jk = dot(to_j, to_k), along = jk * (jj - jk);
        const double C = (jj * dot(to_k, to_k) - jk * jk) / (along > 1e-30 ? along : 1e-30);
        const Screen& screen = model.screens[i][species[j]][species[k]];
        screening[j] *= f_c((C - screen.Cmin) * screen.inverse_width);
    }

    double pairs = 0.0, rho0 = 0.0, above[3] = {}, below[3] = {};
    double dipole[3] = {}, quadrupole[5] = {}, octupole[7] = {};  // In real spherical harmonics.
    for (int j = 0; j < count; ++j) {
        if (!(screening[j] > 0)) continue;
        const Bond& bond = model.bonds[i][species[j]];
        const Vector to_j = neighbor(r, j);
        const double r_ij = norm(to_j), S_ij = screening[j] * f_c((model.rc - r_ij) * model.inverse_delr);
        const double place = (r_ij - bond.start) * bond.inverse_step;
        const int interval = int(place > 0 ? (place < INTERVALS - 1 ? place : INTERVALS - 1) : 0);
        pairs += S_ij * model.rphi[pair_index(i, species[j])][interval](place - interval) / r_ij;

        double f[4];
        for (int l = 0; l < 4; ++l) f[l] = S_ij * bond.amplitude[l] * std::exp(bond.decay[l] * r_ij);
        rho0 += f[0];
        for (int l = 0; l < 3; ++l) above[l] += bond.above[l] * f[0], below[l] += bond.below[l] * f[0];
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
