// A library that knows nothing of derivatives: the Lennard-Jones energy of atoms on a line.
double pair_energy(const double* x, int n) {
    double sum = 0.0;
    for (int i = 0; i < n; ++i) {
        for (int j = 0; j < i; ++j) {
            const double r2 = (x[i] - x[j]) * (x[i] - x[j]), r6 = r2 * r2 * r2;
            sum += 4.0 * (1.0 / (r6 * r6) - 1.0 / r6);
        }
    }
    return sum;
}
