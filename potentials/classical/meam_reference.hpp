// MEAM's pair function. It is whatever gives a reference structure Rose's energy at every spacing:
// Baskes, Phys. Rev. B 46, 2727 (1992), and with second neighbours Lee and Baskes, Phys. Rev. B 62, 8564 (2000).
#pragma once
#include "meam.hpp"

// In the order of LATTICES in formats/meam.py.
enum Kind { FCC, BCC, HCP, DIM, DIA, DIA3, LIN, ZIG, TRI, SC, B1, C11, L12, B2, CH4 };

struct Lattice {
    double first, second;  // How many neighbours.
    double ratio;          // Of their distances. In a bent chain it follows from the angle.
    double screeners;      // How many atoms screen a second neighbour.
    double shape[3];       // The squared angular densities, where each first neighbour's is 1.
};

constexpr double ROOT_2 = 1.4142135623730951, BCC_RATIO = 1.1547005383792515;
constexpr Lattice LATTICES[] = {
    {12, 6, ROOT_2, 4, {}},
    {8, 6, BCC_RATIO, 4, {}},
    {12, 6, ROOT_2, 4, {0, 0, 1.0 / 3}},
    {1, 0, 1, 0, {1, 2.0 / 3, 0.4}},
    {4, 12, 1.632993161855452, 1, {0, 0, 32.0 / 9}},
    {4, 12, 1.9148542155126762, 4, {0, 0, 32.0 / 9}},
    {2, 0, 1, 0, {0, 8.0 / 3, 0}},
    {2, 2, 0, 1, {}},
    {2, 1, 0, 2, {}},
    {6, 12, ROOT_2, 2, {}},
    {6, 12, ROOT_2, 2, {}},
    {10, 0, 1, 0, {}},
    {12, 6, ROOT_2, 4, {}},
    {8, 6, BCC_RATIO, 4, {}},
    {4, 0, 1, 0, {0, 0, 32.0 / 9}},
};

static double weight(const Parameters& p, int a, int l) { return p.t[a][l] + (l == 0 ? 0.6 * p.augt1 * p.t[a][2] : 0.0); }

static double atomic_density(const Parameters& p, int a, int l, double r) {
    return p.rho0[a] * std::exp(-p.beta[a][l] * (r / p.re[a][a] - 1));
}

// What is left of a pair of a, where one atom of b lies on the ellipse C.
static double screening(const Parameters& p, int a, int b, double C) {
    const double low = p.Cmin[a][a][b], high = p.Cmax[a][a][b];
    return low == high ? double(C >= high) : f_c((C - low) / (high - low));
}

// The reference structure of a pair. Site 0 holds the element that comes first in the parameter file.
struct Reference {
    double first, ratio, shape[3];
    double second[2];  // The number of second neighbours of each site, times their screening.
};

static Reference reference(const Parameters& p, int a, int b) {
    const int kind = int(p.lattice[a][b]);
    const Lattice& lattice = LATTICES[kind];
    Reference x = {lattice.first, lattice.ratio, {lattice.shape[0], lattice.shape[1], lattice.shape[2]}, {}};
    if (kind == ZIG || kind == TRI) {
        const double sine = std::sin(p.theta[a][b] * M_PI / 360), s2 = sine * sine, c2 = 1 - s2;
        x.ratio = 2 * sine;
        x.shape[0] = 4 * c2;
        x.shape[1] = 4 * (c2 * c2 + s2 * s2 - 1.0 / 3);
        x.shape[2] = 4 * c2 * (3 * s2 * s2 + c2 * c2 - 0.6);
    }
    const double C = kind == DIA3 ? 1.0 : 4 / square(x.ratio) - 1;
    for (int site = 0; site < 2; ++site) {
        const double left = screening(p, site ? b : a, site ? a : b, C);
        x.second[site] = lattice.second * (lattice.screeners == 4 ? square(square(left)) : lattice.screeners == 2 ? square(left) : left);
    }
    if (kind == L12) x.second[0] = lattice.second * square(screening(p, a, a, C) * screening(p, a, b, C));
    return x;
}

