// Stillinger-Weber forces by real Enzyme, through enzyme-ad's cpp_call.
//
// Enzyme gets the job in the form that suits it best: one atom's energy, of neighbours already
// filtered to the cutoff, differentiated in one combined pass. The model's numbers are macros.
static double energy(int n, const double* __restrict__ r) {
    double u[MOST][3], g[MOST], sum = 0.0;
    for (int j = 0; j < n; ++j) {
        const double* v = r + 3 * j;
        const double distance = __builtin_sqrt(v[0] * v[0] + v[1] * v[1] + v[2] * v[2]);
        const double inverse = 1.0 / distance, ratio = SW_sigma * inverse, square = ratio * ratio;
        const double exponent = SW_sigma / (distance - SW_a * SW_sigma);
        sum += 0.5 * SW_A * SW_epsilon * (SW_B * square * square - 1.0) * __builtin_exp(exponent);
        g[j] = __builtin_exp(SW_gamma * exponent);
        for (int c = 0; c < 3; ++c) u[j][c] = v[c] * inverse;
    }
    for (int j = 1; j < n; ++j) {
        for (int k = 0; k < j; ++k) {
            const double delta = u[j][0] * u[k][0] + u[j][1] * u[k][1] + u[j][2] * u[k][2] - SW_cos0;
            sum += SW_lambda * SW_epsilon * g[j] * g[k] * delta * delta;
        }
    }
    return sum;
}

void __enzyme_autodiff_energy(double (*)(int, const double*), int, const double*, double*);

template <std::size_t N>
void forces(enzyme::tensor<double, N, 3>& out, const enzyme::tensor<double, N, 3>& positions,
            const enzyme::tensor<int32_t, N, MOST>& other, const enzyme::tensor<double, N, MOST, 3>& shift) {
    for (int i = 0; i < N; ++i)
        for (int c = 0; c < 3; ++c) out[i][c] = 0.0;
    for (int i = 0; i < N; ++i) {
        double r[3 * MOST], r_bar[3 * MOST];
        int near[MOST], n = 0;
        for (int k = 0; k < MOST; ++k) {
            double r2 = 0.0;
            near[n] = other[i][k];
            for (int c = 0; c < 3; ++c) {
                const double x = positions[near[n]][c] + shift[i][k][c] - positions[i][c];
                r[3 * n + c] = x, r_bar[3 * n + c] = 0.0, r2 += x * x;
            }
            n += r2 < SW_a * SW_sigma * SW_a * SW_sigma;
        }
        __enzyme_autodiff_energy(energy, n, r, r_bar);
        for (int j = 0; j < n; ++j) {
            for (int c = 0; c < 3; ++c) {
                out[i][c] += r_bar[3 * j + c];
                out[near[j]][c] -= r_bar[3 * j + c];
            }
        }
    }
}
