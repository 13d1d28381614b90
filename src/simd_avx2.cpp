#if defined(__x86_64__)

// Headers come first, so that none of their inline functions is compiled for these instructions.
#include <immintrin.h>

#include "simd.hpp"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,popcnt"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,popcnt")
#endif

#define LD_SIMD_NAME avx2
#define LD_SIMD_WIDTH 4
#include "simd_loops.hpp"

#if defined(__clang__)
#pragma clang attribute pop
#endif

#endif
