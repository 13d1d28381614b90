ENERGY {
    if (n == 0) return p[0] * p[1];
    double e = 0;
    for (int j = 0; j < n; ++j) {
        double d = length(r + 3 * j);
        if (d < 0.8) return e * d;
        for (int k = 0; k < n; ++k) {
            if (k == j) continue;
            if (r[3 * k] > 1.2) break;
            e += p[2] * r[3 * k + 1] / d;
        }
        if (e > 3) break;
    }
    return std::sin(e);
}
