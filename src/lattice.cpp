#include "lattice.hpp"

#include <algorithm>
#include <cmath>

#include "errors.hpp"

namespace ld {
namespace {

constexpr Matrix identity{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};

// Vectors are dependent if their volume is less than this share of the product of their lengths.
constexpr double flatness = 1e-11;

double dot(const Vector& a, const Vector& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }
double norm(const Vector& a) { return std::sqrt(dot(a, a)); }

Vector cross(const Vector& a, const Vector& b) {
    return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

Vector plus(const Vector& a, double factor, const Vector& b) {
    return {a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]};
}

Vector unit(const Vector& a) { return plus({}, 1 / norm(a), a); }

Matrix product(const Matrix& a, const Matrix& b) {
    Matrix c{};
    for (int i = 0; i < 3; ++i) {
        for (int k = 0; k < 3; ++k) c[i] = plus(c[i], a[i][k], b[k]);
    }
    return c;
}

Matrix inverse(const Matrix& m) {
    const double determinant = dot(m[0], cross(m[1], m[2]));
    Matrix result;
    for (int column = 0; column < 3; ++column) {
        const Vector normal = cross(m[(column + 1) % 3], m[(column + 2) % 3]);
        for (int row = 0; row < 3; ++row) result[row][column] = normal[row] / determinant;
    }
    return result;
}

// Replaces the rows of open axes, whatever they held, by unit normals.
Matrix completed(Matrix cell, const Periodic& periodic) {
    const int count = periodic[0] + periodic[1] + periodic[2];
    if (count == 0) return identity;
    for (int axis = 0; axis < 3; ++axis) {
        Vector &next = cell[(axis + 1) % 3], &last = cell[(axis + 2) % 3];
        if (count == 2 && !periodic[axis]) cell[axis] = unit(cross(next, last));
        if (count == 1 && periodic[axis]) {
            const Vector& along = cell[axis];
            next = unit(cross(along, identity[std::abs(along[0]) < std::abs(along[1]) ? 0 : 1]));
            last = unit(cross(along, next));
        }
    }
    return cell;
}

std::string show_cell(const Matrix& cell) {
    std::string text;
    for (const Vector& row : cell) {
        text +=
            (text.empty() ? "[[" : ", [") + show(row[0]) + ", " + show(row[1]) + ", " + show(row[2]) + "]";
    }
    return text + "]";
}

// Adds m and n times the other two vectors to vector i, if that shortens it.
bool shorten(Matrix& basis, Matrix& combination, int i, double m, double n) {
    const int j = (i + 1) % 3, k = (i + 2) % 3;
    const Vector trial = plus(plus(basis[i], m, basis[j]), n, basis[k]);
    // The margin stops ties, as in a hexagonal cell, from cycling.
    if (!(dot(trial, trial) < 0.999 * dot(basis[i], basis[i]))) return false;
    basis[i] = trial;
    combination[i] = plus(plus(combination[i], m, combination[j]), n, combination[k]);
    return true;
}

// Tries the lattice points around the foot of vector i in the plane, or on the line, of the others.
bool reduce_vector(Matrix& basis, Matrix& combination, const Periodic& periodic, int i) {
    const int j = (i + 1) % 3, k = (i + 2) % 3;
    const Vector &a = basis[i], &b = basis[j], &c = basis[k];
    if (periodic[j] && shorten(basis, combination, i, -std::round(dot(a, b) / dot(b, b)), 0)) return true;
    if (periodic[k] && shorten(basis, combination, i, 0, -std::round(dot(a, c) / dot(c, c)))) return true;
    if (!periodic[j] || !periodic[k]) return false;
    const Vector normal = cross(b, c);
    const double m = std::floor(-dot(cross(a, c), normal) / dot(normal, normal));
    const double n = std::floor(-dot(cross(b, a), normal) / dot(normal, normal));
    for (int corner = 0; corner < 4; ++corner) {
        if (shorten(basis, combination, i, m + corner % 2, n + corner / 2)) return true;
    }
    return false;
}

}  // namespace

double Lattice::height(int axis) const {
    return 1 / norm({inverse[0][axis], inverse[1][axis], inverse[2][axis]});
}

double volume(const Matrix& cell) {
    const double size = std::abs(dot(cell[0], cross(cell[1], cell[2])));
    return size > flatness * norm(cell[0]) * norm(cell[1]) * norm(cell[2]) ? size : 0;
}

void check_cell(const Matrix& cell, const Periodic& periodic) {
    for (int axis = 0; axis < 3; ++axis) {
        if (periodic[axis] && std::isfinite(norm(cell[axis])) && norm(cell[axis]) >= max_coordinate) {
            throw InputError("periodic cell vectors must be shorter than " + show(max_coordinate) +
                             " Å, but the cell is " + show_cell(cell));
        }
        if (!std::isfinite(norm(cell[axis])))
            throw InputError("the cell must be finite, but is " + show_cell(cell));
        if (periodic[axis] && norm(cell[axis]) < 1e-30) {
            throw InputError("axis " + std::to_string(axis) + " is periodic, but its cell vector is zero: " +
                             "set the cell, or set pbc to False");
        }
    }
    if (volume(completed(cell, periodic)) == 0) {
        throw InputError("the cell is degenerate: its periodic vectors are linearly dependent in " +
                         show_cell(cell));
    }
}

Lattice reduced_lattice(const Matrix& cell, const Periodic& periodic) {
    Lattice lattice{identity, cell, {}, periodic};
    for (bool changed = true; changed;) {
        changed = false;
        for (int i = 0; i < 3; ++i) {
            if (periodic[i]) changed |= reduce_vector(lattice.basis, lattice.combination, periodic, i);
        }
    }
    return deformed_lattice(lattice, cell);
}

Lattice deformed_lattice(const Lattice& lattice, const Matrix& cell) {
    const Matrix basis = completed(product(lattice.combination, cell), lattice.periodic);
    return {lattice.combination, basis, inverse(basis), lattice.periodic};
}

double least_stretch(const Lattice& from, const Lattice& to) {
    if (from.basis == to.basis) return 1;
    // Gershgorin's bound on the least eigenvalue of M Mᵀ, which a rotation leaves at 1.
    const Matrix m = product(from.inverse, to.basis);
    double least = HUGE_VAL;
    for (int i = 0; i < 3; ++i) {
        const double others = std::abs(dot(m[i], m[(i + 1) % 3])) + std::abs(dot(m[i], m[(i + 2) % 3]));
        const double bound = dot(m[i], m[i]) - others;
        if (!(bound > 0)) return 0;
        least = std::min(least, bound);
    }
    return std::sqrt(least);
}

}  // namespace ld
