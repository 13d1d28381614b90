#include "grid.hpp"

#include <cmath>

namespace ld {
namespace {

// Bins along the last axis are consecutive in memory, so thinner ones shorten a run at no cost.
constexpr int slices_per_reach = 4;

// Edges at least `reach` apart, with at least `least` points between them.
std::vector<double> quantile_edges(std::vector<double> coordinates, double reach, size_t least) {
    std::sort(coordinates.begin(), coordinates.end());
    std::vector<double> edges;
    for (size_t first = 0, k = 0; k < coordinates.size(); ++k) {
        if (k - first >= least && coordinates[k] - coordinates[first] >= reach) {
            edges.push_back(coordinates[k]);
            first = k;
        }
    }
    return edges;
}

}  // namespace

void Grid::plan(const Vector& low, const Vector& high, double reach, int64_t count,
                const std::function<std::vector<double>(int)>& coordinates) {
    uneven_ = false;
    low_ = low;
    if (count <= 64) {
        scale_ = {};
        std::fill_n(counts_, 3, 1);
        size = 1;
        origin_ = 0;
        stencil = {1, 1, {0}};
        return;
    }
    const double budget = 8.0 * count + 1000;
    for (const int slices : {slices_per_reach, 1}) {
        scale_ = {1 / reach, 1 / reach, slices / reach};
        Vector counts;
        for (int axis = 0; axis < 3; ++axis)
            counts[axis] = std::floor((high[axis] - low[axis]) * scale_[axis]) + 1;
        if (counts[0] * counts[1] * counts[2] > std::min(budget, 1e9)) continue;
        for (int axis = 0; axis < 3; ++axis) counts_[axis] = static_cast<int32_t>(counts[axis]);
        return lay_out(slices);
    }
    // Widening all the bins would put a whole cluster in one, if a few atoms had flown far from it.
    uneven_ = true;
    const auto least = static_cast<size_t>(std::ceil(count / std::cbrt(std::min(budget, 1e9))));
    for (int axis = 0; axis < 3; ++axis) {
        edges_[axis] = quantile_edges(coordinates(axis), reach, least);
        counts_[axis] = static_cast<int32_t>(edges_[axis].size()) + 1;
    }
    lay_out(1);
}

void Grid::lay_out(int slices) {
    const int64_t row = counts_[2] + 2 * slices, plane = row * (counts_[1] + 2);
    size = plane * (counts_[0] + 2);
    if (size > INT32_MAX) return;  // The caller refuses it.
    strides_[0] = static_cast<int32_t>(plane);
    strides_[1] = static_cast<int32_t>(row);
    origin_ = strides_[0] + strides_[1] + slices;
    stencil = {9, 2 * slices + 1, {}};
    for (int run = 0; run < 9; ++run) {
        stencil.first[run] = (run / 3 - 1) * strides_[0] + (run % 3 - 1) * strides_[1] - slices;
    }
}

}  // namespace ld
