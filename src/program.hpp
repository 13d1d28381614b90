// A compiled kernel with its parameters: all that the runtime knows of a potential or a descriptor.
#pragma once

#include <string>
#include <vector>

#include "kernel_abi.h"

namespace ld {

// The optional outputs of LdGang that a kernel was compiled to write.
enum Writes : unsigned {
    writes_out = 1,
    writes_out_dot = 2,
    writes_r_bar = 4,
    writes_r_bar_dot = 8,
    writes_parameters_bar = 16,
    writes_parameters_bar_dot = 32,
};

struct Program {
    LdKernel kernel = nullptr;
    int width = 1;  // 1, 2, 4, 8 or 16
    int parameter_lanes = 1;
    int outputs = 1;
    unsigned writes = writes_out | writes_r_bar;
    std::vector<double> parameters;  // What the kernel reads: the output of `prepare`, if it has one.
    // Whether it computes in floats. It then reads `both`: the parameters, and after them the same as floats.
    bool mixed = false;
    std::vector<double> both;
    void make_mixed();
    const double* table() const { return (mixed ? both : parameters).data(); }
    std::string name = "the kernel";
    std::vector<std::string> failures;  // The messages for statuses from LD_FAILED on.
    std::vector<std::string> kinds;     // Of the same failures, where anyone asks.
    int64_t max_scratch = int64_t{1} << 32;

    // A pair term's kernel gives half of what each neighbour adds, whichever of the two is the centre.
    // It gives that for each of up to this many neighbours, though `outputs` is 1. 0 for a site term.
    int pair_rows = 0;
    // Whether a pair term reads a number for each atom. Whoever asks for the adjoints of the positions and of
    // the parameters can have those of these numbers too.
    bool reads_values = false;
    std::vector<double> atom_values;
    bool ordered = false;  // Whether it runs faster with near neighbours first.
    std::vector<int32_t> codes;  // The kernel's own code for each of the list's species, where they differ.
    double scale = 1;            // Of all its results.
    std::vector<int32_t> idle;   // The list's species whose centres it gives nothing. Their cutoffs must be 0.

    // `cutoffs` is [centre's species][neighbour's species], in the list's codes.
    void set_cutoffs(int species_count, const double* cutoffs);

    int species = 0;
    double cutoff = 0;           // The largest.
    double reach = 0;            // That of the list, which other terms may need to be longer.
    std::vector<double> limits;  // The squared cutoffs, or just one if they are all equal.

    bool reads_r_dot() const {
        return writes & (writes_out_dot | writes_r_bar_dot | writes_parameters_bar_dot);
    }
};

}  // namespace ld
