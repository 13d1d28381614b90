// Eigen's products and triangular solves.
#include <Eigen/Core>

#define ROUNDING 1e-10
#include "differences.hpp"

using namespace Eigen;

static volatile int size = 21;

// With each order of storage and each side, and large enough for two panels.
double products(double* x) {
    const int n = size;
    MatrixXd a(n, n), b = MatrixXd::Zero(n, 1);
    b.conservativeResize(n, n - 2);
    for (int i = 0; i < n * n; ++i) a.data()[i] = std::sin(i * 0.7 + x[i % 8]) / 8 + 2 * (i % (n + 1) == 0);
    for (int i = n; i < b.size(); ++i) b.data()[i] = std::cos(i * 0.3 + x[i % 9]) / 4;
    MatrixXd right = b.transpose(), both(n - 2, n - 2);
    a.transpose().triangularView<UnitUpper>().solveInPlace(b);
    a.triangularView<Lower>().solveInPlace<OnTheRight>(right);
    both.noalias() = b.transpose() * right.transpose();
    right.noalias() += b.transpose() * a.triangularView<StrictlyUpper>();
    both.noalias() += b.topRows(n - 2).triangularView<UnitLower>() * right.leftCols(n - 2);
    both.selfadjointView<Upper>().rankUpdate(right, 0.5);
    VectorXd column(n), row(n);
    column.noalias() = a * a.row(1).transpose();
    row.noalias() = a.transpose() * column;
    return both.col(3).squaredNorm() + both.row(18).sum() + row[5];
}

int main() { FIRST(products, 1, 0.2, -0.3, 0.7, 2, 0.5, 0.1, -0.6, 4); }
