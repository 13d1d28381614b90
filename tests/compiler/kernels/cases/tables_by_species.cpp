ENERGY {
    double e = 0;
    for (int j = 0; j < n; ++j) {
        const double d = length(r + 3 * j);
        e += std::pow(d, p[2 + 3 * species[j]]) + std::pow(d, species[j] ? p[2] : 2 * p[2] - 2);
        if (species[j] > 0) e += d * p[40 * species[j] - 40];
        for (int k = 0; k < j; ++k) e += p[center + 2 * species[j] + species[k]] * r[3 * k] / d;
    }
    return e;
}
