// ADBench's LSTM: layers with diagonal weights predict each vector of a sequence from those before it.
// The objective is the mean cross-entropy, with 2 added inside its logsumexp.
namespace lstm {

static double sigmoid(double z) { return 1.0 / (1.0 + __builtin_exp(-z)); }

// One layer's step. Its weights and biases each cover the forget, input and output gates and the change.
static void step(int b, const double* weight, const double* bias, const double* input, double* hidden,
                 double* cell) {
    for (int i = 0; i < b; ++i) {
        const double forget = sigmoid(input[i] * weight[i] + bias[i]);
        const double admit = sigmoid(hidden[i] * weight[b + i] + bias[b + i]);
        const double emit = sigmoid(input[i] * weight[2 * b + i] + bias[2 * b + i]);
        const double change = __builtin_tanh(hidden[i] * weight[3 * b + i] + bias[3 * b + i]);
        cell[i] = cell[i] * forget + admit * change;
        hidden[i] = emit * __builtin_tanh(cell[i]);
    }
}

static void predict(int layers, int b, const double* main, const double* extra, const double* input,
                    double* state, double* out) {
    for (int i = 0; i < b; ++i) out[i] = input[i] * extra[i];
    for (int layer = 0; layer < layers; ++layer) {
        double* hidden = state + 2 * b * layer;
        step(b, main + 8 * b * layer, main + 8 * b * layer + 4 * b, out, hidden, hidden + b);
        // Passing `hidden` on by its address would save this copy, but enzyme-ad then gets the gradient wrong.
        for (int i = 0; i < b; ++i) out[i] = hidden[i];
    }
    for (int i = 0; i < b; ++i) out[i] = out[i] * extra[b + i] + extra[2 * b + i];
}

static double logsumexp(int n, const double* v) {
    double sum = 2.0;
    for (int i = 0; i < n; ++i) sum += __builtin_exp(v[i]);
    return __builtin_log(sum);
}

// x holds the layers' parameters, then those of the input and output. data holds the first state,
// then the sequence.
static double objective(const double* __restrict x, const double* __restrict data, const int* __restrict sizes) {
    const int layers = sizes[0], length = sizes[1], b = sizes[2], state_size = 2 * layers * b;
    const double* sequence = data + state_size;
    double* state = static_cast<double*>(__builtin_malloc(state_size * sizeof(double)));
    double* predicted = static_cast<double*>(__builtin_malloc(b * sizeof(double)));
    for (int i = 0; i < state_size; ++i) state[i] = data[i];

    double sum = 0.0;
    for (int t = 0; t + 1 < length; ++t) {
        predict(layers, b, x, x + 8 * b * layers, sequence + t * b, state, predicted);
        const double normaliser = logsumexp(b, predicted);
        for (int i = 0; i < b; ++i) sum += sequence[(t + 1) * b + i] * (predicted[i] - normaliser);
    }

    __builtin_free(state);
    __builtin_free(predicted);
    return -sum / ((length - 1) * b);
}

}  // namespace lstm
