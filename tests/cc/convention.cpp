// Enzyme's calling convention from C++. Each line of output is a name and numbers: see test_convention.py.
#include <cstdio>
#include <stdexcept>
#include <utility>
#include <vector>

static int enzyme_const, enzyme_dup;
namespace ad { int enzyme_out; }

template <class Result, class... Arguments>
Result __enzyme_autodiff(void*, Arguments...);
template <class Result, class... Arguments>
Result __enzyme_fwddiff(void*, Arguments...);

template <class... Arguments>
void show(const char* name, Arguments... values) {
    std::printf("%s", name);
    (std::printf(" %.17g", double(values)), ...);
    std::printf("\n");
}

template <class Function, class... Arguments>
double gradient(Function function, Arguments&&... arguments) {
    return __enzyme_autodiff<double>((void*)function, std::forward<Arguments>(arguments)...);
}

template <class T>
T square(T x) { return x * x; }

struct Shape {
    virtual ~Shape() = default;
    virtual double area() const = 0;
};
struct Square : Shape {
    double side;
    explicit Square(double side) : side(side) {}
    double area() const override { return side * side; }
};
struct Circle : Shape {
    double radius;
    explicit Circle(double radius) : radius(radius) {}
    double area() const override { return 3 * radius * radius; }
};
static double area(const Shape* shape) { return shape->area(); }

inline double& setting() {
    static double value = 1;
    return value;
}
static std::vector<double> table{1, 2, 3};
thread_local double local_gain = 1;
static double uses_state(double x) { return setting() * local_gain * table[2] * x; }

static double checked(double x) {
    if (x < 0) throw std::domain_error("negative");
    return x * x;
}

static double product(double x, double y) { return x * y * y; }

int main() {
    const std::vector<int> needs_cleanup(3);  // So calls become invokes.
    show("templates", __enzyme_autodiff<float>((void*)square<float>, 3.0f), __enzyme_fwddiff<double>((void*)square<double>, 3.0, 2.0));
    show("wrapper", gradient(product, enzyme_const, 2.0, ad::enzyme_out, 3.0), gradient(product, ad::enzyme_out, 2.0, enzyme_const, 3.0));
    show("lambda", __enzyme_autodiff<double>((void*)+[](double x) { return x * x * x; }, 2.0), gradient(+[](double x) { return 5 * x; }, 2.0));
    const auto pair = __enzyme_autodiff<std::pair<double, double>>((void*)product, 2.0, 3.0);
    show("pair", pair.first, pair.second);

    Square box(2), d_box(0);
    Circle disc(2), d_disc(0);
    __enzyme_autodiff<void>((void*)area, enzyme_dup, &box, &d_box);
    __enzyme_autodiff<void>((void*)area, enzyme_dup, &disc, &d_disc);
    show("virtual", d_box.side, d_disc.radius);

    setting() = 2, local_gain = 5, table[2] = 7;
    show("state", __enzyme_autodiff<double>((void*)uses_state, 1.0));
    try {
        show("thrown", __enzyme_autodiff<double>((void*)checked, -1.0));
    } catch (const std::domain_error&) {
        show("caught", __enzyme_autodiff<double>((void*)checked, 3.0));
    }
}
