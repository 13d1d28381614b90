// Relaxes many structures, each on its own list. One that fails leaves the others as they would be without it.
#pragma once

#include "evaluate.hpp"
#include "minimize.hpp"

namespace ld {

struct Relaxation {
    Geometry geometry;
    Periodic periodic;
    const int64_t* numbers;
    const bool* fixed;

    Descent descent;
    std::string error;  // Empty unless it failed.
    std::string kind;   // A KernelError's.
};

// A sum of terms that write energies and forces.
struct Potential {
    const std::vector<Program>& terms;
    const Elements& elements;
    int64_t max_neighbors;
};

void relax(std::vector<Relaxation>& all, const Potential& potential, const Goal& goal, Team& team,
           Workspace& workspace);

}  // namespace ld
