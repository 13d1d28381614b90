// Programs that use each part of a tape: loops of both kinds, calls, the heap, globals and shortcuts.
#include "directions.hpp"

int three = 3;
double table[] = {2, 3, 5}, scratch[3];

static double descend(const double* x, int depth) { return depth ? x[depth % 3] * std::sin(descend(x, depth - 1)) : x[0]; }
double recursive(double* x) { return x[1] = descend(x, 2 * three) + descend(x, three); }

double iterated(double* x) {
    double root = x[0];
    for (int i = 0; i < three; ++i) {
        while (std::fabs(root * root - x[i]) > 1e-3) root = (root + x[i] / root) / 2;
        x[(i + 1) % three] *= root;
    }
    return root;
}

double grown(double* x) {
    std::vector<double> v{x[0]};
    for (int i = 1; i < 2 * three; ++i) v.push_back(v.back() * x[i % three]);
    return v[three] / v.back();
}

double mixed(double* x) {
    const double* rows[] = {x, table, scratch};
    for (int i = 0; i < three; ++i) scratch[i] = x[i] * x[i];
    double product = 1;
    for (int i = 0; i < 2 * three; ++i) product *= rows[i % three][i / 2];
    return product;
}

double skipping(double* x) {
    for (int i = 1; i < three; ++i)
        if (x[0] != 0) x[i] += x[0] * x[i];
    return x[1] * x[2];
}

double local(double* x) {
    double powers[40] = {1};
    for (int i = 1; i < three + 3; ++i) powers[i] = powers[i - 1] * x[0];
    const double *chosen = powers + three, a = chosen[0], b = chosen[1], c = chosen[2];
    return a * x[1] + std::sin(b * x[2]) + c * c;
}

int main() {
    CHECK(local, 0.9, 3, 5);
    CHECK(recursive, 0.5, 0.7, 0.9);
    CHECK(iterated, 2, 3, 5);
    CHECK(grown, 2, 3, 5);
    CHECK(mixed, 2, 3, 5);
    CHECK(skipping, 0, 3, 5);
}
