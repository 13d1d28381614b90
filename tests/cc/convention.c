// Enzyme's calling convention from C. Each line of output is a name and numbers: see test_convention.py.
#include <math.h>

#include "show.h"

int enzyme_const, enzyme_dup;
extern int enzyme_out, enzyme_dupnoneed, enzyme_width, enzyme_dupv, enzyme_primal_return;

typedef struct { double a, b; } Two;
typedef struct { double a, b, c; } Three;
typedef struct { float a, b; } TwoFloats;
typedef struct { float a; double b; } Mixed;

double __enzyme_autodiff(void*, ...);
double __enzyme_fwddiff(void*, ...);
float __enzyme_autodiff_float(void*, ...);
Two __enzyme_autodiff_two(void*, ...);
Two __enzyme_fwddiff_two(void*, ...);
Three __enzyme_autodiff_three(void*, ...);
Three __enzyme_fwddiff_three(void*, ...);
TwoFloats __enzyme_autodiff_floats(float (*)(float, float), float, float);
Mixed __enzyme_autodiff_mixed(void*, ...);

static double cube(double x) { return x * x * x; }
static float cubef(float x) { return x * x * x; }
static float productf(float x, float y) { return x * y * y; }
static double mixed(float x, double y) { return x * y * y; }
static double product(double x, double y) { return x * y * y; }
static double triple(double x, double y, double z) { return x * y * y * z * z * z; }
static double small_struct(Two p) { return p.a * p.b * p.b; }
static double two_structs(Two p, Two q, Two r) { return p.a * q.b * r.a * r.b; }
static double large_struct(Three p) { return p.a *= p.b * p.b * p.c; }
static Three spread(double x) { return (Three){x, x * x, x * x * x}; }
static double apply(double (*f)(double), double x) { return 2 * f(x); }

static double scaled_sum(const double* x, unsigned long n, double scale) {
    double sum = 0;
    for (unsigned long i = 0; i < n; ++i) sum += x[i] * x[i];
    return scale * sum;
}

static void loss(const double* x, const double* weight, double* out) { *out = weight[0] * x[0] * x[1]; }

static int calls;
static void step(double* x) {
    ++calls;
    printf("stepped\n");
    x[0] = x[0] * x[1];
    x[1] = x[1] + x[0];
}

static double gain = 1;
static double amplified(double x) { return gain * x * x; }

static double slope(double x) { return __enzyme_autodiff(cube, x); }
static double tangent(double x) { return __enzyme_fwddiff(cube, x, 1.0); }
static double curvature(double x) { return __enzyme_autodiff(slope, x); }
static void gradient(const double* x, double* g) { __enzyme_autodiff(scaled_sum, x, g, 2, enzyme_const, 3.0); }

// Registered derivatives, which differ from the true ones so that their use shows.
static double softened(double x) { return x * x; }
static double augment_softened(double x) { return x * x; }
static double gradient_softened(double x, double bar) { return 100 * bar; }
static Two forward_softened(double x, double dot) { return (Two){x * x, 200 * dot}; }
void* __enzyme_register_gradient_softened[] = {softened, augment_softened, gradient_softened};
void* __enzyme_register_derivative_softened[] = {softened, forward_softened};
static double uses_softened(double x) { return 2 * softened(x) + x; }

static void square_into(const double* x, double* out) { *out = *x * *x; }
static void* augment_square_into(const double* x, double* dx, double* out, double* dout) {
    *out = *x * *x;
    return 0;
}
static void gradient_square_into(const double* x, double* dx, double* out, double* dout, void* tape) {
    *dx += 50 * *dout;
    *dout = 0;
}
void* __enzyme_register_gradient_square_into[] = {square_into, augment_square_into, gradient_square_into};
static double uses_square_into(double x) {
    double y;
    square_into(&x, &y);
    return 3 * y;
}

static double frozen(double x) { return x; }
static void* __enzyme_inactive_fn = frozen;
__attribute__((enzyme_inactive)) static double detached(double x) { return x; }
static double uses_frozen(double x) { return x * frozen(x) + detached(x); }

