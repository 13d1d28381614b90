// Arguments that are passed as their own shadows. The program's argument chooses a case.
#include <cstdio>
#include <string>
#include <vector>

extern int enzyme_runtime_activity, enzyme_width;
template <class R = void, class... T> R __enzyme_autodiff(T...);
template <class R = double, class... T> R __enzyme_fwddiff(T...);
template <class... T> void* __enzyme_augmentfwd(T...);
template <class... T> void __enzyme_reverse(T...);
template <class... T> void __enzyme_fwdsplit(T...);

struct Table { const double* values; };

double weigh(const double* x, const double* w, int n) {
    double sum = 0;
    for (int i = 0; i < n; ++i) sum += w[i] * x[i] * x[i];
    return sum;
}
void square(const double* x, double* y) { *y = *x * *x; }
double pick(const double* x, const int* at, const Table* table) { return x[*at] * table->values[0]; }
double first(const std::vector<double>* x) { return (*x)[0] * (*x)[0]; }
void gradient(const double* x, double* dx, const double* w) {
    __enzyme_autodiff(weigh, enzyme_runtime_activity, x, dx, w, w, 2);
}

int main(int, char** words) {
    const std::string name = words[1];
    double x[2] = {1, 2}, w[2] = {3, 4}, d[2] = {}, e[2] = {}, y = 0;
    int at = 1;
    Table table{w};
    std::vector<double> vector{3};
    if (name == "reverse") __enzyme_autodiff(weigh, enzyme_runtime_activity, x, d, w, w, 2);
    if (name == "other") __enzyme_autodiff(weigh, enzyme_runtime_activity, x, x, w, d, 2);
    if (name == "forward") e[0] = 1, d[0] = __enzyme_fwddiff(weigh, enzyme_runtime_activity, x, e, w, w, 2);
    if (name == "wide") __enzyme_autodiff(weigh, enzyme_runtime_activity, enzyme_width, 2, x, d, x, w, w, w, 2);
    if (name == "nested") {
        double along[2] = {1, 1};
        __enzyme_fwddiff<void>(gradient, enzyme_runtime_activity, x, along, e, d, w, w);
    }
    if (name == "split") {
        void* tape = __enzyme_augmentfwd(weigh, enzyme_runtime_activity, x, d, w, w, 2);
        __enzyme_reverse(weigh, enzyme_runtime_activity, x, d, w, w, 2, 1.0, tape);
    }
    if (name == "placeholder") __enzyme_reverse(weigh, d, d, e, e, 2, 1.0, __enzyme_augmentfwd(weigh, x, d, w, e, 2));
    if (name == "along_itself") d[0] = __enzyme_fwddiff(weigh, x, x, w, e, 2);
    if (name == "no_floats") __enzyme_autodiff(pick, x, d, &at, &at, &table, &table);
    if (name == "empty") __enzyme_autodiff(weigh, nullptr, nullptr, nullptr, nullptr, 0);

    if (name == "unmarked") __enzyme_autodiff(weigh, x, d, w, w, 2);
    if (name == "unmarked_split") __enzyme_reverse(weigh, x, d, w, w, 2, 1.0, __enzyme_augmentfwd(weigh, x, d, w, w, 2));
    if (name == "unmarked_later") __enzyme_fwdsplit(square, x, d, &y, &y, __enzyme_augmentfwd(square, x, d, &y, e));
    if (name == "unmarked_output") __enzyme_fwddiff<void>(square, x, d, &y, &y);
    if (name == "unmarked_container") d[0] = __enzyme_fwddiff(first, &vector, &vector);
    if (name == "output") __enzyme_autodiff(square, enzyme_runtime_activity, x, d, &y, &y);
    std::printf("%g %g%s", d[0], d[1], x[0] == 1 && x[1] == 2 && w[0] == 3 && w[1] == 4 ? "" : " spoilt");
}
