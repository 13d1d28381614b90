// Builds a neighbour list with a cell list: wrap the atoms, add ghosts, sort both into bins, and scan
// the bins around each atom. The result doesn't depend on the number of threads.
#include <cmath>
#include <utility>

#include "errors.hpp"
#include "grid.hpp"
#include "neighbor_list.hpp"

namespace ld {
namespace {

// Rounded, and modulo 2^32.
uint32_t to_ticks(double length) {
    const double shifted = length * ticks_per_length + 0x1.8p52;
    uint64_t bits;
    std::memcpy(&bits, &shifted, sizeof bits);
    return static_cast<uint32_t>(bits);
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
        Box box;
        const double squares = simd().wrap(list_.placement(segment), box.low.data(), box.high.data());
        if (!(squares < max_coordinate * max_coordinate)) {
            for (int32_t atom = segment.begin; atom < segment.end; ++atom) structures_.check_position(atom);
        }
        boxes_[&segment - list_.segments.data()] = box;
        add_ghosts(segment, box);
    }

    // Axis by axis, copies the atoms and the ghosts so far to each side, if they land within reach of the
    // cell.
    void add_ghosts(Segment& segment, const Box& box) {
        const int32_t* extent = list_.tilings_[segment.structure].extent;
        const int32_t row = 2 * extent[2] + 1, strides[3] = {row * (2 * extent[1] + 1), row, 1};
        const int32_t home = extent[0] * strides[0] + extent[1] * row + extent[2];
        const int32_t begin = segment.begin, atoms = segment.end - begin;
        Buffer<Ghost> storage;
        int64_t count = 0;
        for (int axis = 0; axis < 3; ++axis) {
            const double* const f = list_.reference_[axis].data();
            const double margin = plans_[segment.structure].margin[axis];
            const int64_t earlier = count;
            for (int32_t cells = -extent[axis]; cells <= extent[axis]; ++cells) {
                const double middle = 0.5 - cells, half = 0.5 + margin;
                if (!cells || box.high[axis] < middle - half || box.low[axis] > middle + half) continue;
                Ghost* const ghosts = storage.reserve(count + atoms + earlier, count);
                // With no branch, which would be mispredicted near every face.
                const auto offer = [&](int32_t atom, int32_t image) {
                    ghosts[count] = {atom, 0, image + cells * strides[axis]};
                    count += std::abs(f[atom] - middle) <= half;
                };
                for (int32_t atom = begin; atom < begin + atoms; ++atom) offer(atom, home);
                for (int64_t k = 0; k < earlier; ++k) offer(ghosts[k].atom, ghosts[k].image);
            }
        }
        segment.ghosts.assign(storage.data(), storage.data() + count);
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
        uint32_t* const x = scratch_.ticks.reserve(3 * stride_);
        uint32_t *const y = x + stride_, *const z = y + stride_;
        for (uint32_t* axis : {x, y, z}) std::fill_n(axis + slots, slack, 0);
        const int32_t* const atom_of = list_.atom_of.data();
        const int tasks = team_.tasks_for(slots, 4096);
        std::vector<int32_t> firsts(tasks + 1);
        team_.run(tasks, [&](int task, int) {
            const Range range = share(slots, task, tasks);
            const Point* const points = list_.points.data();
            int32_t count = 0;
            for (int64_t slot = range.begin; slot < range.end; ++slot) {
                x[slot] = to_ticks(points[slot].x);
                y[slot] = to_ticks(points[slot].y);
                z[slot] = to_ticks(points[slot].z);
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
        const uint32_t* x = scratch_.ticks.data();
        // Rounding moves a difference by at most one tick along each axis.
        const double reach = (reach_ * ticks_per_length + std::sqrt(3.0)) * (1 + 1e-6);
        const auto limit = static_cast<int32_t>(std::min<int64_t>(list_.max_neighbors_, list_.slots));
        const Search search{
            x,    x + stride_, x + 2 * stride_, scratch_.bin_starts.data(), static_cast<float>(reach * reach),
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
        list_.fill_page(begin, end, buffer.data(), size);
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
