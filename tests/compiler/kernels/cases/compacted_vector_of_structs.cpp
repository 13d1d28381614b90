struct Leg {
    double x, y, z, d, g;
    int s;
};
ENERGY {
    std::vector<Leg> a(n);
    int m = 0;
    double e = 0;
    for (int j = 0; j < n; ++j) {
        double d = length(r + 3 * j);
        if (d >= p[4]) continue;
        a[m++] = {r[3 * j], r[3 * j + 1], r[3 * j + 2], d, std::exp(p[0] / (d - p[4])), species[j]};
    }
    for (int j = 0; j < m; ++j)
        for (int k = j + 1; k < m; ++k) {
            double c = (a[j].x * a[k].x + a[j].y * a[k].y + a[j].z * a[k].z) / (a[j].d * a[k].d) +
                       p[a[j].s + a[k].s];
            e += c * c * a[j].g * a[k].g;
        }
    return e;
}
