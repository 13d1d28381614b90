// A neural potential, Behler and Parrinello, Phys. Rev. Lett. 98, 146401 (2007):
//   E_i = network_of_its_element(descriptor_i) + 1/2 sum_j E_ZBL(r_ij)
// Energies in eV, lengths in angstrom. Two headers are generated: the chain of layers of each element,
// and one that includes the descriptor's own source, whichever that is.
#include "network.hpp"
#include "zbl.hpp"

namespace ld::neural {

#include "neural_tables.hpp"

constexpr int S = LD_SPECIES;

// The parameters are the networks' WEIGHTS, each pair's ZBL range if there is one, and the descriptor's.
constexpr int FIRST_OF_DESCRIPTOR = WEIGHTS + (REPULSION ? S * S : 0);

struct Repulsion {
    zbl::Pair pair;
    double inner, outer;
};

struct Derived {
    double weights[WEIGHTS + 1];  // C++ has no empty arrays.
    Repulsion repulsion[S][S];
};

inline void prepare_own(const double* parameters, Derived& derived) {
    for (int i = 0; i < WEIGHTS; ++i) derived.weights[i] = parameters[i];
    for (int a = 0; REPULSION && a < S; ++a)
        for (int b = 0; b < S; ++b) {
            const double outer = parameters[WEIGHTS + a * S + b], inner = 0.5 * outer;
            derived.repulsion[a][b] = {zbl::pair(CHARGES[a], CHARGES[b], inner, outer), inner, outer};
        }
}

inline double repulsion(int n, const double* r, const int* species, const Repulsion* by_species) {
    double sum = 0.0;
    for (int j = 0; REPULSION && j < n; ++j) {
        const Repulsion& p = by_species[species[j]];
        const Vector d = neighbor(r, j);
        if (dot(d, d) < square(p.outer)) sum += 0.5 * zbl::energy(p.pair, p.inner, norm(d));
    }
    return sum;
}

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
constexpr int ld_own_size = ld::size_in_doubles<ld::neural::Derived>;

extern "C" const int derived_size = ld_own_size + ::ld_derived_size;

extern "C" void prepare(const double* ld_parameters, double* ld_derived) {
    ld::neural::prepare_own(ld_parameters, ld::view<ld::neural::Derived>(ld_derived));
    ::ld_prepare(ld_parameters + ld::neural::FIRST_OF_DESCRIPTOR, ld_derived + ld_own_size);
}

extern "C" double energy(int ld_n, const double* ld_r, const int* ld_species, int ld_center,
                         const double* ld_derived) {
    const auto& ld_own = ld::view<ld::neural::Derived>(ld_derived);
    // Were its length a constant, LLVM would carry every column through the descriptor's loops as a
    // variable: far more than there are registers, each with its own masking.
    double ld_values[ld::neural::DESCRIPTOR_WIDTH + (ld_n & 1)];
    for (int ld_i = 0; ld_i < ld::neural::DESCRIPTOR_WIDTH; ++ld_i) ld_values[ld_i] = 0.0;
    describe(ld_n, ld_r, ld_species, ld_center, ld_derived + ld_own_size, ld_values);
    return ld::neural::network_of(ld_center, ld_own.weights, ld_values) +
           ld::neural::repulsion(ld_n, ld_r, ld_species, ld_own.repulsion[ld_center]);
}
