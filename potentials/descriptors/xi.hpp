// Xi: invariants of third order in a basis of spherical Bessel functions, the same for all species.
//
//   c_nlm = sum_j g_nl(r_j) Y_lm(j)
//   Xi    = sum_{m0 + m1 + m2 = 0} (l0 l1 l2; m0 m1 m2) c_n0l0m0 c_n1l1m1 c_n2l2m2
//
// g_nl is orthonormal, and it and its first two derivatives vanish at the cutoff R. The sum is taken
// over real harmonics, with the 3j symbols transformed to match. Lengths in angstrom.
#ifndef LIBDESCRIPTOR_XI_HPP
#define LIBDESCRIPTOR_XI_HPP

#include "descriptor.hpp"
#include "harmonics.hpp"

namespace xi {

// g_nl = R^(-3/2) (own j_l(u_n r / R) + next j_l(u_n+1 r / R)) + lower g_n-1,l, for the zeros u of j_l.
struct Radial {
    double next_zero, own, next, lower;
};

// Where the three c_nl of a column start, and the TERMS[first..last) that couple them.
struct Column {
    int a, b, c, first, last;
};

#include "xi_tables.hpp"

inline double spherical_bessel(int l, double x) {
    if (x < l + 1) {  // The recurrence is unstable here, and the power series converges fast.
        double sum = 1.0;
        for (int k = 28; k > 0; --k) sum = 1.0 - x * x * sum * (0.5 / (k * (2 * l + 2 * k + 1)));
        for (int k = 1; k <= l; ++k) sum *= x * (1.0 / (2 * k + 1));
        return sum;
    }
    const double inverse = 1.0 / x;
    double below = std::cos(x) * inverse, j = std::sin(x) * inverse;
    for (int k = 0; k < l; ++k) {
        const double above = (2 * k + 1) * inverse * j - below;
        below = j;
        j = above;
    }
    return j;
}

inline void describe(int count, const double* r, const int*, int, const double* parameters, double* out) {
    const double R = parameters[0], scale = 1.0 / (R * std::sqrt(R));
    double c[COEFFICIENTS] = {};
    for (int j = 0; j < count; ++j) {
        const ld::Vector d = ld::neighbor(r, j);
        const double r_j = ld::norm(d), x = r_j / R;
        if (x >= 1.0) continue;
        double Y[(Q + 1) * (Q + 1)];
        ld::solid_harmonics<Q>(d / r_j, Y);
        for (int l = 0; l <= Q; ++l) {
            double own = spherical_bessel(l, FIRST_ZERO[l] * x), g = 0.0;
            for (int n = 0; n + l <= Q; ++n) {
                const Radial& radial = RADIAL[FIRST_RADIAL[l] + n];
                const double next = spherical_bessel(l, radial.next_zero * x);
                g = scale * (radial.own * own + radial.next * next) + radial.lower * g;
                own = next;
                double* c_nl = c + FIRST_COEFFICIENT[l] + n * (2 * l + 1);
                for (int m = 0; m <= 2 * l; ++m) c_nl[m] += g * Y[l * l + m];
            }
        }
    }

    for (int k = 0; k < WIDTH; ++k) {
        const Column& column = COLUMNS[k];
        double sum = 0.0;
        for (int t = column.first; t < column.last; ++t) {
            const ld::Triple& term = TERMS[t];
            sum += term.weight * c[column.a + term.a] * c[column.b + term.b] * c[column.c + term.c];
        }
        out[k] += sum;
    }
}

}  // namespace xi

#endif
