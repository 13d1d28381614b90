// Builds a neighbour list with a cell list: wrap the atoms, add ghosts, sort both into bins, and scan
// the bins around each atom. The result doesn't depend on the number of threads.
#include <cmath>
#include <utility>

#include "errors.hpp"
#include "grid.hpp"
#include "neighbor_list.hpp"

namespace ld {
namespace {

// std::floor is a library call on baseline x86-64.
int64_t floor_to_integer(double x) {
    const auto truncated = static_cast<int64_t>(x);
    return truncated - (x < static_cast<double>(truncated));
}

[[noreturn]] void refuse_size() {
    throw InputError("one call takes at most " + std::to_string(max_slots) +
                     " atoms, periodic copies included");
}

}  // namespace

class Builder {
public:
    Builder(NeighborList& list, double reach, Team& team, SearchScratch& scratch)
        : list_(list),
          structures_(list.structures),
          reach_(reach),
          team_(team),
          scratch_(scratch),
          plans_(structures_.count()),
          boxes_(list.segments.size()) {}

    void build() {
        list_.tilings_.resize(structures_.count());
        for (int32_t s = 0; s < structures_.count(); ++s) tile(s);
        for (Buffer<double>& axis : list_.reference_) axis.reserve(structures_.atoms());
        list_.slot_of.reserve(structures_.atoms());
        list_.for_segments(team_, [&](Segment& segment) { wrap(segment); });
        team_.poll(0);
        plan_grids();
        list_.for_segments(team_, [&](Segment& segment) { find_bins(segment); });
        sort_into_slots();
        team_.poll(0);
        list_.points.reserve(list_.slots);
        list_.for_segments(team_, [&](Segment& segment) { list_.place(segment); });
        choose_centers();
        scan();
    }

private:
    using Segment = NeighborList::Segment;

    struct Plan {
        Vector height;                      // 1 for an open axis, whose fractional coordinate is in Å.
        Vector margin;                      // The reach as a fraction of the height. 0 for an open axis.
        std::vector<Vector> image_offsets;  // In the grid's coordinates.
        Grid grid;
    };

    struct Box {
        Vector low{HUGE_VAL, HUGE_VAL, HUGE_VAL}, high{-HUGE_VAL, -HUGE_VAL, -HUGE_VAL};

        void include(const Vector& lower, const Vector& upper) {
            for (int axis = 0; axis < 3; ++axis) {
                low[axis] = std::min(low[axis], lower[axis]);
                high[axis] = std::max(high[axis], upper[axis]);
            }
        }
    };

    [[noreturn]] void refuse_crowding(const std::string& finding) const {
        const double skin = list_.skin_;
        throw InputError(finding + " within " + show(std::round((reach_ - skin) * 1e4) / 1e4) + " Å" +
                         (skin > 0 ? " plus a skin of " + show(skin) + " Å" : "") + ", and the limit is " +
                         std::to_string(list_.max_neighbors_) +
                         ". Check the units: positions, cell and cutoff must be in Å (angstrom), not nm. "
                         "If they are right, raise max_neighbors");
    }

    // Refuses a cell that is far too small before its ghosts fill the memory. The scan makes the exact test.
    void check_density(int32_t s, const Lattice& lattice) const {
        constexpr double pi = 3.141592653589793;
        const double atoms = structures_.starts[s + 1] - structures_.starts[s];
        double own_images = 1;
        for (int axis = 0; axis < 3; ++axis) {
            if (lattice.periodic[axis]) own_images *= std::max(1.0, reach_ / lattice.height(axis));
        }
        const bool bulk = lattice.periodic == Periodic{true, true, true};
        const double by_volume =
            bulk ? atoms * 4 / 3 * pi * reach_ * reach_ * reach_ / volume(lattice.basis) : 0;
        const double estimate = std::max(by_volume, own_images);
        if (!(estimate <= 2.0 * list_.max_neighbors_ + 100)) {
            refuse_crowding(structures_.prefix(s) + "each atom has about " + show(std::round(estimate)) +
                            " neighbours");
        }
        if (own_images * atoms > max_slots) refuse_size();
    }

