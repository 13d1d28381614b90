// Every routine of BLAS and LAPACK that has a rule, with sizes and flags that are chosen at run time.
// REAL and LETTER give the precision, FORTRAN the convention, and OVERWRITE has the inputs changed afterwards.
typedef REAL real;

#define JOIN(a, b, c) a##b##c
#define NAME(a, b, c) JOIN(a, b, c)

#ifdef FORTRAN
template <class T> T* passed(T* x) { return x; }
template <class T> const T* passed(const T& x) { return &x; }
#define BLAS(name) NAME(LETTER, name, _)
#define LAPACK(name) BLAS(name)
#define LAYOUT
#define INFO , &info
#define FLAG(i, letters, first) letters[flags[i]]
#else
template <class T> T passed(T x) { return x; }
#define BLAS(name) NAME(cblas_, LETTER, name)
#define LAPACK(name) NAME(LAPACKE_, LETTER, name)
#define LAYOUT 102 - flags[0],
#define INFO
#define FLAG(i, letters, first) first + flags[i]
#endif

template <class Result, class... Arguments> Result call(void (*routine)(), const Arguments&... arguments) {
    return ((Result (*)(decltype(passed(arguments))...))routine)(passed(arguments)...);
}

extern "C" {
void BLAS(dot)(), BLAS(nrm2)(), BLAS(asum)(), BLAS(scal)(), BLAS(copy)(), BLAS(axpy)(), BLAS(axpby)(), BLAS(swap)(),
    BLAS(rot)(), BLAS(gemv)(), BLAS(symv)(), BLAS(ger)(), BLAS(syr)(), BLAS(syr2)(), BLAS(trmv)(), BLAS(trsv)(),
    BLAS(gemm)(), BLAS(symm)(), BLAS(syrk)(), BLAS(syr2k)(), BLAS(trmm)(), BLAS(trsm)(), LAPACK(lacpy)(),
    LAPACK(trtrs)(), LAPACK(potrf)(), LAPACK(potrs)(), LAPACK(posv)(), LAPACK(getrf)(), LAPACK(getrs)(), LAPACK(gesv)();
}

#define CASE(number, name, ...) case number: call<int>(name, __VA_ARGS__); break

// Each of a, b and c has `length` numbers.
extern "C" void apply(int routine, const int* sizes, const int* flags, int* pivots, int length, real* s, real* a,
                      real* b, real* c) {
    const int m = sizes[0], n = sizes[1], k = sizes[2], lda = sizes[3], ldb = sizes[4], ldc = sizes[5];
    const int ib = sizes[6], ic = sizes[7];
    const auto trans = FLAG(1, "NTc", 111), other = FLAG(2, "ntC", 111), uplo = FLAG(3, "uL", 121);
    const auto diag = FLAG(4, "Nu", 131), side = FLAG(5, "lR", 141);
    const char t = "NTC"[flags[1]], u = "UL"[flags[3]], d = "NU"[flags[4]];
    const real &alpha = s[0], &beta = s[1];
    int info;
    switch (routine) {
        case 0: s[0] *= call<real>(BLAS(dot), n, b, ib, c, ic); break;
        case 1: s[0] *= call<real>(BLAS(nrm2), n, b, ib); break;
        case 2: s[0] *= call<real>(BLAS(asum), n, b, ib); break;
        CASE(3, BLAS(scal), n, alpha, c, ic);
        CASE(4, BLAS(copy), n, b, ib, c, ic);
        CASE(5, BLAS(axpy), n, alpha, b, ib, c, ic);
        CASE(6, BLAS(axpby), n, alpha, b, ib, beta, c, ic);
        CASE(7, BLAS(swap), n, a, ib, c, ic);
        CASE(8, BLAS(rot), n, a, ib, c, ic, alpha, beta);
        CASE(9, BLAS(gemv), LAYOUT trans, m, n, alpha, a, lda, b, ib, beta, c, ic);
        CASE(10, BLAS(symv), LAYOUT uplo, n, alpha, a, lda, b, ib, beta, c, ic);
        CASE(11, BLAS(ger), LAYOUT m, n, alpha, a, ic, b, ib, c, ldc);
        CASE(12, BLAS(syr), LAYOUT uplo, n, alpha, b, ib, c, ldc);
        CASE(13, BLAS(syr2), LAYOUT uplo, n, alpha, a, ic, b, ib, c, ldc);
        CASE(14, BLAS(trmv), LAYOUT uplo, trans, diag, n, a, lda, c, ic);
        CASE(15, BLAS(trsv), LAYOUT uplo, trans, diag, n, a, lda, c, ic);
        CASE(16, BLAS(gemm), LAYOUT trans, other, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
        CASE(17, BLAS(symm), LAYOUT side, uplo, m, n, alpha, a, lda, b, ldb, beta, c, ldc);
        CASE(18, BLAS(syrk), LAYOUT uplo, trans, n, k, alpha, a, lda, beta, c, ldc);
        CASE(19, BLAS(syr2k), LAYOUT uplo, trans, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
        CASE(20, BLAS(trmm), LAYOUT side, uplo, trans, diag, m, n, alpha, a, lda, c, ldc);
        CASE(21, BLAS(trsm), LAYOUT side, uplo, trans, diag, m, n, alpha, a, lda, c, ldc);
        CASE(22, LAPACK(lacpy), LAYOUT flags[0] ? 'A' : "UAL"[flags[1]], m, n, a, lda, c, ldc);
        CASE(23, LAPACK(trtrs), LAYOUT u, t, d, n, m, a, lda, c, ldc INFO);
        CASE(24, LAPACK(potrf), LAYOUT u, n, a, lda INFO);
        CASE(25, LAPACK(potrs), LAYOUT u, n, m, a, lda, c, ldc INFO);
        CASE(26, LAPACK(posv), LAYOUT u, n, m, a, lda, c, ldc INFO);
        CASE(27, LAPACK(getrf), LAYOUT m, n, a, lda, pivots INFO);
        CASE(28, LAPACK(getrs), LAYOUT t, n, m, a, lda, pivots, c, ldc INFO);
        CASE(29, LAPACK(gesv), LAYOUT n, m, a, lda, pivots, c, ldc INFO);
    }
#ifdef OVERWRITE
    for (int i = 0; i < length; i++) a[i] *= a[i], b[i] *= b[i], c[i] *= c[i];
    for (int i = 0; i < n; i++) pivots[i] = 1;
    s[1] *= s[0], s[0] *= s[1];
#endif
}
