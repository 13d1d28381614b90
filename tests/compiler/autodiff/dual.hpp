// The oracle: hyper-dual numbers v + a e1 + b e2 + ab e1 e2, where e1^2 = e2^2 = 0.
#include <cmath>

#define SHORTCUT(test) false

struct real {
    double v, a, b, ab;
    real() = default;
    constexpr real(double v, double a = 0, double b = 0, double ab = 0) : v(v), a(a), b(b), ab(ab) {}
    explicit operator int() const { return (int)v; }
    explicit operator double() const { return v; }
};

inline real chain(real x, double f, double d, double dd) {
    return {f, d * x.a, d * x.b, d * x.ab + dd * x.a * x.b};
}
inline real operator+(real x, real y) { return {x.v + y.v, x.a + y.a, x.b + y.b, x.ab + y.ab}; }
inline real operator-(real x) { return {-x.v, -x.a, -x.b, -x.ab}; }
inline real operator-(real x, real y) { return x + -y; }
inline real operator*(real x, real y) {
    return {x.v * y.v, x.a * y.v + x.v * y.a, x.b * y.v + x.v * y.b,
            x.ab * y.v + x.a * y.b + x.b * y.a + x.v * y.ab};
}
inline real operator/(real x, real y) {
    real q = x * chain(y, 1 / y.v, -1 / (y.v * y.v), 2 / (y.v * y.v * y.v));
    q.v = x.v / y.v;
    return q;
}
#define UPDATE(op) inline real& operator op##=(real& x, real y) { return x = x op y; }
UPDATE(+) UPDATE(-) UPDATE(*) UPDATE(/)
#define ORDER(op) inline bool operator op(real x, real y) { return x.v op y.v; }
ORDER(<) ORDER(>) ORDER(<=) ORDER(>=) ORDER(==) ORDER(!=)

inline real sin(real x) { return chain(x, sin(x.v), cos(x.v), -sin(x.v)); }
inline real cos(real x) { return chain(x, cos(x.v), -sin(x.v), -cos(x.v)); }
inline real exp(real x) { return chain(x, exp(x.v), exp(x.v), exp(x.v)); }
inline real log(real x) { return chain(x, log(x.v), 1 / x.v, -1 / (x.v * x.v)); }
inline real sqrt(real x) { return chain(x, sqrt(x.v), 0.5 / sqrt(x.v), -0.25 / (x.v * sqrt(x.v))); }
inline real fabs(real x) { return chain(x, fabs(x.v), (x.v > 0) - (x.v < 0), 0); }
inline real abs(real x) { return fabs(x); }
inline real fmax(real x, real y) { return x >= y ? x : y; }

// The result goes after x.
extern "C" void evaluate(real (*f)(real*, int), int size, int n, real* x) { x[size] = f(x, n); }
