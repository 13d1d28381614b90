#include "xi.hpp"

extern "C" void describe(int n, const double* r, const int* species, int center, const double* parameters,
                         double* out) {
    xi::describe(n, r, species, center, parameters, out);
}