static Embedding embedding(const Parameters& p, int a) {
    const Reference x = reference(p, a, a);
    const double strength = p.A[a] * p.Ec[a][a];
    Embedding e = {strength, -p.emb_lin_neg * strength, p.ibar[a], p.gsmooth_factor, p.rho0[a] * x.first, 0, {}};
    double Gamma = 0.0;
    for (int l = 0; l < 3; ++l) {
        e.shape[l] = x.shape[l] / square(x.first);
        Gamma += weight(p, a, l) * e.shape[l];
    }
    if (p.mixture_ref_t > 0) {
        e.mixed = p.ibar[a] > 0;
    } else if (!(p.bkgd_dyn > 0)) {
        e.background += p.nn2[a][a] * x.second[0] * atomic_density(p, a, 0, x.ratio * p.re[a][a]);
        if (p.ibar[a] > 0) e.background *= e.G(Gamma);
    }
    return e;
}

static double rose(const Parameters& p, int a, int b, double r) {
    const double x = p.alpha[a][b] * (r / p.re[a][b] - 1);
    double cubic = x < 0 ? p.repuls[a][b] : p.attrac[a][b];
    if (p.erose_form == 0) cubic *= p.re[a][b] / r;
    if (p.erose_form == 1) cubic = p.repuls[a][b] / r - p.attrac[a][b];
    return -p.Ec[a][b] * (1 + x + cubic * x * x * x) * std::exp(-x);
}

// In MoSi2, the element that there is twice as much of.
static int major_site(const Parameters& p, int a) { return int(p.lattice[a][a]) == DIA ? 0 : 1; }

// A reference structure with less density has no energy. The series for second neighbours needn't converge
// without this, so fits depend on it.
constexpr double EMPTY = 1e-14;

// The molecules' outer atoms have one neighbour.
static bool is_end(int kind, int site) { return (kind == CH4 && site == 1) || (kind == TRI && site == 0); }

// rho_0 at one site. `own` and `other` are the two elements' atomic densities at the distance r.
static double site_density(const Parameters& p, const Reference& x, int a, int b, int site, double own, double other, double r) {
    const int kind = int(p.lattice[a][b]);
    const double first = kind == C11 ? own : kind == L12 && site == 0 ? 8 * own + 4 * other : (is_end(kind, site) ? 1 : x.first) * other;
    return p.nn2[a][b] > 0 ? first + x.second[site] * atomic_density(p, site ? b : a, 0, x.ratio * r) : first;
}

// The embedding energy there.
static double site_energy(const Parameters& p, const Embedding& e, const Reference& x, int a, int b, int site,
                          const double* own, const double* other, double rho0) {
    const int kind = int(p.lattice[a][b]), self = site ? b : a, partner = site ? a : b;
    // The part of the density that comes from the site's own element.
    const double share = p.ialloy == 2               ? 1.0
                         : kind == C11               ? own[0] / (own[0] + other[0])
                         : kind == L12 && site == 0 ? 2 * own[0] / (2 * own[0] + other[0])
                                                     : 0.0;
    double t[3], squares[3];
    for (int l = 0; l < 3; ++l) t[l] = share * weight(p, self, l) + (1 - share) * weight(p, partner, l);
    if (kind == C11) {
        const double t2 = p.ialloy == 2 ? weight(p, partner, 1) : t[1];
        const double squared = site != major_site(p, a)
                                   ? square(10 * other[0]) + 2.0 / 3 * t2 * square(other[2])
                                   : square(5 * (own[0] + other[0])) + t[0] * square(own[1] - other[1]) +
                                         t[1] / 6 * square(own[2] + other[2]) + 121.0 / 40 * t[2] * square(own[3] - other[3]);
        return squared > 0 ? e.F(std::sqrt(squared)) : 0.0;
    }
    for (int l = 0; l < 3; ++l) squares[l] = (is_end(kind, site) ? LATTICES[DIM].shape[l] : x.shape[l]) * square(other[l + 1]);
    if (kind == L12 && site == 0) {
        const double u = p.ialloy == 1 ? p.t[a][1] : 1.0, v = p.ialloy == 1 ? p.t[b][1] : 1.0;
        const double sum = 8 * own[0] * u * u + 4 * other[0] * v * v;
        squares[1] = sum > 0 ? 8.0 / 3 * square(u * own[2] - v * other[2]) * (8 * own[0] + 4 * other[0]) / sum : 0.0;
    }
    for (int l = 0; l < 3 && rho0 < EMPTY; ++l) squares[l] = 0.0;
    return e(rho0, t, squares);
}

