// A three-body kernel as a user writes it, with no thought of lanes: it copies the neighbours that
// matter into a std::vector. It is Stillinger-Weber again, so that its forces can be checked.
// The benchmark gives it a cutoff beyond a sigma, so the condition differs from lane to lane.
#include <cmath>
#include <vector>

struct Bond {
    double x, y, z, g;
};

extern "C" double energy(int n, const double* r, const int*, int, const double* p) {
    const double epsilon = p[0], sigma = p[1], cut = p[2] * sigma, lambda = p[3], gamma = p[4], cos0 = p[5];
    const double A = p[6], B = p[7];
#ifdef PUSH_BACK
    std::vector<Bond> a;
#else
    std::vector<Bond> a(n);
#endif
    int m = 0;
    double e = 0;
    for (int j = 0; j < n; j++) {
        double x = r[3 * j], y = r[3 * j + 1], z = r[3 * j + 2];
        double d = std::sqrt(x * x + y * y + z * z);
        if (d < cut) {
            e += 0.5 * A * epsilon * (B * std::pow(sigma / d, 4) - 1) * std::exp(sigma / (d - cut));
            const Bond bond{x / d, y / d, z / d, std::exp(gamma * sigma / (d - cut))};
#ifdef PUSH_BACK
            a.push_back(bond);
#else
            a[m] = bond;
#endif
            ++m;
        }
    }
    for (int j = 0; j < m; j++) {
        for (int k = j + 1; k < m; k++) {
            double c = a[j].x * a[k].x + a[j].y * a[k].y + a[j].z * a[k].z - cos0;
            e += lambda * epsilon * c * c * a[j].g * a[k].g;
        }
    }
    return e;
}
