#pragma once

// c[0] + c[1] t + ..., for an even count. Its two halves are summed apart, so that they overlap in time.
template <int count>
inline double series(const double (&c)[count], double t) {
    double even = c[count - 2], odd = c[count - 1];
#pragma unroll
    for (int k = count - 4; k >= 0; k -= 2) even = even * (t * t) + c[k], odd = odd * (t * t) + c[k + 1];
    return even + t * odd;
}
