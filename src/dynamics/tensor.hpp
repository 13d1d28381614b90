// The 3 × 3 algebra of a barostat.
#pragma once

#include <algorithm>
#include <cmath>

#include "../lattice.hpp"

namespace ld::tensor {

// The matrix of entry(i, j).
template <class Entry>
Matrix of(Entry entry) {
    const auto row = [&](int i) { return Vector{entry(i, 0), entry(i, 1), entry(i, 2)}; };
    return {row(0), row(1), row(2)};
}

inline Matrix diagonal(double value) { return {{{value, 0, 0}, {0, value, 0}, {0, 0, value}}}; }

inline double trace(const Matrix& a) { return a[0][0] + a[1][1] + a[2][2]; }

inline Matrix operator+(const Matrix& a, const Matrix& b) {
    return of([&](int i, int j) { return a[i][j] + b[i][j]; });
}

inline Matrix operator*(double factor, const Matrix& a) {
    return of([&](int i, int j) { return factor * a[i][j]; });
}

inline Matrix operator*(const Matrix& a, const Matrix& b) {
    return of([&](int i, int j) { return a[i][0] * b[0][j] + a[i][1] * b[1][j] + a[i][2] * b[2][j]; });
}

inline double squared_norm(const Matrix& a) {
    double sum = 0;
    for (const Vector& row : a) sum += row[0] * row[0] + row[1] * row[1] + row[2] * row[2];
    return sum;
}

// After some time, dy/dt = y rate + c has taken the row y to y `carried` + c `driven`.
struct Flow {
    Matrix carried, driven;
};

// exp(A) and time (exp(A) - 1) / A, for A = rate time. That is the strain of one step, so few terms do.
inline Flow flow(const Matrix& rate, double time) {
    const Matrix a = time * rate;
    Matrix term = 0.5 * a, sum = diagonal(1) + term;
    for (int k = 3; k < 200 && squared_norm(term) > 1e-32; ++k) {
        term = term * (1.0 / k * a);
        sum = sum + term;
    }
    return {diagonal(1) + a * sum, time * sum};
}

}  // namespace ld::tensor
