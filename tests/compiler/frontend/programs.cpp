// Each CASE is built by g++ and through our front end, and the two must agree. x holds 16 numbers.
#include <alloca.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <complex>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#define CASE(name) extern "C" double name(int n, double* x)
#define APART __attribute__((noinline))

struct Floats { float a, b, c; };
struct Mixed { double a; int n; double* p; };
struct Pair { double a; long b; };
APART Floats turned(Floats f) { return {f.b, f.c, f.a + 1}; }
APART Mixed doubled(Mixed m) { m.a *= 2; ++m.n; return m; }
APART Pair paired(Pair p, signed char c, bool b) { return {p.a + c, p.b + b}; }

CASE(structs_by_value) {
    Floats f = turned({float(x[0]), float(x[1]), float(n)});
    Mixed m{x[2], n, x + 3}, k = doubled(m);
    Pair p = paired({x[4], n}, -n, n & 1);
    return f.a + 2.0 * f.b + 3.0 * f.c + m.a + k.a * k.n * *k.p + p.a * p.b;
}

struct Shape { virtual ~Shape() {} virtual double area(double) const = 0; };
struct Square : Shape { double area(double s) const override { return s * s; } };
struct Disc : Shape { double pi = 3; double area(double s) const override { return pi * s * s; } };
APART Shape* shape(int n) { return n & 1 ? static_cast<Shape*>(new Square) : new Disc; }
CASE(virtual_calls) { return std::unique_ptr<Shape>(shape(n))->area(x[0]); }

double twice(double x) { return 2 * x; }
double recursive(double x) { return x > 9 ? x : recursive(std::fabs(x) + 2) + recursive(std::fabs(x) + 3) / 2; }
struct Row { char tag; double (*f)(double); const double* w; float scale; };
const double weights[] = {0.5, -1e-300, 3.25};
Row rows[] = {{'a', twice, weights + 2, 0.1f}, {'"', recursive, weights, -2}};
thread_local double last = 4;
CASE(globals) {
    const Row& row = rows[n & 1];
    double before = last;
    last = x[1];
    return row.f(x[0]) * *row.w * row.scale + row.tag + "a\\b\n\"z"[n % 6] + before;
}

CASE(containers) {
    std::vector<double> v;
    for (int i = 0; i < 10 * n; ++i) v.push_back(i * x[i % 16]);
    std::sort(v.begin(), v.end());
    std::array<double, 16> a;
    std::copy(x, x + 16, a.begin());
    std::nth_element(a.begin(), a.begin() + n, a.end());
    std::vector<int> order(16);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int i, int j) { return x[i] < x[j]; });
    std::function<double(double, double)> fold = [n](double s, double y) { return s / 2 + y + n; };
    return std::accumulate(v.begin(), v.end(), a[n], fold) + order[n];
}

CASE(complex_numbers) {
    std::complex<double> a(x[0], x[1]), b(x[2], x[3]), z = a * b + a / b + std::exp(a);
    std::complex<float> c(x[4], x[5]), w = c * c / std::complex<float>(2, 0);
    __complex__ double u = {x[6], x[7]}, v = __builtin_csqrt(u) + __builtin_clog(u) * __builtin_cexp(u);
    v += __builtin_csin(u) / __builtin_ccos(u) + __builtin_cabs(u) + __builtin_carg(u);
    return z.real() + 2 * z.imag() + std::abs(z) + w.imag() + __real__ v + 3 * __imag__ v;
}

CASE(heap) {
    double* a = (double*)calloc(n + 2, sizeof(double));
    a[n] = x[0];
    a = (double*)realloc(a, 99 * sizeof(double));
    double* b = (double*)aligned_alloc(64, 128 * (n + 1));
    void* c;
    if (posix_memalign(&c, 256, 128)) return -1;
    memcpy(b, x, 128);
    memcpy(c, b, 128);
    memmove(x + 1, x, 8 * n);
    memset(x + 12, 0, 8 * (n & 3));
    double result = a[n / 2] + b[n] + ((double*)c)[n] + (long)b % 64 + (long)c % 256;
    free(a), free(b), free(c);
    return result;
}

CASE(alloca_outlives_its_iteration) {
    double* kept[16];
    for (int i = 0; i <= n; ++i) *(kept[i] = (double*)alloca(8 * (i + 1))) = x[i];
    double sum = 0;
    for (int i = 0; i <= n; ++i) sum += *kept[i] * i;
    return sum;
}

APART void fill(double* t, int n, double x) { for (int i = 0; i < n; ++i) t[i] = x + i; }
APART double clobber(int n) { double t[64]; fill(t, 64, 9); return t[n]; }
CASE(scratch_read_after_a_break) {
    for (int i = 0; i < 16; ++i) {
        double sized[n + 1], fixed[20];
        fill(sized, n + 1, x[i]);
        fill(fixed, 20, x[i]);
        if (sized[0] > 1) return clobber(n) + sized[n] * fixed[n];
    }
    return 0;
}

