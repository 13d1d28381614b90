// Walks one structure downhill in enthalpy, by limited-memory BFGS. It knows no potential.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "lattice.hpp"

namespace ld {

// A structure's shape, and what a potential says of it.
struct Geometry {
    std::vector<double> positions, forces;  // [atom][3]
    Matrix cell;
    Matrix virial{};  // ∂E/∂ε
    double energy = 0;
};

struct Goal {
    double fmax;  // Bounds each free atom's force, and each row of the virial's excess per atom.
    bool cell;    // Whether the cell may change, along its periodic vectors.
    double pressure;
    int64_t steps;  // The most evaluations after the first.
    // It gives up after this many steps so near a minimum that the energy is almost quadratic.
    int64_t patience;
};

struct Descent {
    bool evaluated = false;  // Whether the geometry has its energy, forces and virial.
    bool converged = false;
    int64_t steps = 0;
    double residual = 0;  // What `fmax` bounds.
};

// Sets the energy, forces and virial. It may move the atoms a little first, to keep constraints.
using Surface = std::function<void(Geometry&)>;

// Multiplies [atom][3] numbers, in place, by the inverse of something like the Hessian.
using Compliance = std::function<void(double*)>;

// The steps that are remembered. A small structure keeps all that can help, and a large one what is cheap
// beside its forces.
size_t memory_depth(size_t coordinates);

// Projects onto the span of the periodic vectors.
Matrix periodic_span(const Matrix& cell, const Periodic& periodic);

void check_pressure(double pressure, const Periodic& periodic);

// `compliance` may be empty. `fixed` has a flag for each atom, which then keeps its fractional coordinates.
// If `surface` throws, `geometry` and `descent` are those of the last step that was taken.
void minimize(Geometry& geometry, const Periodic& periodic, const bool* fixed, const Goal& goal,
              const Surface& surface, const Compliance& compliance, Descent& descent);

}  // namespace ld
