// Vectors of V doubles, for V up to LD_SIMD_WIDTH: all that differs between instruction sets.
// Only simd_loops.hpp includes this.

#define LD_INLINE static inline __attribute__((always_inline))
#define LD_LAMBDA __attribute__((always_inline))
#define LD_UNROLL _Pragma("GCC unroll 9")

namespace ld {
namespace {

template <class Vec>
struct Points {
    Vec x, y, z, species;
};

// Each specialisation has:
//   splat(a)                    a in every lane
//   convert(p), narrow(v, p)    V integers to doubles, and back
//   below(a, b)                 a bit for each lane where a < b
//   transpose(rows)             the four doubles at each of V addresses, as four vectors
//   untranspose(points, rows)   the reverse, into V rows
//   keep(bits, indices, out)    the indices whose bit is set, packed; returns how many
template <int V>
struct Vectors;

#if LD_SIMD_WIDTH >= 4
typedef double Row __attribute__((vector_size(32), may_alias));

LD_INLINE Row row_of(double x, double y, double z, double species) { return Row{x, y, z, species}; }
#else
// Without 32-byte registers, compilers would pass a 32-byte vector through the stack.
typedef double Half __attribute__((vector_size(16)));

struct __attribute__((may_alias)) Row {
    Half low, high;
};

LD_INLINE Row operator+(const Row& a, const Row& b) { return {a.low + b.low, a.high + b.high}; }
LD_INLINE Row operator*(const Row& a, double b) { return {a.low * b, a.high * b}; }
LD_INLINE Row row_of(double x, double y, double z, double species) { return {Half{x, y}, Half{z, species}}; }
#endif

template <>
struct Vectors<1> {
    typedef double Vec;

    LD_INLINE Vec splat(double a) { return a; }
    LD_INLINE Vec convert(const int32_t* p) { return *p; }
    LD_INLINE void narrow(Vec v, int32_t* p) { *p = static_cast<int32_t>(v); }
    LD_INLINE unsigned below(Vec a, Vec b) { return a < b; }

    LD_INLINE Points<Vec> transpose(const double* const* rows) {
        return {rows[0][0], rows[0][1], rows[0][2], rows[0][3]};
    }

    LD_INLINE void untranspose(const Points<Vec>& p, Row* rows) {
        rows[0] = row_of(p.x, p.y, p.z, p.species);
    }
};

template <>
struct Vectors<2> {
    typedef double Vec __attribute__((vector_size(16)));
    typedef int32_t Indices __attribute__((vector_size(8)));

    LD_INLINE Vec splat(double a) { return Vec{a, a}; }
    LD_INLINE Vec convert(const int32_t* p) {
        return Vec{static_cast<double>(p[0]), static_cast<double>(p[1])};
    }
    LD_INLINE unsigned below(Vec a, Vec b) { return (a[0] < b[0]) | (a[1] < b[1]) << 1; }

    LD_INLINE void narrow(Vec v, int32_t* p) {
        p[0] = static_cast<int32_t>(v[0]);
        p[1] = static_cast<int32_t>(v[1]);
    }

    LD_INLINE Points<Vec> transpose(const double* const* rows) {
        const double *a = rows[0], *b = rows[1];
        return {Vec{a[0], b[0]}, Vec{a[1], b[1]}, Vec{a[2], b[2]}, Vec{a[3], b[3]}};
    }

    LD_INLINE void untranspose(const Points<Vec>& p, Row* rows) {
        rows[0] = row_of(p.x[0], p.y[0], p.z[0], p.species[0]);
        rows[1] = row_of(p.x[1], p.y[1], p.z[1], p.species[1]);
    }

    LD_INLINE int keep(unsigned bits, Indices indices, void* out) {
        const Indices packed = {bits & 1 ? indices[0] : indices[1], indices[1]};
        __builtin_memcpy(out, &packed, sizeof packed);
        return (bits & 1) + (bits >> 1);
    }
};

#if LD_SIMD_WIDTH >= 4
template <>
struct Vectors<4> {
    typedef double Vec __attribute__((vector_size(32)));
    typedef int32_t Indices __attribute__((vector_size(16)));

