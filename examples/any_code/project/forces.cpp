#include <iostream>
#include <vector>

extern "C" double pair_energy(const double* x, int n);
void __enzyme_autodiff(double (*)(const double*, int), const double*, double*, int);

int main() {
    std::vector<double> x{0.0, 1.0}, gradient(2);
    __enzyme_autodiff(pair_energy, x.data(), gradient.data(), 2);
    std::cout << "force on the first atom: " << -gradient[0] << '\n';
}