    void tile(int32_t s) {
        NeighborList::Tiling& tiling = list_.tilings_[s];
        Plan& plan = plans_[s];
        const Lattice& lattice = tiling.built =
            reduced_lattice(structures_.cells[s], structures_.periodic[s]);
        const bool empty = structures_.starts[s] == structures_.starts[s + 1];
        if (!empty) check_density(s, lattice);
        for (int axis = 0; axis < 3; ++axis) {
            const bool periodic = lattice.periodic[axis] && !empty;
            plan.height[axis] = periodic ? lattice.height(axis) : 1;
            plan.margin[axis] = periodic ? reach_ / plan.height[axis] : 0;
            tiling.extent[axis] = periodic ? static_cast<int32_t>(plan.margin[axis]) + 1 : 0;
        }
        tiling.set_lattice(lattice);
        const int32_t* extent = tiling.extent;
        plan.image_offsets.reserve(tiling.images.size());
        for (int i = -extent[0]; i <= extent[0]; ++i) {
            for (int j = -extent[1]; j <= extent[1]; ++j) {
                for (int k = -extent[2]; k <= extent[2]; ++k) {
                    plan.image_offsets.push_back(
                        {i * plan.height[0], j * plan.height[1], k * plan.height[2]});
                }
            }
        }
    }

    // Sets the atoms' references, and lists their ghosts.
    void wrap(Segment& segment) {
        const NeighborList::Tiling& tiling = list_.tilings_[segment.structure];
        const Matrix inverse = tiling.built.inverse;
        const Periodic periodic = tiling.built.periodic;
        const Vector margin = plans_[segment.structure].margin;
        Box box;
        segment.ghosts.clear();
        for (int32_t atom = segment.begin; atom < segment.end; ++atom) {
            const double* p = &structures_.positions[3 * int64_t{atom}];
            if (!(std::abs(p[0]) + std::abs(p[1]) + std::abs(p[2]) < max_coordinate))
                structures_.check_position(atom);
            Vector f;
            bool near_face = false;
#pragma GCC unroll 3
            for (int axis = 0; axis < 3; ++axis) {
                f[axis] = p[0] * inverse[0][axis] + p[1] * inverse[1][axis] + p[2] * inverse[2][axis];
                if (periodic[axis]) {
                    f[axis] -= static_cast<double>(floor_to_integer(f[axis]));
                    near_face |= std::abs(f[axis] - 0.5) >= 0.5 - margin[axis];
                }
                list_.reference_[axis][atom] = f[axis];
            }
            box.include(f, f);
            if (near_face) add_ghosts(segment, atom, f);
        }
        boxes_[&segment - list_.segments.data()] = box;
    }

    void add_ghosts(Segment& segment, int32_t atom, const Vector& f) {
        const int32_t* extent = list_.tilings_[segment.structure].extent;
        const Vector& margin = plans_[segment.structure].margin;
        int32_t first[3] = {}, last[3] = {};
        for (int axis = 0; axis < 3; ++axis) {
            if (!extent[axis]) continue;
            first[axis] = -std::min(static_cast<int32_t>(f[axis] + margin[axis]), extent[axis]);
            last[axis] = std::min(static_cast<int32_t>(1 - f[axis] + margin[axis]), extent[axis]);
        }
        const int32_t row = 2 * extent[2] + 1, plane = row * (2 * extent[1] + 1);
        const int32_t middle = extent[0] * plane + extent[1] * row + extent[2];
        for (int32_t i = first[0]; i <= last[0]; ++i) {
            for (int32_t j = first[1]; j <= last[1]; ++j) {
                for (int32_t k = first[2]; k <= last[2]; ++k) {
                    if (i | j | k) segment.ghosts.push_back({atom, 0, middle + i * plane + j * row + k});
                }
            }
        }
    }

    Vector grid_point(const Plan& plan, int32_t atom) const {
        const Buffer<double>* f = list_.reference_;
        return {f[0][atom] * plan.height[0], f[1][atom] * plan.height[1], f[2][atom] * plan.height[2]};
    }

