// A cell as the neighbour search needs it: short, nearly orthogonal vectors that span all of space.
#pragma once

#include <array>

#include "limits.hpp"

namespace ld {

using Vector = std::array<double, 3>;
using Matrix = std::array<Vector, 3>;  // A cell's vectors are its rows.
using Periodic = std::array<bool, 3>;

struct Lattice {
    Matrix combination;  // Whole numbers: the periodic rows of `basis` are those of combination · cell.
    Matrix basis;        // An open axis has a unit vector, at right angles to the other two.
    Matrix inverse;
    Periodic periodic;

    // The distance between opposite faces.
    double height(int axis) const;
};

// Throws InputError unless the cell is finite, and its periodic vectors are independent.
void check_cell(const Matrix& cell, const Periodic& periodic);

// For a cell that has passed check_cell.
Lattice reduced_lattice(const Matrix& cell, const Periodic& periodic);

// The same combination of the vectors of another cell.
Lattice deformed_lattice(const Lattice& lattice, const Matrix& cell);

// No vector shrinks by more than this factor under the linear map that takes one basis to the other.
double least_stretch(const Lattice& from, const Lattice& to);

// Zero if the three vectors are dependent.
double volume(const Matrix& cell);

}  // namespace ld