// The energy of a bond between a and b, if such bonds held all of the reference structure's pair energy.
static double bond(const Parameters& p, const Embedding* embeddings, const Reference& x, int a, int b, double r) {
    const int kind = int(p.lattice[a][b]);
    double densities[2][4];
    for (int l = 0; l < 4; ++l) {
        densities[0][l] = atomic_density(p, a, l, r);
        densities[1][l] = a == b ? densities[0][l] : atomic_density(p, b, l, r);
    }
    double rho0[2];
    for (int site = 0; site < 2; ++site)
        rho0[site] = site_density(p, x, a, b, site, densities[site][0], densities[1 - site][0], r);
    if (rho0[0] <= EMPTY && rho0[1] <= EMPTY) return 0.0;
    // The atoms of each site, and the bonds, in a formula unit.
    double atoms[2] = {1, 1};
    if (kind == C11) atoms[major_site(p, a)] = 2;
    if (kind == L12) atoms[0] = 3;
    if (kind == TRI) atoms[0] = 2;
    if (kind == CH4) atoms[1] = 4;
    double sum = (atoms[0] + atoms[1]) * rose(p, a, b, r);
    for (int site = 0; site < 2; ++site)
        sum -= atoms[site] * site_energy(p, embeddings[site ? b : a], x, a, b, site, densities[site], densities[1 - site], rho0[site]);
    return sum / x.first;
}

// A pair function as a sum of weight * bond(a, b, stretch * r), which takes the other bonds out again.
struct Expansion {
    static constexpr int ORDERS = 11, MOST = 3 * ORDERS + 1;
    int count = 0, a[MOST], b[MOST], order[MOST];
    double weight[MOST], stretch[MOST];

    // `orders` terms of the series that removes second neighbours, which are of the same kind as the first.
    void add(const Reference& x, int first, int second, double w, double s, int orders) {
#pragma nounroll
        for (int n = 0; n < orders && (w > 0 || w < 0); ++n) {
            a[count] = first, b[count] = second, order[count] = n, weight[count] = w, stretch[count] = s;
            ++count;
            w *= -x.second[0] / x.first;
            s *= x.ratio;
        }
    }
};

static void expand(const Parameters& p, const Reference (&references)[S][S], int a, int b, Expansion& terms) {
    constexpr int ALL = Expansion::ORDERS;
    const Reference& x = references[a][b];
    const int kind = int(p.lattice[a][b]);
    const bool nn2 = p.nn2[a][b] > 0, alternating = kind == B1 || kind == B2 || kind == L12 || kind == DIA;
    const int orders = nn2 && !alternating ? ALL : 1;
    terms.add(x, a, b, 1.0, 1.0, orders);
    for (int site = 0; site < 2; ++site) {
        const int c = site ? b : a;
        const Reference& pure = references[c][c];
        if (nn2 && alternating)
            terms.add(pure, c, c, -(kind == L12 && site == 0 ? 3 : 1) * x.second[site] / (2 * x.first), x.ratio, ALL);
        if (kind == L12 && site == 0) terms.add(pure, c, c, -1.0, 1.0, ALL);
        if (kind == C11 && site == major_site(p, a)) terms.add(pure, c, c, -0.5, 1.0, 1);
        if (a != b && (kind == ZIG || (kind == TRI && site == 0)))
            terms.add(x, c, c, -0.5 * screening(p, c, site ? a : b, 1.0), x.ratio, orders);
    }
}

// Ziegler, Biersack and Littmark's repulsion, with the constants that MEAM's fits assume.
static double nuclear(double Z_a, double Z_b, double r) {
    const double x = r * (std::pow(Z_a, 0.23) + std::pow(Z_b, 0.23)) / 0.4685;
    return 14.3997 * Z_a * Z_b / r *
           (0.028171 * std::exp(-0.20162 * x) + 0.28022 * std::exp(-0.40290 * x) + 0.50986 * std::exp(-0.94229 * x) +
            0.18175 * std::exp(-3.1998 * x));
}

static double pair_function(const Parameters& p, const Embedding* embeddings, const Reference (&references)[S][S],
                            const Expansion& terms, int a, int b, double r) {
    const double kept = p.zbl[a][b] > 0 ? f_c((p.alpha[a][b] * (r / p.re[a][b] - 1) + 3) / 2) : 1.0;
    double sum = 0.0, term = 0.0;
    for (int m = 0; m < terms.count && kept > 0; ++m) {
        // A series ends with its first negligible term. Later ones may grow again, as exp(Gamma / 2) does.
        if (terms.order[m] > 1 && std::fabs(term) < 1e-20) continue;
        const int c = terms.a[m], d = terms.b[m];
        term = terms.weight[m] * bond(p, embeddings, references[c][d], c, d, terms.stretch[m] * r);
        sum += term;
    }
    return kept < 1 ? kept * sum + (1 - kept) * nuclear(p.atomic_number[a], p.atomic_number[b], r) : sum;
}
