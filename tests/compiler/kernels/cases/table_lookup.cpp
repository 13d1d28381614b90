static const int order[6] = {3, 1, 4, 0, 5, 2};
ENERGY {
    double rho = 0;
    for (int j = 0; j < n; ++j) {
        double d = length(r + 3 * j);
        int k = std::min(int(d), 2);
        double t = d - k;
        switch (species[j] + k) {
            case 0:
                rho += p[order[j % 6]] * t;
                break;
            case 1:
                rho -= t * t;
                [[fallthrough]];
            default:
                rho += p[k] + t * (p[k + 1] + t * (p[k + 2] + t * p[k + 3]));
        }
    }
    return -std::sqrt(rho * rho + 1);
}
