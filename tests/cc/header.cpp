// enzyme::autodiff. Each line of output is a name and numbers: see test_interface.py.
#include <enzyme/enzyme>
#include <vector>

#include "show.h"

using namespace enzyme;
using Vector = std::vector<double>;

struct Point { float x; double y; int label; };
struct Scaled {
    double by;
    double operator()(double x) { return by * x * x; }
    float operator()(float x) { return -x; }
};

double product(double x, double y) noexcept { return x * y * y; }
float counted(float x, int& calls, const float* y) { return x * *y * ++calls; }
double area(Point p) { return p.x * p.y * p.label; }
Point corner(double t) { return {float(2 * t), t * t, 7}; }
void twice(const double& x, double& y, double w) { y = w * x * x; }
Vector squares(const Vector& v) {
    Vector out(v.size());
    for (unsigned i = 0; i < v.size(); ++i) out[i] = v[i] * v[i];
    return out;
}

Vector same(const Vector& v) { return v; }  // Nothing in it tells the type of what it copies.

int main() {
    const Active<double> two{2};
    auto [gradient, value] = autodiff<ReverseWithPrimal>(product, two, Active{3.0});
    tuple<tuple<double>> by_y = autodiff<Reverse, Active<double>>(&product, Const{2.0}, Active{3.0});
    SHOW("reverse", value, get<0>(gradient), get<1>(gradient), get<0>(get<0>(by_y)));

    int calls = 1;
    const float y = 5;
    float dy = 0;
    const float dx = get<0>(get<0>(autodiff<Reverse>(counted, Active{3.f}, Const<int&>{calls}, Duplicated{&y, &dy})));
    const Point dp = get<0>(get<0>(autodiff<Reverse>(area, Active{Point{2, 3, 4}})));
    double x = 3, bar = 0, out = 0, seed = 2;
    auto dw = autodiff<Reverse>(twice, Duplicated<const double&>{x, bar}, DuplicatedNoNeed<double&>{out, seed}, Active{5.0});
    SHOW("arguments", dx, dy, double(calls), dp.x, dp.y, bar, get<0>(get<0>(dw)));

    Scaled scaled{5}, by{0};
    const auto lambda = [&x](double t) { return x * t; };
    const double of_object = get<0>(get<0>(autodiff<Reverse>(Duplicated<Scaled&>{scaled, by}, two)));
    SHOW("callables", of_object, by.by, get<0>(get<0>(autodiff<Reverse>(Scaled{}, Active{1.f}))),
         get<0>(autodiff<Forward>(lambda, Duplicated{2.0, 1.0})), primal_call(product, two, Const<double&>{x}));

    const Duplicated along{2.0, 1.0};
    tuple<double, double> pair = autodiff<Forward, Duplicated<double>>(product, Const{5.0}, along);
    const Point turn = get<0>(autodiff<Forward>(corner, along));
    SHOW("forward", get<0>(pair), get<1>(pair), get<0>(autodiff<Forward, Const<double>>(product, along, along)),
         turn.x, turn.y, get<0>(autodiff<Forward>(area, Duplicated{Point{2, 3, 4}, Point{1, 1, 0}})));

    const Vector v{2, 3}, dv{1, 10};
    auto [values, tangents] = autodiff<Forward, Duplicated<Vector>>(squares, Duplicated<const Vector&>(v, dv));
    SHOW("vectors", values[0], values[1], tangents[0], tangents[1], double(tangents.size()),
         get<0>(autodiff<Forward>(same, Duplicated<const Vector&>(v, dv)))[1]);

    auto [a, b] = __enzyme_autodiff<tuple<double, double>>((void*)product, enzyme_out, 2.0, enzyme_out, 3.0);
    auto joined = tuple_cat(tuple{1, 2.5}, tuple<>{}, enzyme::forward_as_tuple(x));
    get<2>(joined) = 4;
    SHOW("tuples", a, b, get<1>(joined), x, double(tuple_size_v<decltype(joined)>));
}
