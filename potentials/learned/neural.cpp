// A neural potential, Behler and Parrinello, Phys. Rev. Lett. 98, 146401 (2007):
//   E_i = network_of_its_element(descriptor_i)
// Energies in eV, lengths in angstrom. Two headers are generated: the chain of layers of each element,
// and one that includes the descriptor's own source, whichever that is.
#include "envelope.hpp"
#include "network.hpp"

namespace ld::neural {

#include "neural_tables.hpp"

// The parameters are the networks' weights, the envelope of the training data if any, and the descriptor's.
template <auto describe>
double site_energy(int n, const double* r, const int* species, int center, const double* parameters) {
    double G[DESCRIPTOR_WIDTH] = {};
    describe(n, r, species, center, parameters + WEIGHTS + ENVELOPE, G);
    if constexpr (ENVELOPE > 0)
        check_envelope<LD_SPECIES, DESCRIPTOR_WIDTH>(parameters + WEIGHTS, n, r, species, center, G);
    return network_of(center, parameters, G);
}

}  // namespace ld::neural

#include "neural_descriptor.hpp"

// The descriptor's macros are defined by now, so these names keep out of their way.
extern "C" double energy(int ld_n, const double* ld_r, const int* ld_species, int ld_center, const double* ld_p) {
    return ld::neural::site_energy<describe>(ld_n, ld_r, ld_species, ld_center, ld_p);
}
