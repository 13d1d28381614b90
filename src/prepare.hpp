// Runs a kernel's functions of its parameters alone: `prepare`, its derivatives, and `cutoffs`.
#pragma once

#include "program.hpp"
#include "team.hpp"

namespace ld {

// The program has width 1, writes one field, and holds the user's parameters. Its `outputs` is the derived
// size. Null inputs are not given. Returns that field, and throws KernelError unless it is finite.
std::vector<double> run_prepare(const Program& program, const double* parameters_dot, const double* out_bar,
                                const double* out_bar_dot, Team* team = nullptr);

// The same for `cutoffs`, whose failures are the user's: it throws InputError with their words alone.
std::vector<double> run_cutoffs(const Program& program);

}  // namespace ld
