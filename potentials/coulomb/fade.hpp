// Falls from 1 at t = 0 to 0 at t = 1, with two continuous derivatives. For t up to 1.
#pragma once

inline double fade(double t) {
    const double u = t > 0 ? t : 0;
    return 1 - u * u * u * (10 - u * (15 - 6 * u));
}
