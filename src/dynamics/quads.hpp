// An atom's three components in one vector, and loops over atoms that use AVX2 where there is any.
#pragma once

#include <cstring>

#include "../simd.hpp"

// No function that passes these vectors is visible outside its file.
#pragma GCC diagnostic ignored "-Wpsabi"

namespace ld {
namespace {

typedef double Quad __attribute__((vector_size(32), aligned(8), may_alias));
typedef float SingleQuad __attribute__((vector_size(16), aligned(4), may_alias));

// Times this, a vector that was read from packed triples loses the next atom's first number.
constexpr Quad three_axes = {1, 1, 1, 0};

// Both read four numbers.
inline Quad quad_at(const double* numbers) { return *reinterpret_cast<const Quad*>(numbers); }
inline Quad quad_at(const float* numbers) { return Quad{numbers[0], numbers[1], numbers[2], numbers[3]}; }

inline void put_quad(const Quad& quad, double* to) { *reinterpret_cast<Quad*>(to) = quad; }

inline double total(const Quad& quad) { return quad[0] + quad[1] + quad[2]; }

#if defined(__x86_64__)
template <class Body>
__attribute__((target("avx2,fma"), flatten)) void with_avx2(Body body) {
    body();
}
#endif

// Calls body(), which is compiled with all that it calls once for any CPU and once for AVX2.
template <class Body>
void vectorised(Body body) {
#if defined(__x86_64__)
    if (std::strcmp(simd().name, "generic")) return with_avx2(body);
#endif
    body();
}

}  // namespace
}  // namespace ld
