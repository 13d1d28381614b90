// The Brusselator on a square with closed walls, integrated by Heun's method:
//
//   du/dt = B + u^2 v - (A + 1) u + alpha laplacian(u)
//   dv/dt = A u - u^2 v + alpha laplacian(v)
//
// The objective is the squared distance of the last state from a target.
namespace brusselator {

constexpr double time_step = 1e-3;

static double* allocate(int count) { return static_cast<double*>(__builtin_malloc(count * sizeof(double))); }

static double laplacian(int n, const double* field, int i, int j) {
    const int up = i > 0 ? i - 1 : i, down = i + 1 < n ? i + 1 : i;
    const int left = j > 0 ? j - 1 : j, right = j + 1 < n ? j + 1 : j;
    const double around = field[up * n + j] + field[down * n + j] + field[i * n + left] + field[i * n + right];
    return (around - 4.0 * field[i * n + j]) * (n - 1) * (n - 1);
}

static void rates(int n, double A, double B, double alpha, const double* state, double* rate) {
    const double *u = state, *v = state + n * n;
    for (int i = 0; i < n; ++i) {
        for (int j = 0; j < n; ++j) {
            const int at = i * n + j;
            const double reaction = u[at] * u[at] * v[at];
            const double spread_u = alpha * laplacian(n, u, i, j), spread_v = alpha * laplacian(n, v, i, j);
            const double du = B + reaction - (A + 1.0) * u[at] + spread_u, dv = A * u[at] - reaction + spread_v;
            rate[at] = du;
            rate[n * n + at] = dv;
        }
    }
}

// x holds A, B, alpha, and the first u and v. data holds the target.
static double objective(const double* __restrict x, const double* __restrict data, const int* __restrict sizes) {
    const int n = sizes[0], steps = sizes[1], count = 2 * n * n;
    const double A = x[0], B = x[1], alpha = x[2];
    double *state = allocate(count), *trial = allocate(count);
    double *first = allocate(count), *second = allocate(count);
    for (int i = 0; i < count; ++i) state[i] = x[3 + i];

    for (int step = 0; step < steps; ++step) {
        rates(n, A, B, alpha, state, first);
        for (int i = 0; i < count; ++i) trial[i] = state[i] + time_step * first[i];
        rates(n, A, B, alpha, trial, second);
        for (int i = 0; i < count; ++i) state[i] += 0.5 * time_step * (first[i] + second[i]);
    }

    double sum = 0.0;
    for (int i = 0; i < count; ++i) sum += (state[i] - data[i]) * (state[i] - data[i]);
    __builtin_free(state);
    __builtin_free(trial);
    __builtin_free(first);
    __builtin_free(second);
    return sum;
}

}  // namespace brusselator
