// The SO(4) bispectrum. Bartok et al., Phys. Rev. Lett. 104, 136403 (2010), with the conventions of
// Thompson et al., J. Comput. Phys. 285, 316 (2015):
//
//   u^j_mm'    = U^j_mm'(identity) + sum_i w_i f_c(r_i) U^j_mm'(a_i, b_i)
//   B_j1,j2,j  = sum conj(u^j_mm') C(j1 m1 j2 m2 | j m) C(j1 m1' j2 m2' | j m') u^j1_m1m1' u^j2_m2m2'
//
// (a, b) are the Cayley-Klein parameters of a neighbour's point on the 3-sphere. Up to conjugation,
// Wigner's U^j_mm' is a^p b^q times a Jacobi polynomial in x = |a|^2 - |b|^2. So the sum over
// neighbours gathers only the real moments of a^p b^q x^k, and one linear map turns those into u.
// Lengths in angstrom. libdescriptor/descriptors/bispectrum_tables.py generates the tables.
#ifndef LIBDESCRIPTOR_BISPECTRUM_HPP
#define LIBDESCRIPTOR_BISPECTRUM_HPP

#include "descriptor.hpp"

namespace bispectrum {

// coefficient * moment[moment]
struct Share {
    int moment;
    double coefficient;
};

// The part of a component with fixed m1, m2 and m: rows a, b and c of u, coupled by TERMS[first..last).
struct Rows {
    int a, b, c, first, last;
    double weight;
};

#include "bispectrum_tables.hpp"

// What depends on the species of a centre and of its neighbour. Only the inner switch reads the last two.
struct Pair {
    double cutoff, weight, s_inner, d_inner;
};

inline double f_c(double r, double rmin0, const Pair& pair) {
    double f = 1.0;
    if (SWITCH && r > rmin0) f = 0.5 * (std::cos(M_PI * (r - rmin0) / (pair.cutoff - rmin0)) + 1.0);
    if (INNER_SWITCH && r < pair.s_inner + pair.d_inner) {
        const double rise = (r - pair.s_inner) / pair.d_inner;
        f *= rise > -1.0 ? 0.5 * (1.0 + std::sin(0.5 * M_PI * rise)) : 0.0;
    }
    return f;
}

// 1, Re z, Im z, Re z^2, Im z^2 ... Im z^TWOJMAX
inline void powers(double re, double im, double* part) {
    double x = 1.0, y = 0.0;
    part[0] = 1.0;
    for (int p = 1; p <= TWOJMAX; ++p) {
        const double next_x = p == 1 ? re : x * re - y * im;
        y = p == 1 ? im : x * im + y * re;
        x = next_x;
        part[2 * p - 1] = x;
        part[2 * p] = y;
    }
}

// Adds weight * (a part of a^p) * (a part of b^q) * x^k, for all p + q + 2k <= TWOJMAX.
inline void add_moments(const ld::Vector& d, double r, double theta0, double weight, double* moment) {
    // LAMMPS goes through cot(theta0), which negates the point where the sine is negative.
    const double sine = std::sin(theta0), cosine = std::cos(theta0);
    const ld::Vector v = (sine < 0.0 ? -sine : sine) / r * d;
    double a[2 * TWOJMAX + 1], b[2 * TWOJMAX + 1];
    powers(sine < 0.0 ? -cosine : cosine, v.z, a);
    powers(v.y, v.x, b);
    const double x = 1.0 - 2.0 * (v.x * v.x + v.y * v.y);

    for (int k = 0; k <= TWOJMAX / 2; ++k) {
        for (int i = 0; i <= 2 * (TWOJMAX - 2 * k); ++i) {
            const double factor = weight * a[i];
            double* row = moment + MOMENT_ROWS[k][i];
            for (int l = 0; l <= 2 * (TWOJMAX - 2 * k - (i + 1) / 2); ++l) row[l] += factor * b[l];
        }
        weight *= x;
    }
}

// Fills u with the real and imaginary parts of u^j_mm' for m >= 0. Symmetry gives the other rows.
template <class PairOf>
void expand(int n, const double* r, const int* species, int center, double rfac0, double rmin0, PairOf pair_of,
            double* u) {
    for (int channel = 0; channel < CHANNELS; ++channel) {
        double moment[MOMENTS] = {};
        ld::for_each_in_channel<CHANNELS>(n, species, channel, [&](int j) {
            const Pair pair = pair_of(species[j]);
            const ld::Vector d = ld::neighbor(r, j);
            const double r_j = ld::norm(d);
            if (r_j >= pair.cutoff) return;
            const double theta0 = rfac0 * M_PI * (r_j - rmin0) / (pair.cutoff - rmin0);
            add_moments(d, r_j, theta0, pair.weight * f_c(r_j, rmin0, pair), moment);
        });

        const double w_self = SELF_IN_ALL || channel == center ? 1.0 : 0.0;
        for (int i = 0; i < U_SIZE; ++i) {
            double sum = w_self * IDENTITY[i];
            for (int s = FIRST_SHARE[i]; s < FIRST_SHARE[i + 1]; ++s)
                sum += SHARES[s].coefficient * moment[SHARES[s].moment];
            u[channel * U_SIZE + i] = sum;
        }
    }
}

// Calls consume(k, B_k) for each of the COMPONENTS in turn. pair_of(s) is the Pair of the centre
// and a neighbour of species s.
template <class PairOf, class Consume>
void components(int n, const double* r, const int* species, int center, double rfac0, double rmin0,
                PairOf pair_of, Consume consume) {
    double u[CHANNELS * U_SIZE];
    expand(n, r, species, center, rfac0, rmin0, pair_of, u);

    for (int k = 0; k < COMPONENTS; ++k) {
        double B = -B_ZERO[SELF_IN_ALL ? 0 : center][k];
        for (int i = FIRST_ROWS[k]; i < FIRST_ROWS[k + 1]; ++i) {
            const Rows& rows = ROWS[i];
            double sum = 0.0;
            for (int t = rows.first; t < rows.last; ++t) {
                const ld::Triple& term = TERMS[t];
                const double *u1 = u + rows.a + term.a, *u2 = u + rows.b + term.b, *u3 = u + rows.c + term.c;
                const double re = u1[0] * u2[0] - u1[1] * u2[1], im = u1[0] * u2[1] + u1[1] * u2[0];
                sum += term.weight * (re * u3[0] + im * u3[1]);  // Re(u1 u2 conj(u3))
            }
            B += rows.weight * sum;
        }
        consume(k, B);
    }
}

struct Parameters {
    double rfac0, rmin0, radii[LD_SPECIES], weights[LD_SPECIES];
    double cutoff[PAIR_CUTOFFS ? LD_SPECIES * LD_SPECIES : 1];
};

inline void describe(int n, const double* r, const int* species, int center, const double* parameters,
                     double* out) {
    const auto& p = ld::view<Parameters>(parameters);
    const auto pair_of = [&](int s) {
        const double scale = ld::pair_cutoff<PAIR_CUTOFFS>(p.cutoff, center, s);
        return Pair{scale * (p.radii[center] + p.radii[s]), p.weights[s], 0.0, 0.0};
    };
    components(n, r, species, center, p.rfac0, p.rmin0, pair_of, [&](int k, double B) { out[k] += B; });
}

}  // namespace bispectrum

#endif
