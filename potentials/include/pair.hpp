// Makes a kernel of a pair term. Include it after defining
//
//   double pair(double distance, int a, int b, const double* parameters);
//
// which gives the whole energy of one pair, and the same for the species (a, b) as for (b, a).
// The runtime hands this kernel one pair in each lane. For a Hessian, or a simulator's list, it gets all
// of an atom's neighbours.
#ifndef LIBDESCRIPTOR_PAIR_HPP
#define LIBDESCRIPTOR_PAIR_HPP

#include "kernel.hpp"

extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    double sum = 0.0;
    for (int j = 0; j < n; ++j) sum += 0.5 * pair(ld::norm(ld::neighbor(r, j)), center, species[j], parameters);
    return sum;
}

#endif
