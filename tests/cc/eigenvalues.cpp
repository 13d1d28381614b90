// Eigen's SIMD code, and eigenproblems that its iteration solves too soon for their derivatives.
#include <Eigen/Eigenvalues>

#define ROUNDING 1e-11
#include "differences.hpp"

using namespace Eigen;

static volatile int size = 4;

double absolute(double* x) {
    const VectorXd v = Map<VectorXd>(x, 9).replicate(size, 1);
    const VectorXd sizes = v.cwiseAbs(), negated = -sizes;
    return negated.dot(v) + v.lpNorm<1>() * v.lpNorm<Infinity>();
}

double single(float* x) {
    const VectorXf sizes = Map<VectorXf>(x, 9 * size).cwiseAbs();
    return sizes.sum() + sizes.maxCoeff();
}

// Of all the eigenvalues and eigenvectors, but not of their signs.
template <class Solver> static double everything(const Solver& solver) {
    const auto& v = solver.eigenvectors();
    double sum = 0;
    for (int j = 0; j < v.cols(); ++j)
        sum += std::sin(j + solver.eigenvalues()[j]) * (2 + std::real(v(0, j) * v(1, j)) + std::norm(v(2, j)));
    return sum;
}

double dynamic(double* x) { return everything(SelfAdjointEigenSolver<MatrixXd>(Map<MatrixXd>(x, size, size))); }
double fixed(double* x) { return everything(SelfAdjointEigenSolver<Matrix3d>(Matrix3d(x))); }

double direct(double* x) {
    using ByRows = Matrix<double, 3, 3, RowMajor>;
    return everything(SelfAdjointEigenSolver<ByRows>().computeDirect(ByRows(x)));
}

double tridiagonal(double* x) {
    return everything(SelfAdjointEigenSolver<Matrix3d>().computeFromTridiagonal(Vector3d(x), Vector2d(x + 3)));
}

double hermitian(double* x) {
    const Matrix3d parts(x);
    const Matrix3cd matrix = parts + std::complex<double>(0, 1) * parts.transpose();
    return everything(SelfAdjointEigenSolver<Matrix3cd>(matrix));
}

// These are smooth where the two larger eigenvalues meet.
double spectral(double* x) {
    return SelfAdjointEigenSolver<Matrix3d>(Matrix3d(x), EigenvaluesOnly).eigenvalues().array().log().sum();
}

double lowest(double* x) {
    const SelfAdjointEigenSolver<Matrix3d> solver{Matrix3d(x)};
    return solver.eigenvalues()[0] + solver.eigenvectors()(0, 0) * solver.eigenvectors()(1, 0);
}

#define FULL 1, 0.2, -0.3, 0.7, 2, 0.5, 0.1, -0.6, 4
#define DIAGONAL 2, 0, 0, 0, 1, 0, 0, 0, 4
#define REPEATED 3, 1, 0, 0, 3, 0, 0, 0, 4

int main() {
    FIRST(absolute, FULL);
    VectorXf floats = VectorXf::LinSpaced(36, -2, 1.3), slopes = VectorXf::Zero(36);
    __enzyme_autodiff((void*)single, floats.data(), slopes.data());
    expect("single", "reverse", (slopes - floats.cwiseSign() + VectorXf::Unit(36, 0)).norm(), 0, 0);
    FIRST(dynamic, FULL, 3, -1, 0.5, 0.25, 2, -2, 1), FIRST(dynamic, 1, 0, 0, 0, 0, 3, 0, 0, 0, 0, -2, 0, 0, 0, 0, 5);
    FIRST(dynamic, 2, -1, 0, 0, 0, 2, -1, 0, 0, 0, 2, -1, 0, 0, 0, 2);
    SECOND(fixed, FULL), SECOND(fixed, DIAGONAL);
    FIRST(direct, FULL), FIRST(direct, DIAGONAL);
    FIRST(tridiagonal, 1, 2, 4, 0.5, 0);
    FIRST(hermitian, FULL);
    FIRST(spectral, REPEATED), FIRST(spectral, 1, 0, 0, 0, 1, 0, 0, 0, 1), FIRST(lowest, REPEATED);
    // What depends on the eigenvectors of a repeated eigenvalue has no derivative that we can find.
    double x[] = {REPEATED}, bar[9] = {};
    gradient<fixed>(x, bar);
    expect("repeated", "is NaN", std::isnan(bar[0]), 1, 0);
}
