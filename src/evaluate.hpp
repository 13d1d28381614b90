// Runs a kernel over whole structures. libdescriptor/engine/kernel.py defines the derivatives.
#pragma once

#include "gangs.hpp"

namespace ld {

// N atoms, C centres, B structures, K outputs, P parameters. Null stands for zero, or for not wanted.
// Each array must suit the mode that the program was compiled for. Outputs are set, not added to.
struct Request {
    const double* positions_dot = nullptr;   // [N][3]
    const double* strain_dot = nullptr;      // [B][3][3]
    const double* parameters_dot = nullptr;  // [P]
    const double* out_bar = nullptr;         // [C][K]
    const double* out_bar_dot = nullptr;     // [C][K]
    const double* positions_dash = nullptr;  // [N][3]: a second direction. It goes with no strain.

    double* values = nullptr;      // [C][K]
    double* values_dot = nullptr;  // [C][K]
    double* sums = nullptr;        // [B]: of the first output.

    // Adjoints; or their tangents, if the program writes r_bar_dot.
    double* gradient = nullptr;         // [N][3]
    double gradient_scale = 1;          // -1 for forces.
    double* strain_gradient = nullptr;  // [B][3][3]
    double* center_virials = nullptr;   // [C][3][3]: each centre's share of the above.
    // [3][N][3]: Σ r ⊗ r̄ over the vectors that lead to an atom, so not the centre's share but the neighbour's.
    // It comes only with `gradient`, from a program that has no tangents.
    double* neighbor_virials = nullptr;

    double* parameters_bar = nullptr;      // [P]
    double* parameters_bar_dot = nullptr;  // [P]
    double* atom_values_bar = nullptr;     // [N]; or its tangent, as for `gradient`.
};

// The sums of one part of the centres. Parts are added up in order, whichever thread ran them.
struct Part {
    Range owned, touched;    // Slots. The owned ones tile all the slots, and lie among the touched.
    Buffer<Point> planes[4];  // [touched]: the gradient, and then each row of the neighbours' virials.
    int32_t first_structure;
    std::vector<double> totals;  // [structure][10]: the strain's gradient, then the sum.
    std::vector<double> parameters_bar, parameters_bar_dot;
    // [touched] or [touched][9]: what pairs give to each of their two atoms.
    std::vector<double> values, values_dot, virials, atom_values_bar;
};

// Memory that calls reuse. One call at a time may use it, with any list and program.
struct Workspace {
    SearchScratch search;
    std::vector<Worker> workers;
    std::vector<Part> parts;
    Buffer<Point> tangents, dashes;
    Buffer<double> term;  // The results of one term of a sum.

    void hire(int count) {
        if (workers.size() < static_cast<size_t>(count)) workers.resize(count);
    }
};

// Throws InputError or KernelError, and leaves the list and the workspace fit for another call.
void evaluate(const Program& program, NeighborList& list, const Request& request, Team& team,
              Workspace& workspace);

// The sum of the terms' energies, and of their first derivatives by the positions and the strain.
void evaluate(const std::vector<Program>& terms, NeighborList& list, const Request& request, Team& team,
              Workspace& workspace);

}  // namespace ld