    LD_INLINE Vec splat(double a) { return _mm256_set1_pd(a); }
    LD_INLINE Vec convert(const int32_t* p) { return _mm256_cvtepi32_pd(_mm_loadu_si128((const __m128i*)p)); }
    LD_INLINE void narrow(Vec v, int32_t* p) { _mm_storeu_si128((__m128i*)p, _mm256_cvttpd_epi32(v)); }
    LD_INLINE unsigned below(Vec a, Vec b) { return _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LT_OQ)); }

    LD_INLINE Vec join(const double* low, const double* high) {
        return _mm256_insertf128_pd(_mm256_castpd128_pd256(_mm_loadu_pd(low)), _mm_loadu_pd(high), 1);
    }

    LD_INLINE Points<Vec> transpose(const double* const* rows) {
        const Vec xy02 = join(rows[0], rows[2]), zs02 = join(rows[0] + 2, rows[2] + 2);
        const Vec xy13 = join(rows[1], rows[3]), zs13 = join(rows[1] + 2, rows[3] + 2);
        return {_mm256_unpacklo_pd(xy02, xy13), _mm256_unpackhi_pd(xy02, xy13),
                _mm256_unpacklo_pd(zs02, zs13), _mm256_unpackhi_pd(zs02, zs13)};
    }

    LD_INLINE void untranspose(const Points<Vec>& p, Row* rows) {
        const Vec xy02 = _mm256_unpacklo_pd(p.x, p.y), zs02 = _mm256_unpacklo_pd(p.z, p.species);
        const Vec xy13 = _mm256_unpackhi_pd(p.x, p.y), zs13 = _mm256_unpackhi_pd(p.z, p.species);
        rows[0] = _mm256_permute2f128_pd(xy02, zs02, 0x20);
        rows[1] = _mm256_permute2f128_pd(xy13, zs13, 0x20);
        rows[2] = _mm256_permute2f128_pd(xy02, zs02, 0x31);
        rows[3] = _mm256_permute2f128_pd(xy13, zs13, 0x31);
    }

    LD_INLINE int keep(unsigned bits, Indices indices, void* out) {
        static constexpr Indices set_bits[16] = {{0},    {0},       {1},       {0, 1},      {2},    {0, 2},
                                                 {1, 2}, {0, 1, 2}, {3},       {0, 3},      {1, 3}, {0, 1, 3},
                                                 {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
        _mm_storeu_ps((float*)out, _mm_permutevar_ps((__m128)indices, (__m128i)set_bits[bits]));
        return __builtin_popcount(bits);
    }
};
#endif

#if LD_SIMD_WIDTH >= 8
template <>
struct Vectors<8> {
    typedef double Vec __attribute__((vector_size(64)));
    typedef int32_t Indices __attribute__((vector_size(32)));

    LD_INLINE Vec splat(double a) { return _mm512_set1_pd(a); }
    LD_INLINE Vec convert(const int32_t* p) {
        return _mm512_cvtepi32_pd(_mm256_loadu_si256((const __m256i*)p));
    }
    LD_INLINE void narrow(Vec v, int32_t* p) { _mm256_storeu_si256((__m256i*)p, _mm512_cvttpd_epi32(v)); }
    LD_INLINE unsigned below(Vec a, Vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }

    LD_INLINE Vec join(const double* low, const double* high) {
        return _mm512_insertf64x4(_mm512_castpd256_pd512(_mm256_loadu_pd(low)), _mm256_loadu_pd(high), 1);
    }

    LD_INLINE Points<Vec> transpose(const double* const* rows) {
        const Vec p02 = join(rows[0], rows[2]), p13 = join(rows[1], rows[3]);
        const Vec p46 = join(rows[4], rows[6]), p57 = join(rows[5], rows[7]);
        const Vec xz_low = _mm512_unpacklo_pd(p02, p13), ys_low = _mm512_unpackhi_pd(p02, p13);
        const Vec xz_high = _mm512_unpacklo_pd(p46, p57), ys_high = _mm512_unpackhi_pd(p46, p57);
        return {_mm512_shuffle_f64x2(xz_low, xz_high, 0x88), _mm512_shuffle_f64x2(ys_low, ys_high, 0x88),
                _mm512_shuffle_f64x2(xz_low, xz_high, 0xdd), _mm512_shuffle_f64x2(ys_low, ys_high, 0xdd)};
    }

    LD_INLINE void split(Vec both, Row& low, Row& high) {
        low = _mm512_castpd512_pd256(both);
        high = _mm512_extractf64x4_pd(both, 1);
    }

    LD_INLINE void untranspose(const Points<Vec>& p, Row* rows) {
        const __m512i low = _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11);
        const __m512i high = _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15);
        const Vec xy_even = _mm512_unpacklo_pd(p.x, p.y), zs_even = _mm512_unpacklo_pd(p.z, p.species);
        const Vec xy_odd = _mm512_unpackhi_pd(p.x, p.y), zs_odd = _mm512_unpackhi_pd(p.z, p.species);
        split(_mm512_permutex2var_pd(xy_even, low, zs_even), rows[0], rows[2]);
        split(_mm512_permutex2var_pd(xy_odd, low, zs_odd), rows[1], rows[3]);
        split(_mm512_permutex2var_pd(xy_even, high, zs_even), rows[4], rows[6]);
        split(_mm512_permutex2var_pd(xy_odd, high, zs_odd), rows[5], rows[7]);
    }

