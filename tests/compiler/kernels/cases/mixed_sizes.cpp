// Small structs move as 64-bit integers, and the pointer to a row goes through memory.
struct Pair {
    short weight, species;
    int index;
};

ENERGY {
    Pair pairs[n + 1];
    double first[3] = {p[0], 1, 2}, second[3] = {p[1], p[2], 3};
    double* rows[n + 1];
    for (int j = 0; j < n; ++j) {
        pairs[j] = {short(j + 1), short(species[j]), j};
        rows[j] = r[3 * j] > 0 ? first : second;
    }
    std::reverse(pairs, pairs + n);
    double e = 0;
    for (int j = 0; j < n; ++j) {
        rows[j][pairs[j].species] *= r[3 * pairs[j].index + 1];
        e += pairs[j].weight * rows[n - 1 - j][j % 3];
    }
    return e;
}
