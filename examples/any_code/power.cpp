// libdescriptor cc power.cpp -O2 -o power && ./power
#include <cstdio>

int enzyme_const, enzyme_out;

double power(int exponent, double y) {
    double product = 1.0;
    for (int i = 0; i < exponent; ++i) product *= y;
    return product;
}

// Any name that contains __enzyme_autodiff will do, so each function can have a typed declaration.
double __enzyme_autodiff_d_pow(double (*)(int, double), int, int, int, double);

int main() {
    const double slope = __enzyme_autodiff_d_pow(power, enzyme_const, 3, enzyme_out, 4.0);
    std::printf("value %g, derivative %g\n", power(3, 4.0), slope);
}
