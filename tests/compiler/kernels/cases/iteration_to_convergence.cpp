ENERGY {
    double e = 1;
    for (int j = 0; j < n; ++j) {
        double d = length(r + 3 * j) * p[1], x = d + 1, step;
        do {
            step = (x * x * x - d) / (3 * x * x);
            x -= step;
        } while (std::fabs(step) > 1e-14);
        e *= x;
    }
    return e;
}
