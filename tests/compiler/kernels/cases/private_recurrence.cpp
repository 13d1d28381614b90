DESCRIBE {
    double c[12] = {};
    for (int j = 0; j < n; ++j) {
        int top = 9 + center;
        double t[12], x = std::cos(length(r + 3 * j) * p[0]);
        t[0] = 1;
        t[1] = x;
        for (int k = 2; k < top; ++k) t[k] = 2 * x * t[k - 1] - t[k - 2];
        for (int k = 0; k < top; ++k) c[k] += t[k] * r[3 * j + k % 3];
    }
    for (int k = 0; k < 9; ++k) out[k % 3] += c[k] * c[k + 1];
}
