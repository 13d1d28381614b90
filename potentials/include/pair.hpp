// Makes a kernel of a pair term. Include it after defining
//
//   double pair(double distance, int a, int b, const double* parameters);
//
// which gives the whole energy of one pair, and the same for the species (a, b) as for (b, a).
// With LD_PAIR_VALUES, `a` and `b` are doubles instead: a number for each of the two atoms, such as its charge.
//
// The runtime calls `describe`, with some of a centre's neighbours at a time, and gets half of each pair's
// energy. A device and an exported model call `energy`.
#ifndef LIBDESCRIPTOR_PAIR_HPP
#define LIBDESCRIPTOR_PAIR_HPP

#include "kernel.hpp"

// With values, each pair has two rows of `r`: its vector, and then the two numbers.
#if defined(LD_PAIR_VALUES) && defined(LD_PAIR_ROWS)
extern "C" void describe(int n, const double* r, const int*, int, const double* parameters, double* out) {
    for (int j = 0; j < n / 2; ++j)
        out[j] += 0.5 * pair(ld::norm(ld::neighbor(r, 2 * j)), r[6 * j + 3], r[6 * j + 4], parameters);
}
#elif defined(LD_PAIR_VALUES)
extern "C" double energy(int n, const double* r, const int*, int, const double* parameters) {
    double sum = 0.0;
    for (int j = 0; j < n / 2; ++j)
        sum += 0.5 * pair(ld::norm(ld::neighbor(r, 2 * j)), r[6 * j + 3], r[6 * j + 4], parameters);
    return sum;
}
#elif defined(LD_PAIR_ROWS)
extern "C" void describe(int n, const double* r, const int* species, int center, const double* parameters,
                         double* out) {
    for (int j = 0; j < n; ++j)
        out[j] += 0.5 * pair(ld::norm(ld::neighbor(r, j)), center, species[j], parameters);
}
#else
extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    double sum = 0.0;
    for (int j = 0; j < n; ++j) sum += 0.5 * pair(ld::norm(ld::neighbor(r, j)), center, species[j], parameters);
    return sum;
}
#endif

#endif
