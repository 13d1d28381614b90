// Eigen's products and triangular solves with each storage order, and an eigenproblem, for ad.load.
#include <Eigen/Eigenvalues>

using namespace Eigen;

extern "C" void products(const double* x, const double* y, double* out, int n) {
    const Map<const MatrixXd> a(x, n, n), b(y, n, n - 2);
    auto next = [&, at = 0](const MatrixXd& part) mutable {
        for (int i = 0; i < part.size(); ++i) out[at++] = part.data()[i];
    };
    MatrixXd solved = b, right = b.transpose();
    a.triangularView<Lower>().solveInPlace(solved);
    a.transpose().triangularView<UnitUpper>().solveInPlace(solved);
    a.triangularView<Lower>().solveInPlace<OnTheRight>(right);
    next(solved), next(right);
    next(a * b), next(b.transpose() * a.transpose());
    next(a * a.row(1).transpose()), next(b.transpose() * a.col(2));
}

extern "C" double lowest(const double* x, int n) {
    const SelfAdjointEigenSolver<MatrixXd> solver(Map<const MatrixXd>(x, n, n).transpose());
    const VectorXf sizes = solver.eigenvectors().col(0).cast<float>().eval().cwiseAbs();
    return solver.eigenvalues().cwiseAbs().minCoeff() + sizes.maxCoeff() + solver.eigenvectors().cwiseAbs().sum();
}
