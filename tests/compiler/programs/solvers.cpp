// Eigen's solvers, on matrices and right-hand sides that hold zeros.
#include <Eigen/Dense>

#include "differences.hpp"

using Eigen::MatrixXd;
using Eigen::VectorXd;

static MatrixXd matrix(double* x) { return Eigen::Map<MatrixXd>(x, 3, 3); }
static VectorXd right(double* x) { return Eigen::Map<VectorXd>(x + 9, 3); }
static double weighted(const VectorXd& y) { return y[0] + 2 * y[1] + 3 * y[2]; }

double triangular(double* x) { return weighted(matrix(x).triangularView<Eigen::Lower>().solve(right(x))); }
double householder(double* x) { return weighted(matrix(x).householderQr().solve(right(x))); }
#ifdef ALL
double lu(double* x) { return weighted(matrix(x).partialPivLu().solve(right(x))); }
double full_lu(double* x) { return weighted(matrix(x).fullPivLu().solve(right(x))); }
double cholesky(double* x) { return weighted(matrix(x).llt().solve(right(x))); }
double ldlt(double* x) { return weighted(matrix(x).ldlt().solve(right(x))); }
double pivoted_qr(double* x) { return weighted(matrix(x).colPivHouseholderQr().solve(right(x))); }
double eigenvalues(double* x) {
    return weighted(Eigen::SelfAdjointEigenSolver<MatrixXd>(matrix(x), Eigen::EigenvaluesOnly).eigenvalues());
}
#endif

#define AT_ZEROS(f) FIRST(f, 4, 0, 0, 0, 3, 0, 0, 0, 2, 0, 1, 0), FIRST(f, 4, 1, 0, 1, 3, 0, 0, 0, 2, 0, 0, 1)

int main() {
    AT_ZEROS(triangular), AT_ZEROS(householder);
#ifdef ALL
    AT_ZEROS(lu), AT_ZEROS(full_lu), AT_ZEROS(cholesky), AT_ZEROS(ldlt), AT_ZEROS(pivoted_qr), AT_ZEROS(eigenvalues);
#endif
}
