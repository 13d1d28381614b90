// python minimise.py rosenbrock.cpp
double loss(const double* x, int n) {
    double sum = 0.0;
    for (int i = 0; i + 1 < n; ++i) {
        const double valley = x[i + 1] - x[i] * x[i], slope = 1.0 - x[i];
        sum += 100.0 * valley * valley + slope * slope;
    }
    return sum;
}
