// Real solid harmonics, r^l Y_lm. As polynomials in x, y and z they are smooth on the z axis, where
// the angles are not.
#ifndef LIBDESCRIPTOR_HARMONICS_HPP
#define LIBDESCRIPTOR_HARMONICS_HPP

#include "kernel.hpp"

namespace ld {

// Sets Y[l (l + 1) + m] for l <= L_MAX: cosines at m >= 0 and sines at m < 0. Each lacks a constant
// factor, which is cheaper to apply after the sum over neighbours (see harmonic_norms in coupling.py).
template <int L_MAX>
void solid_harmonics(const Vector& d, double* Y) {
    const double r2 = dot(d, d);
    double re = 1.0, im = 0.0;  // (x + iy)^m
    for (int m = 0; m <= L_MAX; ++m) {
        double P = 1.0, below = 0.0;  // Monic associated Legendre polynomials of degrees l and l - 1.
        for (int l = m; l <= L_MAX; ++l) {
            Y[l * (l + 1) + m] = P * re;
            if (m > 0) Y[l * (l + 1) - m] = P * im;
            const double above = l == m ? d.z : d.z * P - (l * l - m * m) / (4.0 * l * l - 1.0) * r2 * below;
            below = P;
            P = above;
        }
        const double next = m == 0 ? d.x : re * d.x - im * d.y;
        im = m == 0 ? d.y : re * d.y + im * d.x;
        re = next;
    }
}

}  // namespace ld

#endif
