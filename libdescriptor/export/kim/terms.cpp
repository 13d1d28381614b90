// From the model's parameters to a program for each of its terms.
#include <algorithm>
#include <cmath>

#include "errors.hpp"
#include "model.hpp"
#include "prepare.hpp"

namespace ld {
namespace {

Program program_of(const Code& code, std::vector<double> parameters, int outputs, unsigned writes) {
    Program program;
    program.kernel = code.kernel;
    program.width = code.width;
    program.failures = code.failures;
    program.parameters = std::move(parameters);
    program.outputs = outputs;
    program.writes = writes;
    program.name = "the kernel";
    program.max_scratch = contents().max_scratch;
    return program;
}

// [centre][neighbour], by the model's species.
std::vector<double> cutoffs_of(const Term& term, const std::vector<double>& parameters) {
    if (!term.cutoffs.empty()) return term.cutoffs;
    const int count = term.species * term.species;
    if (!term.rule.kernel && !(parameters.back() > 0))
        throw InputError("the cutoff must be positive, not " + show(parameters.back()));
    const std::vector<double> own = term.rule.kernel ? run_cutoffs(program_of(term.rule, parameters, count, writes_out))
                                                     : std::vector<double>(count, parameters.back());
    std::vector<double> cutoffs;
    for (const int32_t center : term.codes) {
        for (const int32_t neighbor : term.codes) cutoffs.push_back(own[center * term.species + neighbor]);
    }
    for (const int entry : term.apart) cutoffs[entry] = 0;
    return cutoffs;
}

}  // namespace

std::vector<Program> programs_for(const std::vector<double>& parameters, size_t level) {
    for (const Published& entry : contents().published) {
        for (int k = entry.begin; k < entry.begin + entry.size; ++k) {
            if (!std::isfinite(parameters[k])) throw InputError(std::string(entry.name) + " must be finite");
        }
    }
    std::vector<Program> programs;
    double reach = 0;
    for (const Term& term : contents().terms) {
        std::vector<double> own;
        for (auto run = term.reads.begin(); run != term.reads.end(); run += 2)
            own.insert(own.end(), parameters.begin() + run[0], parameters.begin() + run[1]);
        const std::vector<double> cutoffs = cutoffs_of(term, own);
        if (const Code& prepare = term.levels[level].prepare; prepare.kernel)
            own = run_prepare(program_of(prepare, own, term.derived_size, writes_out), nullptr, nullptr, nullptr);
        Program& program = programs.emplace_back(program_of(term.levels[level].forces, own, 1, writes_out | writes_r_bar));
        program.set_cutoffs(static_cast<int>(term.codes.size()), cutoffs.data());
        if (term.species != program.species || !term.idle.empty() ||
            !std::is_sorted(term.codes.begin(), term.codes.end()))
            program.codes = term.codes;
        program.scale = term.scale;
        program.idle = term.idle;
        reach = std::max(reach, program.cutoff);
    }
    for (Program& program : programs) program.reach = reach;
    return programs;
}

}  // namespace ld
