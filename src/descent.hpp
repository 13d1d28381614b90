// The minimiser's rules, apart from its loops over atoms. minimize.cpp and a device's descent.cpp share them.
// So this includes nothing: define ld::Matrix first.
#pragma once

namespace ld {
namespace {

// Longer steps could cross into another basin.
constexpr double longest_move = 0.2, largest_strain = 0.04;  // Å, and a fraction
constexpr double first_stiffness = 20;                       // eV/Å²
constexpr double harmonic_residual = 3e-3;                   // eV/Å
// Strain is measured by how far it moves the ends of a rod this long, times the root of the number of atoms.
// Then in most solids it is about as stiff as an atom's position.
constexpr double rod = 1.6;  // Å

inline double larger(double a, double b) { return a < b ? b : a; }

inline double square(const double* v) { return v[0] * v[0] + v[1] * v[1] + v[2] * v[2]; }

// Row vectors times a matrix.
inline void transform(const double* rows, unsigned long count, const Matrix m, double* out) {
    for (unsigned long k = 0; k < 3 * count; k += 3) {
        const double x = rows[k], y = rows[k + 1], z = rows[k + 2];
#pragma GCC unroll 3
        for (int c = 0; c < 3; ++c) out[k + c] = x * m[0][c] + y * m[1][c] + z * m[2][c];
    }
}

inline double longest_row(const double* rows, unsigned long count) {
    double most = 0;
    for (unsigned long k = 0; k < count; ++k) most = larger(most, square(rows + 3 * k));
    return __builtin_sqrt(most);
}

inline Matrix product(const Matrix& a, const Matrix& b) {
    Matrix out;
    for (int row = 0; row < 3; ++row) transform(&a[row][0], 1, b, &out[row][0]);
    return out;
}

inline Matrix symmetric(const Matrix& m) {
    Matrix out;
    for (int k = 0; k < 9; ++k) out[k / 3][k % 3] = (m[k / 3][k % 3] + m[k % 3][k / 3]) / 2;
    return out;
}

inline Matrix symmetric_inverse(const Matrix& m) {
    Matrix out;
    for (int k = 0; k < 9; ++k) {
        const auto &u = m[(k / 3 + 1) % 3], &v = m[(k / 3 + 2) % 3];
        out[k / 3][k % 3] = u[(k + 1) % 3] * v[(k + 2) % 3] - u[(k + 2) % 3] * v[(k + 1) % 3];
    }
    const double determinant = m[0][0] * out[0][0] + m[0][1] * out[0][1] + m[0][2] * out[0][2];
    for (int k = 0; k < 9; ++k) out[k / 3][k % 3] /= determinant;
    return out;
}

struct Height {
    double enthalpy, residual;
};

// The cell's nine coordinates. They are a symmetric strain, so the structure never turns.
struct Strain {
    long atoms;
    bool is_free;  // Otherwise the coordinates are never read.
    double pressure;
    Matrix cell, span;  // At the start, and the projection onto its periodic vectors.

    double scale() const { return rod * __builtin_sqrt(double(atoms)); }

    Matrix stretch(const double* strain) const {
        Matrix m;
        for (int k = 0; k < 9; ++k) m[k / 3][k % 3] = (k % 4 == 0) + (is_free ? strain[k] / scale() : 0);
        return m;
    }

    // The most that may be taken of a step, whose longest move of an atom is this.
    double allowed(double move, const double* step) const {
        const double strain = is_free ? longest_row(step, 3) / scale() : 0;
        return 1 / larger(larger(1, move / longest_move), strain / largest_strain);
    }

    // Sets the gradient by a free strain, and adds its part to the height.
    void read(const Matrix& stretch, Matrix excess, double volume, double* gradient, Height& height) const {
        const double work = pressure * volume;
        height.enthalpy += work;
        for (int axis = 0; axis < 3; ++axis) excess[axis][axis] += work;
        excess = symmetric(product(span, product(excess, span)));
        const Matrix slope = symmetric(product(symmetric_inverse(stretch), excess));
        for (int row = 0; row < 3; ++row)
            height.residual = larger(height.residual, __builtin_sqrt(square(&excess[row][0])) / atoms);
        for (int k = 0; k < 9; ++k) gradient[k] = slope[k / 3][k % 3] / scale();
    }
};

// How far a step goes, where the memory says nothing.
struct Pace {
    double softness = 1 / first_stiffness, haste = 1;

    // Whether to remember a step s, that changed the gradient by y. It takes s·y, y·y and s·s.
    bool learn(double curvature, double change, double step) {
        if (!(curvature > 1e-8 * __builtin_sqrt(change * step))) {
            haste = haste < 5e5 ? 2 * haste : 1e6;  // The ground falls away ever faster.
            return false;
        }
        haste = 1, softness = curvature / change;
        return true;
    }

    void forget() { softness = 1 / first_stiffness; }
};

// Tries ever less of a step.
struct Line {
    double slope, fraction;
    int tries = 0;

    bool is_open() const { return tries < 12 && slope < 0; }

    // The slopes may vouch for a step too. They still tell where rounding hides the fall of the energy,
    // or where the energy jumps at a cutoff. Hager and Zhang, SIAM J. Optim. 16, 170 (2005).
    bool accepts(const Height& here, const Height& there, double slope_there) {
        if (there.enthalpy < here.enthalpy + 1e-4 * fraction * slope || slope_there < -0.8 * slope) return true;
        fraction *= larger(0.1, slope / (slope - slope_there));
        ++tries;
        return false;
    }
};

}  // namespace
}  // namespace ld
