// Calls a pair term's kernel on a gang. potentials/include/pair.hpp is the other side.
//
// Such a kernel has an output for each neighbour, and room for only so many. To its caller this makes it look
// like a site term's, whose one output is the sum of those, and keeps the pairs' own numbers beside that.
#pragma once

#include "neighbor_list.hpp"
#include "program.hpp"

namespace ld {

class PairCall {
public:
    // Makes room for lanes with up to `rows` neighbours.
    void reserve(const Program& program, int32_t rows);

    // Reads `out_bar` and `out_bar_dot` below in place of the gang's, if it has those. Returns a status.
    int32_t run(const Program& program, const NeighborList& list, const Lanes& lanes, const LdGang& gang);

    // [row][lane]
    double *out = nullptr, *out_dot = nullptr, *out_bar = nullptr, *out_bar_dot = nullptr;
    // [row][centre, neighbour][lane]: the adjoints of the atoms' values, or their tangents if there are any.
    double* values_bar = nullptr;

private:
    int32_t run_with_values(const Program& program, const NeighborList& list, const Lanes& lanes, int32_t first,
                            LdGang piece);

    Buffer<double> storage_, doubled_;
    Buffer<int32_t> no_species_;
};

}  // namespace ld
