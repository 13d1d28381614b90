// A square layer of a network, y = tanh(W x), for ad.vjp in docs/any-code.md.
#include <cmath>

void layer(const double* weights, const double* x, double* y, int rows) {
    for (int i = 0; i < rows; ++i) {
        double sum = 0.0;
        for (int j = 0; j < rows; ++j) sum += weights[i * rows + j] * x[j];
        y[i] = std::tanh(sum);
    }
}
