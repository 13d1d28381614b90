// A lane that leaves the loop early keeps a block that the other lanes go on to change, and then free.
ENERGY {
    std::vector<double> items;
    for (int i = 0; i < n * n; ++i) {
        items.push_back(p[0] * r[i % n]);
        items[0] = 0.5 * items[0] + items.back();
    }
    double e = 0;
    for (double item : items) e += item * item;
    return e;
}
