"""Hand-written SIMD code, against its own values at nearby points."""

import numpy as np
import pytest

from libdescriptor import ad
from libdescriptor.compiler.backend.target import host_target

SOURCE = """#include <immintrin.h>
void mixed(const double* x, double* y) {
    const __m256d a = _mm256_loadu_pd(x), b = _mm256_loadu_pd(x + 4), sign = _mm256_set1_pd(-0.0);
    const __m256d parts[] = {
        _mm256_hadd_pd(a, b), _mm256_hsub_pd(a, b), _mm256_addsub_pd(a, b), _mm256_fmaddsub_pd(a, b, a),
        _mm256_min_pd(a, b), _mm256_blendv_pd(a, b, _mm256_mul_pd(a, b)),
        _mm256_andnot_pd(sign, a), _mm256_or_pd(sign, a), _mm256_xor_pd(sign, b),
        _mm256_xor_pd(a, _mm256_and_pd(sign, b)),
        _mm256_or_pd(_mm256_andnot_pd(sign, a), _mm256_and_pd(sign, b)),
        _mm256_set_m128d(_mm_max_sd(_mm_loadu_pd(x), _mm_loadu_pd(x + 2)), _mm_setzero_pd())};
    for (int i = 0; i < 12; i++) _mm256_storeu_pd(y + 4 * i, parts[i]);
    for (int i = 0; i < 8; i++) y[48 + i] = x[i] * y[47 - i];
#ifdef __AVX512F__
    const __m256i places = _mm256_setr_epi32(3, 1, 0, 2, 7, 6, 4, 5);
    _mm512_i32scatter_pd(y + 48, places, _mm512_i32gather_pd(_mm256_add_epi32(places, places), y, 8), 8);
#endif
}"""


@pytest.mark.skipif(not host_target().has_avx2, reason="needs a CPU with AVX2")
def test_intrinsics_and_masks_on_signs(tmp_path):
    (tmp_path / "simd.c").write_text(SOURCE)
    mixed = ad.load(tmp_path / "simd.c", flags="-march=native").mixed
    rng, y = np.random.default_rng(0), np.zeros(56)
    for x, tangent in rng.normal(size=(4, 2, 8)):
        ahead, behind = (ad.evaluate(mixed)(x + step * tangent, y) for step in (1e-6, -1e-6))
        np.testing.assert_allclose(ad.jvp(mixed)(x, y, tangent), (ahead - behind) / 2e-6, atol=1e-8)
