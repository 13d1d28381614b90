#include "prepare.hpp"

#include <cmath>

#include "errors.hpp"
#include "gangs.hpp"

namespace ld {

std::vector<double> run_prepare(const Program& program, const double* parameters_dot, const double* out_bar,
                                const double* out_bar_dot, Team* team) {
    const size_t outputs = program.outputs;
    const size_t size = program.writes & (writes_out | writes_out_dot) ? outputs : program.parameters.size();
    alignas(64) const int32_t no_neighbors[max_width] = {};
    Buffer<double> result, bar, bar_dot;
    Arena arena;
    LdGang gang{};
    gang.lanes = 1;
    gang.n = no_neighbors;
    gang.parameters = program.parameters.data();
    gang.parameters_dot = parameters_dot;
    Caller caller;
    if (team) caller.attend(gang, *team, 0);
    for (;;) {
        result.zeros(size);
        if (program.writes & writes_out) gang.out = result.data();
        if (program.writes & writes_out_dot) gang.out_dot = result.data();
        if (program.writes & writes_parameters_bar) gang.parameters_bar = result.data();
        if (program.writes & writes_parameters_bar_dot) gang.parameters_bar_dot = result.data();
        if (out_bar) std::copy_n(out_bar, outputs, gang.out_bar = bar.reserve(outputs));
        if (out_bar_dot) std::copy_n(out_bar_dot, outputs, gang.out_bar_dot = bar_dot.reserve(outputs));
        arena.lend(gang, program);
        const int32_t status = program.kernel(&gang);
        if (status == LD_OK) break;
        if (status != LD_ARENA_FULL || !arena.grow(program)) throw_failure(program, status, "in prepare");
    }
    // Values and their tangents go to the kernel, which may well leave some unread.
    for (size_t k = 0; k < size && !gang.out && !gang.out_dot; ++k) {
        if (std::isfinite(result[k])) continue;
        throw KernelError(program.name + " gave a derivative that is not finite (NaN or infinity) by parameter " +
                              std::to_string(k) + ". Check the parameters",
                          "derivative");
    }
    return {result.data(), result.data() + size};
}

std::vector<double> run_cutoffs(const Program& program) {
    std::vector<double> cutoffs(program.outputs);
    LdGang gang{};
    gang.lanes = 1;
    gang.parameters = program.parameters.data();
    gang.out = cutoffs.data();
    if (const int32_t status = program.kernel(&gang)) throw InputError(program.failures.at(status - LD_FAILED));
    for (const double cutoff : cutoffs) {
        if (!(cutoff >= 0 && cutoff < HUGE_VAL)) throw InputError("these parameters give a cutoff of " + show(cutoff));
    }
    return cutoffs;
}

}  // namespace ld
