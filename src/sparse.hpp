// Derivatives of every value, or of every force, with respect to every position, in O(N).
#pragma once

#include "evaluate.hpp"

namespace ld {

// Block compressed rows, as scipy.sparse.bsr_matrix takes them. Each row's columns are sorted.
struct BlockMatrix {
    std::vector<int64_t> starts;   // [row + 1]
    std::vector<int32_t> columns;  // [block]
    Buffer<double> blocks;         // [block][height][3]
};

// A row for each centre and a column for each atom, in K × 3 blocks. The program either writes out_dot
// given r_dot, and runs 3n times a gang, or writes r_bar given out_bar, and runs K times.
BlockMatrix jacobian(const Program& program, NeighborList& list, Team& team, Workspace& workspace);

// A row and a column for each atom, in 3 × 3 blocks. The program writes r_bar_dot given r_dot, and runs 3n
// times a gang. `out_bar` is [C][K], or null.
BlockMatrix hessian(const Program& program, NeighborList& list, const double* out_bar, Team& team,
                    Workspace& workspace);

// All the pairs inside the program's cutoffs, sorted by centre: the vector is x[j] - x[i] + shift · cell.
struct Pairs {
    std::vector<int32_t> i, j;
    std::vector<int64_t> shifts;  // [pair][3]
};

Pairs pairs(const Program& program, NeighborList& list, Team& team, Workspace& workspace);

}  // namespace ld
