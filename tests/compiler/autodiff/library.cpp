// The C++ library and classes. x has 8 elements, and n is at most 5.
#include <algorithm>
#include <array>
#include <complex>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

APART static void extend(std::vector<real>& v, real y) { v.push_back(v.empty() ? y : y * v.back() + v[0]); }
PROGRAM(growing_vector) {
    std::vector<real> v;
    for (int i = 0; i < 4 * n; ++i) extend(v, x[i % 8]);
    return std::inner_product(v.begin(), v.end(), v.rbegin(), x[0]);
}

struct Term {
    virtual ~Term() = default;
    virtual real at(real y) const = 0;
    virtual void scale(real) {}
};
struct Line : Term {
    real a, b;
    Line(real a, real b) : a(a), b(b) {}
    real at(real y) const override { return a * y + b; }
    void scale(real s) override { a *= s; }
};
struct Product : Term {
    std::unique_ptr<Term> left, right;
    Product(Term* left, Term* right) : left(left), right(right) {}
    real at(real y) const override { return left->at(y) * sin(right->at(y)); }
    void scale(real s) override { left->scale(s); }
};
PROGRAM(virtual_calls) {
    std::unique_ptr<Term> term = std::make_unique<Line>(x[0], x[1]);
    for (int i = 0; i < n; ++i) term = std::make_unique<Product>(term.release(), new Line(x[i], x[i + 2]));
    term->scale(x[6]);
    return term->at(x[7]);
}

PROGRAM(shared_pointers) {
    auto a = std::make_shared<real>(x[0] * x[1]);
    std::vector<std::shared_ptr<real>> all(n, a);
    for (int i = 0; i < n; ++i) *all[i] = *all[i] * x[i] + x[7];
    return *a;
}

PROGRAM(sorting) {
    struct Item { real key; int index; };
    std::vector<real> v(x, x + 8);
    std::vector<Item> items;
    for (int i = 0; i < 3 + n; ++i) items.push_back({x[i] * x[0], i});
    std::sort(v.begin(), v.end());
    std::sort(items.begin(), items.end(), [](const Item& a, const Item& b) { return a.key > b.key; });
    std::partial_sum(v.begin(), v.end(), x, std::multiplies<real>());
    return items[1].key * v[items[0].index] + *std::max_element(v.begin(), v.end());
}

PROGRAM(nested_vectors) {
    std::vector<std::vector<real>> a(n + 1, std::vector<real>(2, x[0]));
    for (int i = 0; i < n; ++i) { a[i].resize(3 + i, x[i] * x[1]); a[i + 1] = a[i]; a[i + 1][i] *= x[2]; }
    a.insert(a.begin(), {x[3], x[4]});
    real s = 0;
    for (auto& row : a) s = s * 0.5 + row.front() * row.back();
    return s;
}

PROGRAM(closures) {
    real s = x[0];
    std::function<real(real)> f = [&s, c = x[1]](real y) { s *= y; return s + c * y; };
    if (n > 1) f = [f, a = std::array<real, 3>{x[2], x[3], x[4]}](real y) { return f(y * a[0]) * a[1] + a[2]; };
    real first = f(x[5]), second = f(x[6]);
    return first * second + s;
}

PROGRAM(complex_numbers) {
    std::complex<real> z(x[0], x[1]), w(x[2] + 2, x[3]);
    for (int i = 0; i < n; ++i) z = z * z / w + std::complex<real>(x[4], x[i]);
    return z.real() * z.imag();
}
