// Bodies for the intrinsics that flang leaves to its runtime, so that they can be differentiated.
// Only derivatives use these: the program itself still calls the runtime.
#include <stdint.h>
#include <stdlib.h>

// The standard's CFI_cdesc_t, as flang lays it out.
typedef struct {
    char* base;
    int64_t size;
    int32_t version;
    uint8_t rank, type, attribute, extra;
    struct { int64_t lower, extent, stride; } dim[];
} Array;

static int64_t count(const Array* a) {
    int64_t n = 1;
    for (int d = 0; d < a->rank; ++d) n *= a->dim[d].extent;
    return n;
}

static char* element(const Array* a, int64_t i) {
    char* at = a->base;
    for (int d = 0; d + 1 < a->rank; ++d) {
        at += i % a->dim[d].extent * a->dim[d].stride;
        i /= a->dim[d].extent;
    }
    return a->rank ? at + i * a->dim[a->rank - 1].stride : at;
}

static void allocate(Array* a, int64_t size, int64_t rows, int64_t columns) {
    a->base = malloc(rows * columns * size + 1);
    a->size = size;
    a->dim[0].lower = 1, a->dim[0].extent = rows, a->dim[0].stride = size;
    if (a->rank > 1) a->dim[1].lower = 1, a->dim[1].extent = columns, a->dim[1].stride = rows * size;
}

#define REDUCTION(R, name, first, next)                                                  \
    R name(const Array* a, const char* file, int line, int dim, const Array* mask) {     \
        R r = first;                                                                     \
        for (int64_t i = 0, n = count(a); i < n; ++i) {                                  \
            const R x = *(R*)element(a, i);                                              \
            if (!mask || *element(mask, i)) r = next;                                    \
        }                                                                                \
        return r;                                                                        \
    }

#define INTRINSICS(R, kind, f, huge)                                                     \
    REDUCTION(R, _FortranASumReal##kind, 0, r + x)                                       \
    REDUCTION(R, _FortranAProductReal##kind, 1, r * x)                                   \
    REDUCTION(R, _FortranAMinvalReal##kind, huge, x < r ? x : r)                         \
    REDUCTION(R, _FortranAMaxvalReal##kind, -huge, x > r ? x : r)                        \
                                                                                         \
    R _FortranANorm2_##kind(const Array* a, const char* file, int line, int dim) {       \
        R r = 0;                                                                         \
        for (int64_t i = 0, n = count(a); i < n; ++i) r = __builtin_hypot##f(r, *(R*)element(a, i)); \
        return r;                                                                        \
    }                                                                                    \
                                                                                         \
    R _FortranAModReal##kind(R x, R y, const char* file, int line) { return __builtin_fmod##f(x, y); } \
                                                                                         \
    void _FortranAMatmulReal##kind##Real##kind(Array* c, const Array* a, const Array* b, \
                                               const char* file, int line) {             \
        const int64_t inner = b->dim[0].extent, rows = a->rank > 1 ? a->dim[0].extent : 1; \
        const int64_t columns = b->rank > 1 ? b->dim[1].extent : 1;                      \
        allocate(c, sizeof(R), a->rank > 1 ? rows : columns, a->rank > 1 ? columns : 1); \
        for (int64_t j = 0; j < columns; ++j)                                            \
            for (int64_t i = 0; i < rows; ++i) {                                         \
                R sum = 0;                                                               \
                for (int64_t k = 0; k < inner; ++k)                                      \
                    sum += *(R*)element(a, i + rows * k) * *(R*)element(b, k + inner * j); \
                ((R*)c->base)[i + rows * j] = sum;                                       \
            }                                                                            \
    }

INTRINSICS(double, 8, , __DBL_MAX__)
INTRINSICS(float, 4, f, __FLT_MAX__)
