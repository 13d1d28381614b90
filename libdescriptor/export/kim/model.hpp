// An exported potential: its parameters, and the program that follows from them. Units are eV and Å.
#pragma once

#include "contents.hpp"
#include "program.hpp"

namespace ld {

// The fastest level that this processor runs, or the one that LIBDESCRIPTOR_TARGET names.
// It also selects the runtime's loops to match. Defined in levels.cpp.
const Level& choose_level();

// [centre][neighbour]. Throws InputError for parameters that make no sense. Defined in cutoffs.cpp.
std::vector<double> pair_cutoffs(const std::vector<double>& parameters);

}  // namespace ld
