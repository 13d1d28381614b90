// libdescriptor cc vectors.cpp -O2 -o vectors && ./vectors
#include <cmath>
#include <iostream>
#include <vector>

using Vector = std::vector<double>;

extern int enzyme_dup, enzyme_const;

void powers(Vector& in, Vector& out, double p, int n) {
    for (std::size_t i = 0; i < in.size(); ++i) out[i] = p * std::pow(in[i], n);
}

void __enzyme_autodiff(void (*)(Vector&, Vector&, double, int), int, Vector&, Vector&, int, Vector&, Vector&,
                       int, double, int, int);

static void print(const char* name, const Vector& values) {
    std::cout << name << ':';
    for (double value : values) std::cout << ' ' << value;
    std::cout << '\n';
}

int main() {
    Vector in{0, 1, 2, 3, 4}, d_in(5, 0.0), out(5), d_out(5, 1.0);
    __enzyme_autodiff(powers, enzyme_dup, in, d_in, enzyme_dup, out, d_out, enzyme_const, 2.0, enzyme_const, 3);
    print("out", out);
    print("d_in", d_in);
    print("d_out", d_out);  // The reverse pass has used up the seeds.
}
