#if defined(__x86_64__)

#if !defined(__clang__)
// GCC 12 warns of the undefined vectors inside its own intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

// Headers come first, so that none of their inline functions is compiled for these instructions.
#include <immintrin.h>

#include "simd.hpp"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,popcnt,avx512f,avx512vl,avx512dq"))), \
                             apply_to = function)
#else
#pragma GCC target("avx2,fma,popcnt,avx512f,avx512vl,avx512dq")
#endif

#define LD_SIMD_NAME avx512
#define LD_SIMD_WIDTH 8
#include "simd_loops.hpp"

#if defined(__clang__)
#pragma clang attribute pop
#endif

#endif
