struct Item {
    double d;
    int s;
    float w;
};
ENERGY {
    std::vector<Item> items;
    for (int j = 0; j < n; ++j)
        if (r[3 * j] > -0.9) items.push_back({length(r + 3 * j) * p[0], species[j], 0.5f * j});
    double e = 0;
    for (const Item& a : items) {
        std::vector<double> v(items.size(), a.d);
        for (size_t k = 0; k < v.size(); ++k) v.at(k) *= items[k].d + a.w;
        e += std::accumulate(v.begin(), v.end(), p[a.s]);
    }
    return e;
}
