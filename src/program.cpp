#include "program.hpp"

#include <algorithm>

namespace ld {

void Program::set_cutoffs(int species_count, const double* cutoffs) {
    species = species_count;
    limits.assign(cutoffs, cutoffs + species * species);
    const auto [least, most] = std::minmax_element(limits.begin(), limits.end());
    reach = cutoff = limits.empty() ? 0 : *most;
    if (limits.empty() || *least == *most) limits.assign(1, cutoff);
    // A few ulps short, so that a kernel's own sqrt(x² + y² + z²) is below the cutoff however it rounds.
    // Cutoff functions such as exp(1 / (r - cutoff)) are infinite on it.
    for (double& limit : limits) limit *= limit * (1 - 0x1p-49);
}

}  // namespace ld
