// The first root can run ahead of its loop. The second reads what the iteration before it wrote.
ENERGY {
    double scale[n + 1], e = 0;
    scale[0] = p[1];
    for (int j = 0; j < n; ++j) {
        const double d = length(r + 3 * j), t = std::sqrt(scale[j]) / (1 + d);
        e += std::exp(-p[0] / d) * std::cos(t) * p[species[j]];
        scale[j + 1] = scale[j / 2] + std::sqrt(scale[j / 3]) * std::exp(-t);
    }
    return e;
}