    LD_INLINE int keep(unsigned bits, Indices indices, void* out) {
        // Compressing straight to memory is microcoded on Zen 4.
        _mm256_storeu_si256((__m256i*)out,
                            _mm256_mask_compress_epi32((__m256i)indices, bits, (__m256i)indices));
        return __builtin_popcount(bits);
    }
};
#endif

// A register of 32-bit numbers, for the search.
constexpr int tick_lanes = 2 * LD_SIMD_WIDTH;
typedef uint32_t Ticks __attribute__((vector_size(4 * tick_lanes)));
typedef int32_t SignedTicks __attribute__((vector_size(4 * tick_lanes)));
typedef float Floats __attribute__((vector_size(4 * tick_lanes)));

#if LD_SIMD_WIDTH == 8
LD_INLINE unsigned below(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }

LD_INLINE unsigned lanes_below_except(SignedTicks a, int32_t end, int32_t except) {
    const __mmask16 before = _mm512_cmplt_epi32_mask((__m512i)a, _mm512_set1_epi32(end));
    return _mm512_mask_cmpneq_epi32_mask(before, (__m512i)a, _mm512_set1_epi32(except));
}

LD_INLINE int keep(unsigned bits, SignedTicks indices, int32_t* out) {
    _mm512_storeu_si512(out, _mm512_mask_compress_epi32((__m512i)indices, bits, (__m512i)indices));
    return __builtin_popcount(bits);
}
#elif LD_SIMD_WIDTH == 4
LD_INLINE unsigned below(Floats a, Floats b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LT_OQ)); }

LD_INLINE unsigned lanes_below_except(SignedTicks a, int32_t end, int32_t except) {
    return _mm256_movemask_ps((__m256)((a < end) & (a != except)));
}

LD_INLINE int keep(unsigned bits, SignedTicks indices, int32_t* out) {
    using Half = Vectors<4>::Indices;
    const int count = Vectors<4>::keep(bits & 15, (Half)_mm256_castsi256_si128((__m256i)indices), out);
    return count +
           Vectors<4>::keep(bits >> 4 & 15, (Half)_mm256_extracti128_si256((__m256i)indices, 1), out + count);
}
#else
LD_INLINE unsigned bits_of(SignedTicks mask) {
    const SignedTicks bits = mask & SignedTicks{1, 2, 4, 8};
    return bits[0] | bits[1] | bits[2] | bits[3];
}

LD_INLINE unsigned below(Floats a, Floats b) { return bits_of(a < b); }

LD_INLINE unsigned lanes_below_except(SignedTicks a, int32_t end, int32_t except) {
    return bits_of((a < end) & (a != except));
}

LD_INLINE int keep(unsigned bits, SignedTicks indices, int32_t* out) {
    int count = 0;
    LD_UNROLL for (int l = 0; l < tick_lanes; ++l) {
        out[count] = indices[l];
        count += bits >> l & 1;
    }
    return count;
}
#endif

}  // namespace
}  // namespace ld
