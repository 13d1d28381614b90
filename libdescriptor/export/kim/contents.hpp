// What differs from one exported model to the next. The generated contents.cpp defines it.
#pragma once

#include <string>
#include <vector>

#include "kernel_abi.h"

namespace ld {

struct Code {
    LdKernel kernel;  // Null for a `prepare` that the kernel doesn't have.
    int width;
    std::vector<std::string> failures;
};

// The machine code for one kind of processor.
struct Level {
    const char* name;
    Code forces, prepare;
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
    std::vector<Level> levels;                // From the most portable to the fastest.
    const double* parameters;
    int parameter_count, derived_size;
    std::vector<Published> published;
    const char* cutoff_rule;      // One of those in cutoffs.cpp.
    std::vector<double> cutoffs;  // [centre][neighbour], at the exported parameters.
    int64_t max_scratch, max_neighbors;
};

const Contents& contents();

}  // namespace ld
