#include "program.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

namespace ld {

void Program::make_mixed() {
    mixed = true;
    const size_t count = parameters.size();
    both = parameters;
    both.resize(count + (count + 1) / 2);
    for (size_t k = 0; k < count; ++k) {
        const double size = std::fabs(parameters[k]);
        const auto single = static_cast<float>(parameters[k] * (size < FLT_MIN ? 0 : size > FLT_MAX ? HUGE_VAL : 1));
        std::memcpy(reinterpret_cast<char*>(&both[count]) + k * sizeof single, &single, sizeof single);
    }
}

void Program::set_cutoffs(int species_count, const double* cutoffs) {
    species = species_count;
    limits.assign(cutoffs, cutoffs + species * species);
    const auto [least, most] = std::minmax_element(limits.begin(), limits.end());
    reach = cutoff = limits.empty() ? 0 : *most;
    if (limits.empty() || *least == *most) limits.assign(1, cutoff);
    // A few ulps short, so that a kernel's own sqrt(x² + y² + z²) is below the cutoff however it rounds.
    // Cutoff functions such as exp(1 / (r - cutoff)) are infinite on it.
    for (double& limit : limits) limit *= limit * (1 - (mixed ? 0x1p-20 : 0x1p-49));
}

}  // namespace ld
