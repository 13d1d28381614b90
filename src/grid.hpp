// The bins of one structure. Coordinates are distances along the normals of the lattice's faces, so two
// points within reach of each other differ by less than the reach in each.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "lattice.hpp"
#include "simd.hpp"

namespace ld {

class Grid {
public:
    // For `count` points in the box [low, high]. coordinates(axis) lists theirs, and is called only
    // if the box is mostly empty. There are O(count) bins, however large the box.
    void plan(const Vector& low, const Vector& high, double reach, int64_t count,
              const std::function<std::vector<double>(int)>& coordinates);

    int32_t bin(const Vector& point) const {
        return origin_ + index(0, point[0]) * strides_[0] + index(1, point[1]) * strides_[1] +
               index(2, point[2]);
    }

    int64_t size = 0;  // With a rim of empty bins, so that the stencil never leaves the grid.
    Stencil stencil{};

    // Numbers the bins from `first`, to share one array with other grids.
    void shift(int32_t first) { origin_ += first; }

private:
    int32_t index(int axis, double coordinate) const {
        if (uneven_) {
            const std::vector<double>& edges = edges_[axis];
            return static_cast<int32_t>(std::upper_bound(edges.begin(), edges.end(), coordinate) -
                                        edges.begin());
        }
        const double index = (coordinate - low_[axis]) * scale_[axis];
        return static_cast<int32_t>(std::min(std::max(index, 0.0), counts_[axis] - 1.0));
    }

    void lay_out(int slices);

    bool uneven_ = false;
    Vector low_{}, scale_{};
    std::vector<double> edges_[3];
    int32_t counts_[3] = {}, strides_[2] = {}, origin_ = 0;
};

}  // namespace ld
