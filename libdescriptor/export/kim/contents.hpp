// What differs from one exported model to the next. The generated contents.cpp defines it.
#pragma once

#include <string>
#include <vector>

#include "kernel_abi.h"

namespace ld {

struct Code {
    LdKernel kernel;  // Null for a function that the kernel's file doesn't have.
    int width;
    std::vector<std::string> failures;
};

// A term's machine code for one kind of processor.
struct Level {
    Code forces, prepare;
};

struct Term {
    std::vector<Level> levels;
    Code rule;                    // Its `cutoffs`.
    std::vector<int> reads;       // The start and the end of each run of the model's parameters that it reads.
    std::vector<int32_t> codes;   // Its own for each of the model's species.
    std::vector<double> cutoffs;  // Fixed ones. With neither these nor a rule, its last parameter is the cutoff.
    std::vector<int> apart;       // The entries of the model's cutoffs, [centre][neighbour], where it doesn't act.
    std::vector<int32_t> idle;    // The model's species that it gives no energy.
    int species, derived_size;
    double scale;
};

// A run of the flat parameters that a simulator may change.
struct Published {
    const char* name;
    const char* description;
    int begin, size;
};

struct Contents {
    const char* name;
    std::vector<const char*> species;
    std::vector<std::vector<int>> uncovered;  // Sets of species that have no parameters together.
    std::vector<const char*> levels;          // From the most portable to the fastest.
    std::vector<Term> terms;
    const double* parameters;
    int parameter_count;
    std::vector<Published> published;
    int64_t max_scratch, max_neighbors;
    std::vector<int> watches;  // Parameters that, set to 0, make a term throw outside its training data.
};

const Contents& contents();

}  // namespace ld
