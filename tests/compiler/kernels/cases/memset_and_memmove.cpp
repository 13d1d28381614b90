ENERGY {
    double a[3 * n + 2], e = 0;
    for (int round = 0; round < 2 + center; ++round) {
        std::memset(a, 0, sizeof a);
        std::memcpy(a, r, 24 * n);
        a[3 * n] += p[round];
        std::memmove(a + 1, a, 8 * (3 * n + 1));
        for (int k = 0; k <= 3 * n; ++k) e += a[k] * a[k + 1] * (k + round);
    }
    return e;
}
