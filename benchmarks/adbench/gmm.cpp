// The log-likelihood of a Gaussian mixture with a Wishart prior, less its constant terms:
// Srajer, Kukelova and Fitzgibbon, Optim. Methods Softw. 33, 889 (2018).
//
//   sum_i logsumexp_k(alpha_k + sum(q_k) - |Q_k (x_i - mu_k)|^2 / 2) - n logsumexp(alpha)
//     + sum_k (gamma^2 |Q_k|^2 / 2 - m sum(q_k))
//
// Q_k is lower triangular, with exp(q_k) on its diagonal and l_k below it, column by column.
namespace gmm {

constexpr double wishart_gamma = 1.0, wishart_m = 0.5;

static double* allocate(int count) { return static_cast<double*>(__builtin_malloc(count * sizeof(double))); }

static double logsumexp(int n, const double* v) {
    double largest = v[0];
    for (int i = 1; i < n; ++i)
        if (v[i] > largest) largest = v[i];
    double sum = 0.0;
    for (int i = 0; i < n; ++i) sum += __builtin_exp(v[i] - largest);
    return __builtin_log(sum) + largest;
}

static double squared_norm(int n, const double* v) {
    double sum = 0.0;
    for (int i = 0; i < n; ++i) sum += v[i] * v[i];
    return sum;
}

static void subtract(int d, const double* a, const double* b, double* out) {
    for (int i = 0; i < d; ++i) out[i] = a[i] - b[i];
}

static void triangular_product(int d, const double* diagonal, const double* below, const double* v, double* out) {
    for (int i = 0; i < d; ++i) out[i] = diagonal[i] * v[i];
    for (int column = 0; column < d; ++column) {
        const double* entries = below + column * (2 * d - column - 1) / 2;
        for (int row = column + 1; row < d; ++row) out[row] += entries[row - column - 1] * v[column];
    }
}

// x holds alpha, then mu, then q and l for each component. data holds the points.
static double objective(const double* __restrict x, const double* __restrict data, const int* __restrict sizes) {
    const int d = sizes[0], k = sizes[1], n = sizes[2], factor_size = d * (d + 1) / 2;
    const double *alpha = x, *mu = x + k, *factors = mu + k * d;
    double *diagonals = allocate(k * d), *log_determinants = allocate(k), *terms = allocate(k);
    double *centred = allocate(d), *scaled = allocate(d);

    double prior = 0.0;
    for (int c = 0; c < k; ++c) {
        const double* q = factors + c * factor_size;
        log_determinants[c] = 0.0;
        for (int i = 0; i < d; ++i) {
            log_determinants[c] += q[i];
            diagonals[c * d + i] = __builtin_exp(q[i]);
        }
        const double norm = squared_norm(d, diagonals + c * d) + squared_norm(factor_size - d, q + d);
        prior += 0.5 * wishart_gamma * wishart_gamma * norm - wishart_m * log_determinants[c];
    }

    double sum = 0.0;
    for (int i = 0; i < n; ++i) {
        for (int c = 0; c < k; ++c) {
            subtract(d, data + i * d, mu + c * d, centred);
            triangular_product(d, diagonals + c * d, factors + c * factor_size + d, centred, scaled);
            terms[c] = alpha[c] + log_determinants[c] - 0.5 * squared_norm(d, scaled);
        }
        sum += logsumexp(k, terms);
    }

    __builtin_free(diagonals);
    __builtin_free(log_determinants);
    __builtin_free(terms);
    __builtin_free(centred);
    __builtin_free(scaled);
    return sum - n * logsumexp(k, alpha) + prior;
}

}  // namespace gmm