    Vector grid_point(const Plan& plan, const Ghost& ghost) const {
        const Vector point = grid_point(plan, ghost.atom), &offset = plan.image_offsets[ghost.image];
        return {point[0] + offset[0], point[1] + offset[1], point[2] + offset[2]};
    }

    void plan_grids() {
        const std::vector<Segment>& segments = list_.segments;
        int64_t slots = 0;
        for (size_t begin = 0, end = 0; begin < segments.size(); begin = end) {
            const int32_t s = segments[begin].structure;
            Plan& plan = plans_[s];
            Box box;
            int64_t count = 0;
            for (; end < segments.size() && segments[end].structure == s; ++end) {
                box.include(boxes_[end].low, boxes_[end].high);
                count += segments[end].end - segments[end].begin + segments[end].ghosts.size();
            }
            // Ghosts beyond this box go in its outermost bins.
            for (int axis = 0; axis < 3; ++axis) {
                box.low[axis] = (box.low[axis] - plan.margin[axis]) * plan.height[axis];
                box.high[axis] = (box.high[axis] + plan.margin[axis]) * plan.height[axis];
            }
            plan.grid.plan(box.low, box.high, reach_, count, [&](int axis) {
                std::vector<double> coordinates;
                for (size_t k = begin; k < end; ++k) {
                    for (int32_t atom = segments[k].begin; atom < segments[k].end; ++atom) {
                        coordinates.push_back(grid_point(plan, atom)[axis]);
                    }
                    for (const Ghost& ghost : segments[k].ghosts)
                        coordinates.push_back(grid_point(plan, ghost)[axis]);
                }
                return coordinates;
            });
            slots += count;
            if (slots > max_slots || bins_ + plan.grid.size > max_slots) refuse_size();
            plan.grid.shift(static_cast<int32_t>(bins_));
            bins_ += plan.grid.size;
        }
        list_.slots = static_cast<int32_t>(slots);
    }

    // Until the sort, the fields for slots hold bins.
    void find_bins(Segment& segment) {
        const Plan& plan = plans_[segment.structure];
        for (int32_t atom = segment.begin; atom < segment.end; ++atom) {
            list_.slot_of[atom] = plan.grid.bin(grid_point(plan, atom));
        }
        for (Ghost& ghost : segment.ghosts) ghost.slot = plan.grid.bin(grid_point(plan, ghost));
    }

    // A stable counting sort. Each task has its own counts, so there are only a few tasks.
    void sort_into_slots() {
        const int tasks = std::min(team_.tasks_for(list_.slots, 4096), 4);
        int32_t* const cursors = scratch_.cursors.reserve(tasks * bins_);
        int32_t* const starts = scratch_.bin_starts.reserve(bins_ + 1);
        int32_t* const bin_of_slot = scratch_.bin_of_slot.reserve(list_.slots);
        int32_t* const atom_of = list_.atom_of.reserve(list_.slots);
        int32_t* const slot_of = list_.slot_of.data();
        const auto for_items = [&](int task, auto body) {
            const Range range = share(list_.segments.size(), task, tasks);
            for (int64_t k = range.begin; k < range.end; ++k) {
                Segment& segment = list_.segments[k];
                for (int32_t atom = segment.begin, end = segment.end; atom < end; ++atom)
                    body(slot_of[atom], atom);
                for (Ghost& ghost : segment.ghosts) body(ghost.slot, ~ghost.atom);
            }
        };
        team_.run(tasks, [&](int task, int) {
            int32_t* const counts = cursors + task * bins_;
            std::fill_n(counts, bins_, 0);
            for_items(task, [=](int32_t bin, int32_t) { ++counts[bin]; });
        });
        int32_t total = 0;
        for (int64_t bin = 0, bins = bins_; bin < bins; ++bin) {
            starts[bin] = total;
            for (int task = 0; task < tasks; ++task)
                total += std::exchange(cursors[task * bins + bin], total);
        }
        starts[bins_] = total;
        team_.run(tasks, [&](int task, int) {
            int32_t* const next = cursors + task * bins_;
            for_items(task, [=](int32_t& field, int32_t atom) {
                const int32_t bin = field, slot = next[bin]++;
                field = slot;
                atom_of[slot] = atom;
                bin_of_slot[slot] = bin;
            });
        });
    }

