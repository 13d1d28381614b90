// What surrounds the iteration of Eigen's SelfAdjointEigenSolver in a derivative (see eigenvalues.py).
//
// The iteration finds the eigenvalues and eigenvectors of the matrix A as it is, and is not differentiated. To
// them we add the series of perturbation theory for the change A - A, whose second term is a constant. That adds
// exactly zero, but its derivatives are the eigenproblem's, up to the order at which the series stops.
//
// REAL is float or double, COMPLEX is 0 or 1, and NAME(x) tells the versions apart. Columns are contiguous.
#pragma STDC CX_LIMITED_RANGE ON
#include <stdlib.h>

double __ld_detach(double) __attribute__((const));
long __ld_order(double, long);
void __ld_notice(const char*);

#if COMPLEX
typedef _Complex REAL Number;
static Number constant(Number z) { return (Number){__ld_detach(__real__ z), __ld_detach(__imag__ z)}; }
static Number conjugate(Number z) { return ~z; }
#else
typedef REAL Number;
static Number constant(Number x) { return __ld_detach(x); }
static Number conjugate(Number x) { return x; }
#endif
static REAL square(Number z) { return __real__(z * conjugate(z)); }

// Eigenvalues are repeated if they are closer than this, relative to the largest. Errors grow as its inverse.
static const REAL NEAR = sizeof(REAL) == 8 ? 1e-10 : 1e-4;

// Keep the matrix. The iteration will write to the solver unseen, so what that holds loses its derivative here.
Number* NAME(lower)(long n, REAL* values, Number* vectors, const Number* lower, long down, long across) {
    Number* a = malloc(n * n * sizeof *a);
    for (long j = 0; j < n; j++) {
        values[j] = 0;
        for (long i = 0; i < j; i++) vectors[i + j * n] = 0;
        for (long i = j; i < n; i++) {
            const Number entry = lower[i * down + j * across];
            a[j + i * n] = conjugate(entry), a[i + j * n] = i == j ? __real__ entry : entry;
            vectors[i + j * n] = constant(entry);
        }
    }
    return a;
}

Number* NAME(tridiagonal)(long n, REAL* values, REAL* beside) {
    Number* a = malloc(n * n * sizeof *a);
    for (long i = 0; i < n * n; i++) a[i] = 0;
    for (long i = 0; i < n; i++) a[i + i * n] = values[i], values[i] = __ld_detach(values[i]);
    for (long i = 1; i < n; i++) {
        a[i + (i - 1) * n] = a[i - 1 + i * n] = beside[i - 1];
        beside[i - 1] = __ld_detach(beside[i - 1]);
    }
    return a;
}

static void multiply(long n, Number* restrict product, const Number* a, const Number* b) {
    for (long j = 0; j < n; j++) {
        for (long i = 0; i < n; i++) product[i + j * n] = 0;
        for (long k = 0; k < n; k++)
            for (long i = 0; i < n; i++) product[i + j * n] += a[i + k * n] * b[k + j * n];
    }
}

// Eigen makes the first entry of a complex eigenvector real. If that is zero, the phase is arbitrary.
static Number phase(Number first, Number change) {
    const REAL size = square(first);
    if (!COMPLEX || size < NEAR * NEAR) return 1;
    const Number ratio = 1 + change * conjugate(first) / size;
    return conjugate(ratio) / (REAL)__builtin_sqrt(square(ratio));
}

static void perturb(long n, REAL* values, Number* vectors, const Number* a, long order, int has_vectors) {
    Number basis[n * n], adjoint[n * n], change[n * n], half[n * n], coupling[n * n], mixing[n * n];
    REAL levels[n], inverse_gaps[n * n], shifts[n], factors[n], largest = 0;
    for (long j = 0; j < n; j++) {
        levels[j] = __ld_detach(values[j]);
        largest = __builtin_fmax(largest, __builtin_fabs(levels[j]));
        for (long i = 0; i < n; i++) {
            adjoint[j + i * n] = conjugate(basis[i + j * n] = constant(vectors[i + j * n]));
            change[i + j * n] = a[i + j * n] - constant(a[i + j * n]);
        }
    }
    multiply(n, half, change, basis);
    multiply(n, coupling, adjoint, half);

    // Eigenvector j is basis vector j, plus each other one times its entry in column j of `mixing`.
    int repeats = 0;
    for (long j = 0; j < n; j++) {
        int is_repeated = 0;
        for (long i = 0; i < n; i++) {
            const REAL gap = levels[j] - levels[i];
            const int is_near = __builtin_fabs(gap) <= NEAR * largest;
            is_repeated |= is_near && i != j;
            inverse_gaps[i + j * n] = i == j ? 0 : is_near ? 1 : 1 / gap;
            mixing[i + j * n] = coupling[i + j * n] * inverse_gaps[i + j * n];
        }
        shifts[j] = __real__ coupling[j + j * n];
        // A NaN in the slope alone would be lost where it meets a zero, as in the logarithm of the identity.
        factors[j] = is_repeated ? __ld_detach(__builtin_nan("")) : 1;
        repeats |= is_repeated;
    }
    for (long k = 1; k < order; k++) {
        Number more[n * n];
        multiply(n, more, coupling, mixing);
        for (long j = 0; j < n; j++) {
            const Number shift = coupling[j + j * n] + more[j + j * n];
            shifts[j] = __real__ shift;
            for (long i = j * n; i < (j + 1) * n; i++)
                mixing[i] = (coupling[i] + more[i] - shift * mixing[i]) * inverse_gaps[i];
        }
    }
    for (long j = 0; j < n; j++) values[j] = (levels[j] + shifts[j]) * (order > 1 ? factors[j] : 1);
    if (repeats && order > 1)
        __ld_notice("libdescriptor: SelfAdjointEigenSolver found a repeated eigenvalue, which has no second "
                    "derivative. It and its eigenvectors are NaN in this one.\n");
    if (!has_vectors) return;
    if (repeats && order == 1)
        __ld_notice("libdescriptor: SelfAdjointEigenSolver found a repeated eigenvalue, whose eigenvectors have no "
                    "derivative, and are NaN in this one. If you need none, pass Eigen::EigenvaluesOnly.\n");

    Number added[n * n];
    multiply(n, added, basis, mixing);
    for (long j = 0; j < n; j++) {
        REAL length = 1;
        for (long i = 0; i < n; i++) length += square(mixing[i + j * n]);
        const Number scale = phase(basis[j * n], added[j * n]) * (factors[j] / (REAL)__builtin_sqrt(length));
        for (long i = j * n; i < (j + 1) * n; i++) vectors[i] = (basis[i] + added[i]) * scale;
    }
}

void NAME(follow)(long n, REAL* values, Number* vectors, Number* a, int options) {
    enum { COMPUTE_EIGENVECTORS = 0x80 };
    Number sum = 0;
    for (long i = 0; i < n * n; i++) sum += a[i];
    const long order = __ld_order(__real__ sum + __imag__ sum, 0);
    if (order) perturb(n, values, vectors, a, order, options & COMPUTE_EIGENVECTORS);
    free(a);
}