int main(void) {
    SHOW("plain", __enzyme_autodiff(cube, 2.0), __enzyme_fwddiff(cube, 2.0, 0.5));
    SHOW("addresses", __enzyme_autodiff(product, &enzyme_const, 2.0, &enzyme_out, 3.0));
    void* held = cube;
    int marker = enzyme_out;
    SHOW("variables", __enzyme_autodiff(held, marker, 2.0));
    SHOW("float", __enzyme_autodiff_float(cubef, 2.0f), __enzyme_autodiff(cubef, 2.0f),
         __enzyme_fwddiff(cubef, 2.0f, 1.0f));
    TwoFloats floats = __enzyme_autodiff_floats(productf, 2, 3);
    Mixed both = __enzyme_autodiff_mixed(mixed, 2.0f, 3.0);
    SHOW("floats", floats.a, floats.b, both.a, both.b);
    Two two = __enzyme_autodiff_two(product, 2.0, 3.0);
    Three three = __enzyme_autodiff_three(triple, 2.0, 3.0, 1.0);
    SHOW("structs", two.a, two.b, three.a, three.b, three.c);
    two = __enzyme_autodiff_two(cube, enzyme_primal_return, 2.0);
    Two ahead = __enzyme_fwddiff_two(cube, enzyme_primal_return, enzyme_dup, 2.0, 1.0);
    SHOW("primal", two.a, two.b, ahead.a, ahead.b);

    two = __enzyme_autodiff_two(small_struct, enzyme_out, (Two){2, 3});
    SHOW("small_struct", two.a, two.b, __enzyme_fwddiff(small_struct, enzyme_dup, (Two){2, 3}, (Two){0, 1}));
    const Two some = {2, 3}, none = {0, 0};  // The registers run out before the last two of these.
    SHOW("spilled", __enzyme_fwddiff(two_structs, some, none, some, none, some, (Two){0, 1}));
    Three point = {2, 3, 4};
    three = __enzyme_autodiff_three(large_struct, enzyme_out, point);
    SHOW("large_struct", three.a, three.b, three.c, __enzyme_fwddiff(large_struct, point, (Three){0, 1, 0}), point.a);
    three = __enzyme_fwddiff_three(spread, 2.0, 1.0);
    SHOW("returned", three.a, three.b, three.c);
    SHOW("callback", __enzyme_autodiff(apply, enzyme_const, cube, 2.0));

    double x[2] = {2, 3}, dx[2] = {1, 0}, weight = 5, out, dout = 1;
    double dscale = __enzyme_autodiff(scaled_sum, x, dx, 2, 10.0);
    SHOW("defaults", dx[0], dx[1], dscale);
    dx[0] = dx[1] = 0;
    __enzyme_autodiff(loss, enzyme_dup, x, dx, enzyme_const, &weight, enzyme_dupnoneed, &out, &dout);
    SHOW("noneed", dx[0], dx[1], dout);

    two = __enzyme_fwddiff_two(product, enzyme_width, 2, 2.0, 1.0, 0.0, 3.0, 0.0, 1.0);
    double seeds[2][2] = {{1, 0}, {0, 1}};
    __enzyme_fwddiff(step, enzyme_width, 2, enzyme_dupv, sizeof seeds[0], x, seeds);
    SHOW("width", two.a, two.b, x[0], x[1], seeds[0][0], seeds[0][1], seeds[1][0], seeds[1][1], calls);
    double y[2] = {2, 3}, first[2] = {1, 0}, second[2] = {0, 1};
    __enzyme_autodiff(step, enzyme_width, 2, y, first, second);
    SHOW("reverse_width", y[0], y[1], first[0], first[1], second[0], second[1], calls);

    gain = 7;
    SHOW("global", __enzyme_autodiff(amplified, 2.0));
    SHOW("nested", __enzyme_autodiff(slope, 2.0), __enzyme_fwddiff(slope, 2.0, 1.0), __enzyme_autodiff(tangent, 2.0),
         __enzyme_fwddiff(tangent, 2.0, 1.0), __enzyme_fwddiff(curvature, 2.0, 1.0));
    double v[2] = {1, 2}, g[2] = {0, 0}, hv[2] = {0, 0};
    __enzyme_fwddiff(gradient, y, v, g, hv);
    SHOW("hessian", g[0], g[1], hv[0], hv[1]);
    SHOW("custom", __enzyme_autodiff(uses_softened, 3.0), __enzyme_fwddiff(uses_softened, 3.0, 1.0),
         __enzyme_autodiff(softened, 3.0), __enzyme_autodiff(uses_square_into, 3.0),
         __enzyme_fwddiff(uses_square_into, 3.0, 1.0));
    SHOW("inactive", __enzyme_autodiff(uses_frozen, 3.0), __enzyme_fwddiff(uses_frozen, 3.0, 1.0));
}
