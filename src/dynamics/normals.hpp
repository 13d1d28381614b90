// Normal random numbers, eight at a time. Langevin dynamics needs six for each atom in each step, and with
// the standard library's those would take longer than a simple potential's forces.
//
// The bits are from xoshiro128++ (Blackman and Vigna, ACM Trans. Math. Softw. 47, 36 (2021)), and go through
// the Box–Muller transform in single precision. The tails end at 6.5 standard deviations.
//
// A device's steps.cpp draws the same numbers, with a thread for each lane. So this includes nothing.
#pragma once

#ifndef LD_NORMAL_LANES
#define LD_NORMAL_LANES 8
// No function that passes these vectors is visible outside its file.
#pragma GCC diagnostic ignored "-Wpsabi"
#endif

namespace ld {
namespace {

class Normals {
public:
    using Word = unsigned long long;
    static constexpr int at_once = 16, atoms_a_stream = 512;

    // Each key has any number of independent streams.
    Normals(Word key, Word stream, int first_lane = 0) {
        const Word start = scrambled(scrambled(key) + stream);
        for (int part = 0; part < 4; ++part) {
            for (int k = 0, lane = first_lane; k < lanes; ++k, ++lane) {
                const Word word = scrambled(start + (4 * part + lane / 2 + 1) * 0x9e3779b97f4a7c15);
                state_[part][k] = unsigned(word >> lane % 2 * 32);
            }
        }
    }

    // Rounds `count` up to a multiple of `at_once`. `out` is where the first lane's first number goes.
    void fill(float* out, long count) {
        for (long k = 0; k < count; k += at_once) {
            const Singles uniform = __builtin_convertvector((Signed)(next() >> 1 | 1), Singles) * 0x1p-31f;
            const Singles radius = root(1e-12f - 2 * logarithm(uniform));
            // An angle within a right angle of the first axis, and one bit to mirror it.
            const Bits bits = next();
            const Singles t = __builtin_convertvector((Signed)bits, Singles) * (3.14159265f * 0x1p-32f), s = t * t;
            const Singles sine =
                t + t * s * (-1.f / 6 + s * (1.f / 120 + s * (-1.f / 5040 + s * (1.f / 362880 - s * 2.5e-8f))));
            const Singles cosine =
                1 + s * (-0.5f + s * (1.f / 24 + s * (-1.f / 720 + s * (1.f / 40320 - s * (1.f / 3628800)))));
            const Singles x = (Singles)((Bits)(radius * cosine) ^ bits << 31), y = radius * sine;
            __builtin_memcpy(out + k, &x, sizeof x);
            __builtin_memcpy(out + k + at_once / 2, &y, sizeof y);
        }
    }

private:
    static constexpr int lanes = LD_NORMAL_LANES;
    typedef unsigned Bits __attribute__((vector_size(4 * lanes)));
    typedef int Signed __attribute__((vector_size(4 * lanes)));
    typedef float Singles __attribute__((vector_size(4 * lanes)));

    // That of SplitMix64.
    static Word scrambled(Word z) {
        z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
        z = (z ^ z >> 27) * 0x94d049bb133111eb;
        return z ^ z >> 31;
    }

    static Bits rotated(const Bits& x, int by) { return x << by | x >> (32 - by); }

    Bits next() {
        auto& [a, b, c, d] = state_;
        const Bits result = rotated(a + d, 7) + a, shifted = b << 9;
        c ^= a, d ^= b, b ^= c, a ^= d, c ^= shifted;
        d = rotated(d, 11);
        return result;
    }

    // x = 2^e m, with m between √½ and √2, and ln m = 2 artanh((m - 1) / (m + 1)).
    static Singles logarithm(const Singles& x) {
        constexpr int root_half = 0x3f3504f3;
        const Signed above = (Signed)x - root_half;
        const Singles m = (Singles)((above & 0x7fffff) + root_half), t = (m - 1) / (m + 1), s = t * t;
        return __builtin_convertvector(above >> 23, Singles) * 0.69314718f +
               t * (2 + s * (2.f / 3 + s * (2.f / 5 + s * (2.f / 7))));
    }

    static Singles root(const Singles& x) {
        Singles roots;
        for (int lane = 0; lane < lanes; ++lane) roots[lane] = __builtin_sqrtf(x[lane]);
        return roots;
    }

    Bits state_[4];
};

}  // namespace
}  // namespace ld
