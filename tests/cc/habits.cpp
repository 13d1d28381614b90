// Calls into the C and C++ libraries that older programs make. Each line printed is a name, then the
// derivative in reverse mode, in forward mode and by finite differences.
#include <complex>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string>

double __enzyme_autodiff(double (*)(double), double);
double __enzyme_fwddiff(double (*)(double), double, double);

#define CHECK(f)                                                                                    \
    std::printf(#f " %.17g %.17g %.17g\n", __enzyme_autodiff(f, 0.7), __enzyme_fwddiff(f, 0.7, 1), \
                (f(0.7 + 1e-5) - f(0.7 - 1e-5)) / 2e-5)

struct Neighbor {
    int index;
    double distance;
};

int nearer(const void* a, const void* b) {
    const double x = ((const Neighbor*)a)->distance, y = ((const Neighbor*)b)->distance;
    return (x > y) - (x < y);
}

double sorted(double x) {
    Neighbor all[11];
    for (int i = 0; i < 11; ++i) all[i] = {i, std::sin(x * (i % 7))};  // Ties keep their order.
    std::qsort(all, 11, sizeof(Neighbor), nearer);
    double sum = 0;
    for (int i = 0; i < 11; ++i) sum += i * i * all[i].index * all[i].distance;
    return sum;
}

double powers(double x) {
    const std::complex<double> z(x, 1 - x * x), w(2, -x);
    return std::norm(std::pow(z, w) + std::sinh(z) * std::cosh(w) + std::tanh(z) / std::tan(w));
}

struct Named {
    virtual ~Named() {}
    int id = 1;
};
struct Term {
    virtual ~Term() {}
    double weight = 1;
};
struct Spring : Named, Term {
    double stiffness = 0;
};

double casts(double x) {
    Spring spring;
    Term plain;
    spring.stiffness = x * x, plain.weight = x;
    Term* terms[] = {&spring, &plain};
    double product = 1;
    for (Term* term : terms) {
        if (auto* found = dynamic_cast<Spring*>(term)) product *= found->stiffness;
        if (auto* found = dynamic_cast<Named*>(term)) product += found->id;
        product *= term->weight;
    }
    return product;
}

void say(const char* format, ...) {
    va_list values;
    va_start(values, format);
    std::vfprintf(stderr, format, values);
    va_end(values);
}

double logged(double x) {
    say("%g %s\n", x * x, (std::string("x = ") + std::to_string(x)).c_str());
    return x * x * x;
}

int main() {
    CHECK(sorted);
    CHECK(powers);
    CHECK(casts);
    CHECK(logged);
}