    // Also copies the points into one array per axis, which the scan reads in runs.
    void choose_centers() {
        const int32_t slots = list_.slots;
        list_.reserve_centers(list_.centers);
        stride_ = int64_t{slots} + slack;
        double* const x = scratch_.coordinates.reserve(3 * stride_);
        double *const y = x + stride_, *const z = y + stride_;
        for (double* axis : {x, y, z}) std::fill_n(axis + slots, slack, 0.0);
        const int32_t* const atom_of = list_.atom_of.data();
        const int tasks = team_.tasks_for(slots, 4096);
        std::vector<int32_t> firsts(tasks + 1);
        team_.run(tasks, [&](int task, int) {
            const Range range = share(slots, task, tasks);
            const Point* const points = list_.points.data();
            int32_t count = 0;
            for (int64_t slot = range.begin; slot < range.end; ++slot) {
                x[slot] = points[slot].x;
                y[slot] = points[slot].y;
                z[slot] = points[slot].z;
                count += atom_of[slot] >= 0;
            }
            firsts[task + 1] = count;
        });
        for (int task = 0; task < tasks; ++task) firsts[task + 1] += firsts[task];
        team_.run(tasks, [&](int task, int) {
            int32_t *center = &list_.center_slots[firsts[task]], *const end =
                                                                     &list_.center_slots[firsts[task + 1]];
            for (auto slot = static_cast<int32_t>(share(slots, task, tasks).begin); center != end; ++slot) {
                *center = slot;
                center += atom_of[slot] >= 0;
            }
        });
    }

    void scan() {
        const double* x = scratch_.coordinates.data();
        const auto limit = static_cast<int32_t>(std::min<int64_t>(list_.max_neighbors_, list_.slots));
        const Search search{x,    x + stride_, x + 2 * stride_, scratch_.bin_starts.data(), reach_ * reach_,
                            limit};
        const int tasks = team_.tasks_for(list_.centers, 256);
        if (scratch_.found.size() < static_cast<size_t>(tasks)) scratch_.found.resize(tasks);
        team_.run(tasks, [&](int task, int worker) {
            const Range range = share(list_.pages.size(), task, tasks);
            for (int64_t page = range.begin; page < range.end; ++page) {
                if (page % 16 == 15) team_.poll(worker);
                scan_page(static_cast<int32_t>(page), search, scratch_.found[worker]);
            }
        });
        list_.entries = 0;
        for (const NeighborList::Page& page : list_.pages) list_.entries += page.size;
    }

    void scan_page(int32_t page, const Search& search, Buffer<int32_t>& buffer) {
        const auto find = simd().search;
        const int32_t begin = page * NeighborList::page_size;
        const int32_t end = std::min(begin + NeighborList::page_size, list_.centers);
        int32_t s = list_.structure_of(begin);
        int64_t size = 0;
        for (int32_t c = begin; c < end; ++c) {
            while (c >= structures_.starts[s + 1]) ++s;
            const int32_t slot = list_.center_slots[c];
            int32_t* found = buffer.reserve(size + search.limit + search_overrun, size) + size;
            const int32_t count =
                find(search, plans_[s].grid.stencil, slot, scratch_.bin_of_slot[slot], found);
            if (count > search.limit)
                refuse_crowding(structures_.name(list_.atom_of[slot]) + " has too many neighbours");
            list_.counts[c] = count;
            size += count;
        }
        std::copy_n(buffer.data(), size, list_.pages[page].entries.reserve(size + slack));
        list_.close_page(begin, end);
    }

    NeighborList& list_;
    const Structures& structures_;
    const double reach_;
    Team& team_;
    SearchScratch& scratch_;
    std::vector<Plan> plans_;
    std::vector<Box> boxes_;  // [segment], in fractional coordinates.
    int64_t bins_ = 0, stride_ = 0;
};

void search_neighbors(NeighborList& list, double reach, Team& team, SearchScratch& scratch) {
    Builder(list, reach, team, scratch).build();
}

}  // namespace ld
