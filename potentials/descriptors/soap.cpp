#include "soap.hpp"

extern "C" const int derived_size = soap::derived_size;

extern "C" void prepare(const double* parameters, double* derived) { soap::prepare(parameters, derived); }

extern "C" void describe(int n, const double* r, const int* species, int center, const double* parameters,
                         double* out) {
    soap::describe(n, r, species, center, parameters, out);
}
