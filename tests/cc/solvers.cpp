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
double lu(double* x) { return weighted(matrix(x).partialPivLu().solve(right(x))); }

#define AT_ZEROS(f) FIRST(f, 4, 0, 0, 0, 3, 0, 0, 0, 2, 0, 1, 0), FIRST(f, 4, 1, 0, 1, 3, 0, 0, 0, 2, 0, 0, 1)

int main() { AT_ZEROS(triangular), AT_ZEROS(householder), AT_ZEROS(lu); }
