ENERGY {
    double e = 0;
    for (int j = 0; j < n; ++j) {
        double zeta = 0;
        for (int k = 0; k < n; ++k)
            if (k != j) zeta += std::exp(p[3] * (length(r + 3 * j) - length(r + 3 * k)));
        e += std::pow(1 + std::pow(zeta, p[0]), -0.5 / p[0]) * p[species[j] + 2 * center] / length(r + 3 * j);
    }
    return 0.5 * e;
}
