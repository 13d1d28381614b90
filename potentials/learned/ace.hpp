// The atomic cluster expansion of Drautz, Phys. Rev. B 99, 014104 (2019), in the form of Lysogorskiy et al.,
// npj Comput. Mater. 7, 97 (2021):
//
//   A_mu,nlm = sum_j R_nl(r_j) Y_lm(j)        over the neighbours of species mu
//   rho_p    = sum_j sum_k c_pk g_k(r_j) + sum_v c_pv Re(A_v1 A_v2 ...)
//   E_ace    = sum_p w_p F(rho_p, m_p)
//
// R and g are sums of the same few functions h_k. So we add up h_k Y_lm, and mix those sums once for each atom.
// Energies in eV, lengths in angstrom. libdescriptor/calculators/ace.py makes the tables.
#ifndef LIBDESCRIPTOR_ACE_HPP
#define LIBDESCRIPTOR_ACE_HPP

#include "harmonics.hpp"
#include "polynomials.hpp"

namespace ace {

using polynomials::for_each_below;

enum Basis { CHEB_EXP_COS, CHEB_POW, CHEB_LINEAR, S_BESSEL };
enum Core { DENSITY, DISTANCE, ZBL };

// Of one l: how many n and h it has, and where its A and its rows of `mixing` start.
struct Degree {
    int radials, functions, A, row;
};

// A few lm, which fit in registers, and how many h they need.
struct Tile {
    int first, count, functions;
};

// A term of rank 1: g_k at a neighbour of species b.
struct PairShare {
    int index, center, b, k, coefficient;
};

#include "ace_tables.hpp"

constexpr int S = LD_SPECIES, P = DENSITIES;

struct Embedding {
    double E0[S], rho_core_cutoff[S], drho_core_cutoff[S];
};

// The numbers that no fit changes.
struct Constants {
    double FS_parameters[S][P][2], factors[std::size(polynomials::SHARES)][P], pair_factors[PAIR_SHARE_COUNT][P];
};

struct Expansion {
    double FS_parameters[S][P][2], pair[S][S][H][P], weights[polynomials::WEIGHTS][P];
};

// to_h(a, b, k, i) is the part of h_i in g_k.
template <class ToH>
void prepare(const double (*coefficients)[P], const Constants& constants, ToH to_h, Expansion& out) {
    out = {};
    for (int a = 0; a < S; ++a)
        for (int p = 0; p < P; ++p)
            for (int i = 0; i < 2; ++i) out.FS_parameters[a][p][i] = constants.FS_parameters[a][p][i];
    polynomials::add_weights(coefficients, constants.factors, out.weights);
    for (const auto& [index, a, b, k, coefficient] : PAIR_SHARES)
        for (int i = 0; i < H; ++i)
            for (int p = 0; p < P; ++p)
                out.pair[a][b][i][p] += to_h(a, b, k, i) * constants.pair_factors[index][p] * coefficients[coefficient][p];
}

// radial(b, r, h) gives h at a neighbour of species b. mix<l>(b, n, s, A) adds to the 2l + 1 entries A.
template <class Radial, class Mix>
void densities(int n, const double* r, const int* species, int center, const Expansion& expansion, Radial radial,
               Mix mix, double* rho) {
    double V[polynomials::SIZE] = {};
    int members[n + 1][S], counts[S] = {};
    for (int j = 0; S > 1 && j < n; ++j) members[counts[species[j]]++][species[j]] = j;
    for (int b = 0; b < S; ++b) {
        double s[H][L * L] = {};
        for (int i = 0; i < (S > 1 ? counts[b] : n); ++i) {
            const ld::Vector d = ld::neighbor(r, S > 1 ? members[i][b] : i);
            const double r_j = ld::norm(d);
            double h[H + 1], Y[L * L];
            radial(b, r_j, h);
            ld::solid_harmonics<L - 1>(d / r_j, Y);
            for_each_below<std::size(TILES)>([&]<int I>() {
                constexpr Tile tile = TILES[I];
                for (int k = 0; k < tile.functions; ++k)
                    for (int lm = tile.first; lm < tile.first + tile.count; ++lm) s[k][lm] += h[k] * Y[lm];
            });
        }
        for (int k = 0; k < H; ++k)
            for (int p = 0; p < P; ++p) rho[p] += expansion.pair[center][b][k][p] * s[k][0];
        for_each_below<L>([&]<int l>() {
#pragma nounroll
            for (int i = 0; i < DEGREES[l].radials; ++i)
                mix.template operator()<l>(b, i, s, V + 1 + b * A_SIZE + DEGREES[l].A + i * (2 * l + 1));
        });
    }
    polynomials::evaluate(center, V, expansion.weights, rho);
}

// An odd function that is rho^m, but for a region about 0 where its slope is kept finite.
inline double power(double rho, double m, bool is_shifted) {
    if (std::fabs(m - 1.0) < 1e-10) return rho;
    const double a = rho < 0.0 ? -rho : rho, sign = rho < 0.0 ? -1.0 : 1.0;
    if (is_shifted) {
        const double shift = std::pow(m, 1.0 / (1.0 - m)) * std::exp(-a);
        return sign * (std::pow(shift + a, m) - shift / m);
    }
    const double slope = std::pow(1e6, 1.0 - m), cube = 1e18 * a * a * a;
    if (a <= 1e-10) return slope * rho;
    const double linear = cube > 30.0 ? 0.0 : std::exp(-cube);
    return sign * ((1.0 - linear) * std::pow(a, m) + linear * slope * a);
}

inline double embedded(const Expansion& expansion, int center, const double* rho) {
    double sum = 0.0;
    for (int p = 0; p < P; ++p) {
        const double* w = expansion.FS_parameters[center][p];
        sum += w[0] * power(rho[p], w[1], IS_SHIFTED[center]);
    }
    return sum;
}

// Falls from 1 at end - width to 0 at end, with two continuous derivatives.
inline double fade(double x, double end, double width) {
    if (x <= end - width) return 1.0;
    if (x >= end) return 0.0;
    const double t = (end - x) / width;
    return t * t * t * (10.0 + t * (6.0 * t - 15.0));
}

// The expansion gives way as the repulsion grows.
inline double with_core(const Embedding& e, int center, double E_ace, double core) {
    return e.E0[center] + core + E_ace * fade(core, e.rho_core_cutoff[center], e.drho_core_cutoff[center]);
}

}  // namespace ace

#endif
