// A neural potential, Behler and Parrinello, Phys. Rev. Lett. 98, 146401 (2007):
//   E_i = network_of_its_element(descriptor_i)
// Energies in eV, lengths in angstrom. Two headers are generated: the chain of layers of each element,
// and one that includes the descriptor's own source, whichever that is.
#include "network.hpp"

namespace ld::neural {

#include "neural_tables.hpp"

}  // namespace ld::neural

// A qualified name finds these stand-ins only where the descriptor defines nothing of that name.
namespace ld_stand_ins {
constexpr int ld_derived_size = ld::neural::DESCRIPTOR_PARAMETERS;
inline void ld_prepare(const double* parameters, double* derived) {
    for (int i = 0; i < ld_derived_size; ++i) derived[i] = parameters[i];
}
}  // namespace ld_stand_ins

#define prepare ld_prepare
#define derived_size ld_derived_size
#define energy ld_energy
#include "neural_descriptor.hpp"
#undef prepare
#undef derived_size
#undef energy

using namespace ld_stand_ins;

// The descriptor's macros are defined from here on, so the names below keep out of their way.
// The parameters are the networks' weights, and then the descriptor's.
constexpr int ld_own_size = ld::neural::WEIGHTS;

extern "C" const int derived_size = ld_own_size + ::ld_derived_size;

extern "C" void prepare(const double* ld_parameters, double* ld_derived) {
    for (int ld_i = 0; ld_i < ld_own_size; ++ld_i) ld_derived[ld_i] = ld_parameters[ld_i];
    ::ld_prepare(ld_parameters + ld_own_size, ld_derived + ld_own_size);
}

extern "C" double energy(int ld_n, const double* ld_r, const int* ld_species, int ld_center,
                         const double* ld_derived) {
    // Were its length a constant, LLVM would carry every column through the descriptor's loops as a
    // variable: far more than there are registers, each with its own masking.
    double ld_values[ld::neural::DESCRIPTOR_WIDTH + (ld_n & 1)];
    for (int ld_i = 0; ld_i < ld::neural::DESCRIPTOR_WIDTH; ++ld_i) ld_values[ld_i] = 0.0;
    describe(ld_n, ld_r, ld_species, ld_center, ld_derived + ld_own_size, ld_values);
    return ld::neural::network_of(ld_center, ld_derived, ld_values);
}
