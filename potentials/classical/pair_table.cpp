// A pair potential from tables of energies: the cubic spline through each, with given slopes at its ends.
// Energies in eV, lengths in angstrom. There are TABLES tables with KNOTS knots in all, one table after another.
// The knots may lie anywhere, so each table has BINS even bins for each knot, which say where a search starts.
#include "kernel.hpp"

using namespace ld;

constexpr int S = LD_SPECIES, BINS = 2;

struct Table {
    double first, count, inner_slope, outer_slope;
};

struct Parameters {
    double energy[KNOTS], cutoff[S][S];
    double r[KNOTS], table_of[S][S];  // A pair with no table has -1.
    Table tables[TABLES];
};

struct Interval {
    double left, right, c0, c1, c2, c3;
};

struct Range {
    double inner, bins_per_length, first_bin;
};

struct Model {
    Range ranges[S][S];
    Interval intervals[KNOTS];
    double starts[BINS * KNOTS];
    double slope[KNOTS], coupling[KNOTS];  // Room for `prepare`.
};

extern "C" void cutoffs(const double* parameters, double* reach) {
    const Parameters& p = view<Parameters>(parameters);
    for (int a = 0; a < S; ++a) {
        for (int b = 0; b < S; ++b) {
            const int t = int(p.table_of[a][b]);
            const double end = t < 0 ? 0.0 : p.r[int(p.tables[t].first + p.tables[t].count) - 1];
            LD_REQUIRE(p.cutoff[a][b] >= 0 && p.cutoff[a][b] <= end, "a cutoff must lie within its table");
            reach[a * S + b] = p.cutoff[a][b];
        }
    }
}

// The slopes that make the curvature continuous solve a tridiagonal system.
static void spline(const Parameters& p, const Table& table, Model& model) {
    const int first = int(table.first), last = first + int(table.count) - 1;
    const double *r = p.r, *e = p.energy;
    double *slope = model.slope, *coupling = model.coupling;
    slope[first] = table.inner_slope;
    coupling[first] = 0;
    for (int k = first + 1; k < last; ++k) {
        const double below = 1 / (r[k] - r[k - 1]), above = 1 / (r[k + 1] - r[k]);
        const double pivot = 2 * (below + above) - below * coupling[k - 1];
        const double rise = 3 * ((e[k] - e[k - 1]) * square(below) + (e[k + 1] - e[k]) * square(above));
        coupling[k] = above / pivot;
        slope[k] = (rise - below * slope[k - 1]) / pivot;
    }
    double right = table.outer_slope;
    for (int k = last - 1; k >= first; --k) {
        const double left = slope[k] - coupling[k] * right, h = r[k + 1] - r[k], mean = (e[k + 1] - e[k]) / h;
        model.intervals[k] = {r[k], k == last - 1 ? 2 * r[last] : r[k + 1], e[k], left,
                              (3 * mean - 2 * left - right) / h, (left + right - 2 * mean) / (h * h)};
        right = left;
    }
}

static Range binned(const Parameters& p, const Table& table) {
    const int first = int(table.first), last = first + int(table.count) - 1;
    return {p.r[first], (BINS * table.count - 1) / (p.r[last] - p.r[first]), BINS * table.first};
}

extern "C" const int derived_size = size_in_doubles<Model>;

extern "C" void prepare(const double* parameters, double* derived) {
    const Parameters& p = view<Parameters>(parameters);
    Model& model = view<Model>(derived);
    for (const Table& table : p.tables) {
        spline(p, table, model);
        const Range range = binned(p, table);
        const int first = int(table.first), count = int(table.count);
        for (int bin = 0, k = first; bin < BINS * count; ++bin) {
            while (k < first + count - 2 && (p.r[k + 1] - range.inner) * range.bins_per_length <= bin) ++k;
            model.starts[BINS * first + bin] = k;
        }
    }
    for (int a = 0; a < S; ++a)
        for (int b = 0; b < S; ++b) model.ranges[a][b] = binned(p, p.tables[int(std::fmax(p.table_of[a][b], 0.0))]);
}

static double pair(double r, int a, int b, const double* parameters) {
    const Model& model = view<Model>(parameters);
    const Range& range = model.ranges[a][b];
    if (r < range.inner) throw "two atoms are closer than the first distance of their table";
    int k = int(model.starts[int(range.first_bin + (r - range.inner) * range.bins_per_length)]);
    while (r >= model.intervals[k].right) ++k;
    const Interval& x = model.intervals[k];
    const double t = r - x.left;
    return x.c0 + t * (x.c1 + t * (x.c2 + t * x.c3));
}

#include "pair.hpp"
