// Calls, the heap and globals, as C has them. x has 8 elements, and n is at most 5.
APART static real power(real y, int k) { return k ? y * power(sin(y), k - 1) : real(1); }
PROGRAM(recursion) { return power(x[0], n) * power(x[1] * x[2], 2); }

APART static real odd(real* x, int k);
APART static real even(real* x, int k) { x[k] *= x[k + 1]; return k ? odd(x, k - 1) * x[k] : x[0]; }
APART static real odd(real* x, int k) {
    real t[3] = {x[k], cos(x[k + 1]), 1};
    for (int i = 0; i < k; ++i) t[i % 3] *= even(x, k - 1 - i / 2 * (k > 2)) + 0.5;
    return t[0] + t[1] * t[2];
}
PROGRAM(mutual_recursion) { return even(x, n); }

APART static void halves(const real* from, real* to, int k) {
    if (k < 2) { to[0] = sin(from[0]); return; }
    real left[8], right[8];
    halves(from, left, k / 2);
    halves(from + k / 2, right, k - k / 2);
    for (int i = 0; i < k; ++i) to[i] = left[i % (k / 2)] * right[i / 2] + from[i];
}
PROGRAM(stack_of_callers) {
    real s = 0;
    for (int i = 0; i < n; ++i) { real t[8]; halves(x, t, i + 3); x[i] = t[1]; s += t[2] * t[0]; }
    return s;
}

APART static real twice(real y) { return y + y * y; }
APART static real wave(real y) { return cos(y); }
static real (*const table[])(real) = {twice, wave, sin};
APART static real apply(real (*f)(real), real y) { return f(f(y)); }
PROGRAM(function_pointers) {
    real s = x[0];
    for (int i = 0; i < n; ++i) s = table[i % 3](s) * apply(x[i] > 0 ? twice : wave, x[i + 1]);
    return s;
}

struct Node { Node *left, *right; real value; };
APART static Node* grow(const real* x, int depth) {
    if (!depth) return 0;
    Node* node = (Node*)malloc(sizeof(Node));
    node->value = x[depth] * x[0];
    node->left = grow(x, depth - 1);
    node->right = grow(x + 1, depth / 2);
    return node;
}
APART static real fell(Node* node) {
    if (!node) return 0.5;
    real s = fell(node->left) * node->value + sin(fell(node->right));
    free(node);
    return s;
}
PROGRAM(tree) { return fell(grow(x, n)); }

static real total, history[4];
APART static void record(real y, int i) { total = total * y + history[i % 4]; history[(i + 1) % 4] = total; }
PROGRAM(globals) {
    total = x[0];
    for (int i = 0; i < 4; ++i) history[i] = i;
    for (int i = 0; i < n; ++i) record(x[i + 1], i);
    return total * history[1];
}

PROGRAM(reallocation) {
    real *v = 0, s = 0;
    for (int i = 0; i <= 3 * n; ++i) {
        v = (real*)realloc(v, (i + 1) * sizeof(real));
        v[i] = x[i % 8] * (i ? v[i / 2] : real(2));
    }
    for (int i = 0; i <= 3 * n; ++i) s += v[i] * v[3 * n - i];
    free(v);
    return s;
}

struct Large { real a[3]; int k; const real* p; };
APART static real spoil(Large l) { l.a[l.k] *= l.p[0]; return l.a[0] * l.a[1] * l.a[2]; }
APART static Large make(const real* x, int k) { return {{x[0], x[1] * x[2], 2}, k % 3, x + k}; }
PROGRAM(structs_by_value) { Large l = make(x, n); return spoil(l) * spoil(make(x + 1, n)) + l.a[l.k]; }

static const double constants[4] = {0.5, 1.5, -2, 3};
APART static real dot(const real* a, const real* b, int k) {
    real s = 0;
    for (int i = 0; i < k; ++i) s += a[i] * b[i];
    return s;
}
PROGRAM(active_or_not) {
    real fixed[6];
    for (int i = 0; i < 6; ++i) fixed[i] = constants[(i + n) % 4];
    const real* p = x[0] > 0 ? fixed : x + 2;
    return dot(p, x, n) * dot(fixed, fixed, n) + dot(fixed, p, 3) * fixed[n];
}

APART static int* order(int n) {
    int* p = (int*)malloc(8 * sizeof(int));
    for (int i = 0; i < 8; ++i) p[i] = (3 * i + n) % 8;
    return p;
}
APART static void discard(int* p) { for (int i = 0; i < 8; ++i) ((volatile int*)p)[i] = 0; free(p); }
PROGRAM(inactive_helpers) {
    char text[64];
    int* p = order(n);
    real s = 1;
    for (int i = 0; i < n; ++i) {
        s = s * x[p[i]] + x[p[i + 1]];
        snprintf(text, sizeof text, "%d %.0f", i, (double)s * 0 + 1);
        s *= (int)strlen(text);
    }
    discard(p);
    return s;
}

APART static real* pick(real* a, real* b) { return *a > *b ? a : b; }
PROGRAM(returned_pointers) {
    real t = x[7] * x[6];
    for (int i = 0; i < n; ++i) *pick(x + i, &t) *= *pick(x + i + 1, x + i + 2);
    return t;
}

PROGRAM(rows) {
    real** a = (real**)malloc((n + 1) * sizeof(real*));
    real s = 0;
    for (int i = 0; i <= n; ++i) {
        a[i] = (real*)calloc(i + 2, sizeof(real));
        for (int j = 0; j <= i; ++j) a[i][j] += x[j] * (i ? a[i - 1][j] + 1 : x[7]);
    }
    for (int i = 0; i <= n; ++i) { s += a[i][i / 2] * a[i][i]; free(a[i]); }
    free(a);
    return s;
}

PROGRAM(irregular_reads_over_several_batches) {
    real t[200], s = 0;
    for (int i = 0; i < 40 * n; ++i) t[i] = sin(x[i * i % 8] * x[0] + x[i % 7] * x[i % 7]) * cos(x[1] * i);
    for (int i = 0; i < 40 * n; ++i) s += sin(t[i > 0 ? i - 1 : i] * t[i] + x[2]) * cos(t[i / 3] * t[i] * x[3]);
    return s;
}
