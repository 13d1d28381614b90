// A vector of doubles as wide as the CPU's, with the maths that the hand-widened kernel needs.
#pragma once

#include <cmath>
#include <cstdint>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
constexpr int W = 8;
#elif defined(__AVX__)
constexpr int W = 4;
#else
constexpr int W = 2;
#endif

typedef double Doubles __attribute__((vector_size(8 * W)));
typedef int64_t Longs __attribute__((vector_size(8 * W)));
typedef int32_t Ints __attribute__((vector_size(4 * W)));

inline Doubles sqrt(Doubles x) {
#if defined(__AVX512F__)
    return _mm512_sqrt_pd(x);
#elif defined(__AVX__)
    return _mm256_sqrt_pd(x);
#else
    return Doubles{std::sqrt(x[0]), std::sqrt(x[1])};
#endif
}

// For |x| < 700, good to 2 ulp: x = k ln 2 + f, and Taylor's series in f, where |f| < 0.35.
inline Doubles exp(Doubles x) {
    constexpr double rounder = 0x1.8p52;  // Adding it leaves the nearest integer in the low bits.
    const Doubles shifted = x * M_LOG2E + rounder;
    const Doubles k = shifted - rounder;
    const Doubles f = x - k * 0x1.62e42fee00000p-1 - k * 0x1.a39ef35793c76p-33;
    // Estrin's scheme: the kernel waits on this chain's latency.
    const Doubles f2 = f * f, f4 = f2 * f2;
    const Doubles low = (1. / 2 + f * (1. / 6)) + f2 * (1. / 24 + f * (1. / 120));
    const Doubles middle = (1. / 720 + f * (1. / 5040)) + f2 * (1. / 40320 + f * (1. / 362880));
    const Doubles high = (1. / 3628800 + f * (1. / 39916800)) + f2 * (1. / 479001600);
    const Doubles series = 1. + (f + f2 * (low + f4 * (middle + f4 * high)));
    return (Doubles)((Longs)series + ((Longs)shifted << 52));
}
