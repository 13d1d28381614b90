// Runs a kernel's `prepare` function, or one of its derivatives.
#pragma once

#include "program.hpp"
#include "team.hpp"

namespace ld {

// The program has width 1, writes one field, and holds the user's parameters. Its `outputs` is the derived
// size. Null inputs are not given. Returns that field, and throws KernelError unless it is finite.
std::vector<double> run_prepare(const Program& program, const double* parameters_dot, const double* out_bar,
                                const double* out_bar_dot, Team* team = nullptr);

}  // namespace ld
