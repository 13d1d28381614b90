DESCRIBE {
    double a[n + 1], h[4] = {1, p[0], 0, 0};
    for (int j = 0; j <= n; ++j) a[j] = p[1];
    for (int round = 0; round < 2 + center; ++round)
        for (int j = 0; j < n; ++j) {
            a[j + 1] = std::sin(a[j] * r[3 * j] + a[j + 1]);
            h[(j + species[j]) % 4] *= a[j];
        }
    for (int j = 0; j < n; ++j) {
        out[species[j]] += a[j] * h[j % 4];
        out[2] = out[2] * 0.5 + r[3 * j + 2] * a[j];
    }
    out[0] *= p[2];
}
