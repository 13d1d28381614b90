// The gradient of one solve with Eigen, checked against a difference. SOLVE is an expression of a and b.
#include <Eigen/Dense>
#include <cstdlib>

using namespace Eigen;

void __enzyme_autodiff(void*, ...);

double solve(double* x, long size) {
    const MatrixXd a = Map<MatrixXd>(x, SIZE, SIZE);
    const VectorXd b = Map<VectorXd>(x + SIZE * SIZE, SIZE), y = SOLVE;
    return y.dot(b);
}

int main(int, char** arguments) {
    const long size = std::atol(arguments[1]), n = SIZE;
    VectorXd x = VectorXd::Random(n * n + n), along = VectorXd::Random(n * n + n), gradient = 0 * x;
    Map<MatrixXd>(x.data(), n, n).diagonal().array() += 20;
    VectorXd ahead = x + 1e-6 * along, behind = x - 1e-6 * along;
    const double slope = (solve(ahead.data(), size) - solve(behind.data(), size)) / 2e-6;
    __enzyme_autodiff((void*)solve, x.data(), gradient.data(), size);
    return !(std::abs(gradient.dot(along) - slope) < 1e-6 * (1 + std::abs(slope)));
}
