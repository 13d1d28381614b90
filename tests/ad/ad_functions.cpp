// Functions for test_ad.py.
#include <math.h>

typedef double real;

double loss(const double* x, int n, double scale) {
    double sum = 0;
    for (int i = 0; i + 1 < n; ++i) sum += scale * sin(x[i]) * x[i + 1];
    return sum;
}

// y = W tanh(x), by way of a workspace.
void layer(const real (*weights)[3], real* x, real* work, real* y, unsigned rows) {
    for (int j = 0; j < 3; ++j) work[j] = tanh(x[j]);
    for (unsigned i = 0; i < rows; ++i) {
        y[i] = 0;
        for (int j = 0; j < 3; ++j) y[i] += weights[i][j] * work[j];
    }
}

void square_in_place(float* x, long n) {
    for (long i = 0; i < n; ++i) x[i] *= x[i];
}

float picked(const float* x, const int* index, const float& weight, bool twice) {
    return (twice ? 2 : 1) * weight * x[*index] * x[*index];
}

static double gain = 1;
void set_gain(double value) { gain = value; }
double amplified(double x) { return gain * x * x; }

struct Settings {
    int power;
    double factor;
};
double configured(const Settings* settings, const char* name, double x) {
    return settings->factor * pow(x, settings->power) + (name[0] == 'a');
}
double by_value(Settings settings) { return settings.factor; }
double indirect(double** rows) { return rows[0][0]; }

namespace space {
double twin(double x) { return x; }
double twin(float x) { return 2 * x; }
int only(int x) { return -x; }
}  // namespace space

double noisy(double x) {
    __asm__("" : "+g"(x));
    return x;
}