APART double total(int count, ...) {
    va_list list;
    va_start(list, count);
    double sum = 0;
    while (count--) sum += va_arg(list, double);
    va_end(list);
    return sum;
}
std::atomic<long> counter;
CASE(inactive_code) {
    char text[64];
    snprintf(text, sizeof text, "%d %.3f", n, x[0]);
    long expected = counter.fetch_add(n) + n;
    bool swapped = counter.compare_exchange_strong(expected, expected + 1);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    int same = n;
    asm volatile("" : "+r"(same) : : "memory");
    volatile double kept = x[1];
    return strlen(text) + counter.load() + swapped + same + kept + total(2, x[2], x[3]);
}

long double third = 1.0L / 3;
CASE(long_doubles) { return std::fabs((x[0] + third) * 0.1L) + std::sqrt((long double)n) + std::fmod(third, 0.25L); }

typedef double Two __attribute__((vector_size(16)));
typedef int Four __attribute__((vector_size(16)));
APART Two swapped(Two v) { return Two{v[1], v[0]}; }
CASE(vectors) {
    Two a, b = {x[2], 1};
    memcpy(&a, x, 16);
    Two c = swapped(a * b + 2);
    c = a < b ? c : -c;
    c[n & 1] += 1;
    Four bits = (Four)a >> 3;
    memcpy(x + 4, &c, 16);
#ifdef __SSE2__
    Four rounded = (Four)__builtin_ia32_cvtpd2dq(a * 9);
    return bits[n & 3] + __builtin_ia32_maxpd(a, b)[1] + rounded[1] + __builtin_ia32_movmskpd(a);
#else
    return bits[n & 3];
#endif
}

CASE(integers) {
    unsigned u = n * 2654435761u;
    int s = x[0] * 1e9, r;
    unsigned long wide = 1ul << 4 * n, w;
    __int128 big = (__int128)wide * s;
    double sum = __builtin_popcount(u) + __builtin_clz(u | 1) + __builtin_ctz(u | 256) + __builtin_bswap32(u) % 1000;
    sum += (u << 7 | u >> 25) % 1000 + std::abs(s) + (u > 99999 ? u - 99999 : 0) + (s > n) - (s < n);
    sum += __builtin_add_overflow(s, 2000000000, &r) + 2 * __builtin_mul_overflow(s, n, &r);
    sum += 4 * __builtin_mul_overflow(wide, 4096ul, &w) + 8 * __builtin_sub_overflow(wide, 99ul, &w);
    return sum + long(big >> 40) + s / (n + 1) + s % 7;
}

template <class T> double all_of_cmath(int n, T x, T y) {
    using namespace std;
    T a = fabs(x) + T(0.5), unit = x / (1 + a), whole;
    int exponent;
    T terms[] = {sqrt(a), cbrt(x), exp(x), exp2(x), expm1(x), log(a), log2(a), log10(a), log1p(a), logb(a),
                 pow(a, y), T(pow(x, n % 4)), ldexp(x, n), scalbn(x, -n), scalbln(x, long(n)), hypot(x, y),
                 fma(x, y, a), sin(x), cos(x), tan(unit), asin(unit), acos(unit), atan(x), atan2(x, y),
                 sinh(x), cosh(x), tanh(x), asinh(x), acosh(1 + a), atanh(unit), erf(x), erfc(x), tgamma(a),
                 lgamma(a), copysign(x, y), fmin(x, y), fmax(x, y), fdim(x, y), fmod(x, y), remainder(x, y),
                 nextafter(x, y), floor(x), ceil(x), trunc(x), round(x), rint(x), nearbyint(x), T(lround(x)),
                 T(llround(y)), T(lrint(x)), T(llrint(y)), T(ilogb(a)), modf(3 * x, &whole), whole,
                 frexp(x * n, &exponent), T(exponent), remquo(9 * x, y, &exponent), T(exponent % 8)};
    double sum = 0;
    for (T term : terms) sum = 0.99 * sum + term;
    T odd[] = {0, -0.0, x, x / 0, 0 / T(0), numeric_limits<T>::denorm_min()}, z = odd[n % 6];
    sum += isnan(z) + 2 * isinf(z) + 4 * isfinite(z) + 8 * isnormal(z) + 16 * (fpclassify(z) == FP_SUBNORMAL);
    return sum + 32 * signbit(x);
}
CASE(cmath_in_double) {
    sincos(x[2], x + 3, x + 4);
    return all_of_cmath(n, x[0], x[1]) + exp10(x[5]) + j0(x[6]) + j1(x[6]) + __builtin_powi(x[7], n % 3);
}
CASE(cmath_in_float) { return all_of_cmath<float>(n, x[0], x[1]); }
