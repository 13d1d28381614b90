#include "bispectrum.hpp"

extern "C" void describe(int n, const double* r, const int* species, int center, const double* parameters,
                         double* out) {
    bispectrum::describe(n, r, species, center, parameters, out);
}
