// Atom-centred symmetry functions, Behler, J. Chem. Phys. 134, 074106 (2011):
//
//   G1 = sum_j f(r_j)
//   G2 = sum_j exp(-eta (r_j - Rs)^2) f(r_j)
//   G3 = sum_j cos(kappa r_j) f(r_j)
//   G4 = sum_{j<k} A exp(-eta (r_j^2 + r_k^2 + r_jk^2)) f(r_j) f(r_k) f(r_jk)
//   G5 = sum_{j<k} A exp(-eta (r_j^2 + r_k^2)) f(r_j) f(r_k)
//
// with A = 2^(1 - zeta) max(0, 1 + lambda cos theta)^zeta, and f(r) = (1 + cos(pi r / R)) / 2 below
// the cutoff R of the two species. Lengths in angstrom.
//
// The tables give a struct for each of G1 to G5: its number of ROWS, and their FIRST_COLUMN in a block.
#ifndef LIBDESCRIPTOR_SYMMETRY_FUNCTIONS_HPP
#define LIBDESCRIPTOR_SYMMETRY_FUNCTIONS_HPP

#include "descriptor.hpp"

namespace symmetry_functions {

#include "symmetry_functions_tables.hpp"

// The parameters are these arrays, one after the other.
struct Parameters {
    const double *eta2, *Rs = eta2 + G2::ROWS, *kappa = Rs + G2::ROWS;
    const double *g4 = kappa + G3::ROWS, *g5 = g4 + 3 * G4::ROWS;  // Each is zeta, lambda, eta.
    const double* cutoff = g5 + 3 * G5::ROWS;
};

inline double f_c(double r, double R) { return 0.5 * (1.0 + std::cos(M_PI / R * r)); }

struct Neighbor {
    ld::Vector d;
    double r2, inverse_r, f;
};

// The neighbours in one channel, with their species.
struct List {
    int count;
    Neighbor* at;
    int* species;
};

inline void gather(int n, const double* r, const int* species, int center, int channel, const Parameters& p,
                   List& list) {
    list.count = 0;
    for (int j = 0; j < n; ++j) {
        if (CHANNELS > 1 && species[j] != channel) continue;
        const int i = CHANNELS > 1 ? list.count++ : j;
        const ld::Vector d = ld::neighbor(r, j);
        const double r2 = ld::dot(d, d), R = ld::pair_cutoff<PAIR_CUTOFFS>(p.cutoff, center, species[j]);
        list.at[i] = {d, r2, 1.0 / std::sqrt(r2), r2 < R * R ? f_c(std::sqrt(r2), R) : 0.0};
        list.species[i] = species[j];
    }
    if (CHANNELS == 1) list.count = n;
}

inline void add_radial(const List& list, const Parameters& p, double* out) {
    for (int j = 0; j < list.count; ++j) {
        const double r = list.at[j].r2 * list.at[j].inverse_r, f = list.at[j].f;
        for (int i = 0; i < G1::ROWS; ++i) out[G1::FIRST_COLUMN + i] += f;
        for (int i = 0; i < G2::ROWS; ++i)
            out[G2::FIRST_COLUMN + i] += std::exp(-p.eta2[i] * ld::square(r - p.Rs[i])) * f;
        for (int i = 0; i < G3::ROWS; ++i) out[G3::FIRST_COLUMN + i] += std::cos(p.kappa[i] * r) * f;
    }
}

// max(0, 1 + lambda cos theta) / 2
inline double base(double lambda, double cosine) {
    // Rounding can take a collinear triplet below 0, where the clamp would erase its curvature.
    constexpr double HALF = 0.5 + 0x1p-51;
    const double x = HALF + 0.5 * lambda * cosine;
    return x > 0.0 ? x : 0.0;
}

// Sums G4 or G5 over the pairs of one neighbour from each list, or of two from the same list.
template <class G, bool THIRD_SIDE>
void add_angular(const List& first, const List& second, bool same, const double* rows, const double* cutoff,
                 double* out) {
    const double *zeta = rows, *lambda = zeta + G::ROWS, *eta = lambda + G::ROWS;
    for (int j = 0; j < first.count; ++j) {
        const Neighbor& a = first.at[j];
        for (int k = 0; k < (same ? j : second.count); ++k) {
            const Neighbor& b = second.at[k];
            const double dot = ld::dot(a.d, b.d), cosine = dot * a.inverse_r * b.inverse_r;
            double squares = a.r2 + b.r2, f = 2.0 * a.f * b.f;
            if (THIRD_SIDE) {
                const double r2 = squares - 2.0 * dot;
                const double R = ld::pair_cutoff<PAIR_CUTOFFS>(cutoff, first.species[j], second.species[k]);
                if (r2 >= R * R) continue;
                squares += r2;
                f *= f_c(std::sqrt(r2), R);
            }
            for (int i = 0; i < G::ROWS; ++i)
                out[i] += std::pow(base(lambda[i], cosine), zeta[i]) * (std::exp(-eta[i] * squares) * f);
        }
    }
}

inline void add_pairs(const List& first, const List& second, bool same, const Parameters& p, double* out) {
    add_angular<G4, true>(first, second, same, p.g4, p.cutoff, out + G4::FIRST_COLUMN);
    add_angular<G5, false>(first, second, same, p.g5, p.cutoff, out + G5::FIRST_COLUMN);
}

// With species resolved, there is a radial block for each, and then an angular block for each pair.
inline void describe(int n, const double* r, const int* species, int center, const double* parameters,
                     double* out) {
    const Parameters p{parameters};
    for (int a = 0; a < CHANNELS; ++a) {
        Neighbor at[n + 1];
        int kinds[n + 1];
        List first{0, at, kinds};
        gather(n, r, species, center, SPECIES_ORDER[a], p, first);
        add_radial(first, p, out + a * RADIAL_BLOCK);
        if constexpr (CHANNELS == 1) {
            add_pairs(first, first, true, p, out);
        } else {
            for (int b = 0; b <= a; ++b) {
                Neighbor other_at[n + 1];
                int other_kinds[n + 1];
                List second{0, other_at, other_kinds};
                gather(n, r, species, center, SPECIES_ORDER[b], p, second);
                const int block = a * (a + 1) / 2 + b;
                add_pairs(first, second, a == b, p, out + CHANNELS * RADIAL_BLOCK + block * ANGULAR_BLOCK);
            }
        }
    }
}

}  // namespace symmetry_functions

#endif
