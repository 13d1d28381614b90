// An exported potential: its parameters, and the program that follows from them. Units are eV and Å.
#pragma once

#include "contents.hpp"
#include "program.hpp"

namespace ld {

// The position of the fastest level that this processor runs, or of the one that LIBDESCRIPTOR_TARGET names.
// It also selects the runtime's loops to match. Defined in levels.cpp.
size_t choose_level();

// A program for each term. Throws InputError for parameters that make no sense. Defined in terms.cpp.
std::vector<Program> programs_for(const std::vector<double>& parameters, size_t level);

}  // namespace ld
