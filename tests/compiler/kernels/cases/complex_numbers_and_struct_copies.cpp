struct Best {
    double d, x;
    int j;
};
DESCRIBE {
    std::complex<double> q = 0;
    Best all[n + 1];
    all[0] = {9, p[0], -1};
    for (int j = 0; j < n; ++j) {
        std::complex<double> z(r[3 * j], r[3 * j + 1]);
        q += z * z * z / std::abs(z);
        int k = j + 1;
        Best now = {length(r + 3 * j), r[3 * j + 2], j};
        for (; k > 0 && all[k - 1].d > now.d; --k) all[k] = all[k - 1];
        all[k] = now;
    }
    out[0] = std::norm(q);
    out[1] = all[0].d * all[0].x;
    out[2] = all[n / 2].x * p[1] * all[n / 2].j;
}
