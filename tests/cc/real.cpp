// Everyday C++. Each line of output is a name, then a slope by reverse mode, forward mode and differences.
#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstdio>
#include <functional>
#include <iostream>
#include <list>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <vector>
#ifdef WITH_EIGEN
#include <eigen3/Eigen/Dense>
#endif

double __enzyme_autodiff(double (*)(double), double);
double __enzyme_fwddiff(double (*)(double), double, double);

#define CHECK(f) \
    std::printf("%s %.17g %.17g %.17g\n", #f, __enzyme_autodiff(f, 0.7), __enzyme_fwddiff(f, 0.7, 1), (f(0.7 + 1e-6) - f(0.7 - 1e-6)) / 2e-6)

double growing(double x) {
    std::vector<double> v;
    for (int i = 1; i <= 100; ++i) v.push_back(std::sin(i * x));
    return std::inner_product(v.begin(), v.end(), v.begin(), 0.0);
}

double sorted(double x) {
    std::vector<double> v(40);
    for (int i = 0; i < 40; ++i) v[i] = std::cos(i * x);
    std::sort(v.begin(), v.end());
    std::array<double, 3> lowest;
    std::transform(v.begin(), v.begin() + 3, lowest.begin(), [x](double y) { return x * y; });
    return std::accumulate(lowest.begin(), lowest.end(), 0.0) + v[20] * *std::max_element(v.begin(), v.end() - 5);
}

double complex(double x) {
    const std::complex<double> z(x, 2 * x), w = std::exp(z) * z / (z + 1.0);
    return std::abs(w) + std::arg(w);
}

struct Node {
    double value;
    std::unique_ptr<Node> next;
};
double total(const Node* node) { return node ? node->value * (1 + total(node->next.get())) : 0; }
double owners(double x) {
    std::unique_ptr<Node> list;
    for (int i = 1; i < 5; ++i) list.reset(new Node{x / i, std::move(list)});
    const auto shared = std::make_shared<double>(x * x), copy = shared;
    return total(list.get()) * *copy;
}

struct Term {
    virtual ~Term() = default;
    virtual double at(double x) const = 0;
};
struct Wave : Term {
    double k;
    explicit Wave(double k) : k(k) {}
    double at(double x) const override { return std::sin(k * x); }
};
struct Bowl : Term {
    double at(double x) const override { return x * x; }
};
double virtuals(double x) {
    std::vector<std::unique_ptr<Term>> terms;
    for (int i = 0; i < 5; ++i) terms.emplace_back(i % 2 ? static_cast<Term*>(new Wave(i * x)) : new Bowl);
    double sum = 0;
    for (const auto& term : terms) sum += term->at(x);
    return sum;
}

double integrate(const std::function<double(double)>& f, int n) {
    double sum = 0;
    for (int i = 0; i < n; ++i) sum += f((i + 0.5) / n) / n;
    return sum;
}
double closures(double x) { return integrate([&](double t) { return std::exp(x * t); }, 20); }

double chatty(double x) {
    const std::string name = "x is about " + std::to_string(int(x));
    std::cerr << name << ", or " << x << std::endl;
    return x * x * name.size();
}

double nested(double x) {
    std::vector<std::vector<double>> rows(3, std::vector<double>(4, x));
    for (auto& row : rows) std::partial_sum(row.begin(), row.end(), row.begin(), std::multiplies<double>());
    auto copy = rows;
    copy[1].resize(9, x);
    return copy[2][3] + copy[1][8] * rows[0][1];
}

double containers(double x) {
    std::map<int, double> bins;
    for (int i = 0; i < 200; ++i) bins[i * i * 7 % 101] += std::sin(i * x);
    std::list<double> queue;
    for (const auto& bin : bins) queue.push_back(bin.first * bin.second + (queue.empty() ? 0 : queue.back() / 2));
    queue.pop_front();
    double sum = queue.front() * queue.back();
    for (auto bin = bins.rbegin(); bin != bins.rend(); ++bin) sum = sum / 2 + bin->second;
    return sum;
}

struct Labelled {
    double value;
    std::string label;
};
double labelled(double x) {
    const auto item = std::make_unique<Labelled>(Labelled{x * x, x > 0 ? "short" : "too long to lie in the string"});
    return item->value * item->label.size();
}

#ifdef WITH_EIGEN
double fixed_matrix(double x) {
    Eigen::Matrix3d m;
    m << 2, x, 0.1, x * x, 3, 1, 0.5, x, 4;
    const Eigen::Vector3d v(1, x, 2);
    return (m.inverse() * v).norm() + (m * m.transpose()).determinant() + v.cross(m.col(0)).sum();
}

double dynamic_matrix(double x) {
    Eigen::MatrixXd m = Eigen::MatrixXd::Constant(4, 4, x);
    m.diagonal().array() += 2;
    const Eigen::VectorXd v = Eigen::VectorXd::LinSpaced(4, 1, 2) * x;
    return (m * v).squaredNorm();
}

// Eigen's SIMD code changes signs with masks.
double rotations(double x) {
    Eigen::Matrix4d m = Eigen::Matrix4d::Identity() * 3;
    m(0, 1) = x, m(2, 0) = -x * x, m(1, 3) = 1 - x, m(3, 2) = x;
    const Eigen::Quaterniond q(1, x, -x * x, 0.5), p(x, 2, 1, -1);
    return m.inverse().cwiseAbs().sum() + ((q * p.conjugate()).normalized() * Eigen::Vector3d(1, x, 2)).x();
}

double elementwise(double x) {
    const Eigen::Array4d a(x, 2 * x, x * x, 3);
    return (a.exp() * a.log() + a.sqrt().max(a) - a.min(2 * a * a) + a.pow(a) * (a + 0.123).floor()).sum();
}
#endif

int main() {
#ifdef WITH_EIGEN
    CHECK(fixed_matrix);
    CHECK(dynamic_matrix);
    CHECK(rotations);
    CHECK(elementwise);
#else
    CHECK(growing);
    CHECK(sorted);
    CHECK(complex);
    CHECK(owners);
    CHECK(virtuals);
    CHECK(closures);
    CHECK(chatty);
    CHECK(nested);
    CHECK(containers);
    CHECK(labelled);
#endif
}
