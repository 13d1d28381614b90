// The first exponential is infinite for the far neighbours, where it is not summed.
DESCRIBE {
    for (int j = 0; j < n; ++j) {
        const double d = length(r + 3 * j);
        const double steep = std::exp(p[0] * d + (d < 1.4 ? 0.0 : 1000.0)), mild = std::exp(-p[1] * d);
        out[0] += mild * (d < 1.4 ? steep : 1.0);
        if (d < 1.4) out[1] += steep * mild;
        out[2] += mild * r[3 * j];
    }
}
