#include "neighbor_list.hpp"

#include <cmath>
#include <numeric>
#include <utility>

#include "errors.hpp"

namespace ld {

NeighborList::NeighborList() : given_(true) { give(0, nullptr, nullptr, 0, nullptr, nullptr); }

NeighborList::NeighborList(Structures given, double skin, int64_t max_neighbors)
    : structures(std::move(given)),
      centers(structures.atoms()),
      given_(false),
      skin_(skin),
      max_neighbors_(max_neighbors) {
    cut_segments();
}

void NeighborList::cut_segments() {
    constexpr int32_t length = 512;
    segments.clear();
    for (int32_t s = 0; s < structures.count(); ++s) {
        const int32_t end = structures.starts[s + 1];
        for (int32_t begin = structures.starts[s]; begin < end; begin += length) {
            segments.push_back({s, begin, std::min(begin + length, end), {}, {}});
        }
    }
}

void NeighborList::reserve_centers(int32_t count) {
    center_slots.reserve(count + 1);
    counts.reserve(count);
    listed.reserve(count);
    pages.resize((count + page_size - 1) / page_size);
}

// `found` joins the lists of centres [begin, end), whose slots and counts are set. It has `slack` to spare.
void NeighborList::fill_page(int32_t begin, int32_t end, int32_t* found, int64_t size) {
    Page& page = pages[begin / page_size];
    Link* at = page.entries.reserve(size + slack);
    int32_t low = INT32_MAX, high = 0;
    for (int32_t c = begin; c < end; at += counts[c++]) {
        listed[c] = at;
        low = std::min(low, center_slots[c]);
        high = std::max(high, center_slots[c]);
    }
    std::fill_n(found + size, slack, low);
    found[size] = high;
    page.size = size;
    page.slots = simd().link(found, size + slack, page.entries.data());
}

void NeighborList::give(int64_t atoms, const double* positions, const int32_t* species, int64_t center_count,
                        const int32_t* center_atoms, const std::function<Row(int32_t)>& fetch) {
    if (center_count > max_slots) throw InputError("there are too many centres for one call");
    // Should a check fail, what is left must be harmless to evaluate.
    centers = slots = 0;
    segments.clear();
    const auto size = static_cast<int32_t>(std::min(atoms, max_slots));
    const Matrix no_cell{};
    const Periodic open{};
    structures.assign(atoms, positions, species, 1, &size, &no_cell, &open);
    points.reserve(size);
    atom_of.reserve(size);
    slot_of.reserve(size);
    for (int32_t atom = 0; atom < size; ++atom) {
        const double* p = positions + 3 * int64_t{atom};
        points[atom] = {p[0], p[1], p[2], static_cast<double>(species[atom])};
        atom_of[atom] = slot_of[atom] = atom;
    }
    const auto refuse = [&](const char* what, int64_t index) {
        throw InputError(what + std::to_string(index) + " is not among the " + std::to_string(size) +
                         " atoms");
    };
    const auto count = static_cast<int32_t>(center_count);
    reserve_centers(count);
    entries = 0;
    Buffer<int32_t> found;
    for (int32_t begin = 0; begin < count; begin += page_size) {
        Page& page = pages[begin / page_size];
        const int32_t end = std::min(begin + page_size, count);
        int64_t total = 0;
        for (int32_t c = begin; c < end; ++c) {
            center_slots[c] = center_atoms[c];
            if (center_atoms[c] < 0 || center_atoms[c] >= size) refuse("centre ", center_atoms[c]);
            const Row row = fetch(c);
            if (row.count < 0)
                throw InputError(structures.name(center_atoms[c]) + " has a negative count of neighbours");
            std::copy_n(row.neighbors, row.count, found.reserve(total + row.count + slack, total) + total);
            total += counts[c] = row.count;
        }
        fill_page(begin, end, found.data(), total);
        if (page.slots.begin < 0) refuse("neighbour ", page.slots.begin);
        if (page.slots.end > size) refuse("neighbour ", page.slots.end - 1);
        entries += page.size;
    }
    cut_segments();
    slots = size;
    centers = count;
}

void NeighborList::Tiling::set_lattice(const Lattice& lattice) {
    current = lattice;
    images.clear();
    const Matrix& b = lattice.basis;
    for (int i = -extent[0]; i <= extent[0]; ++i) {
        for (int j = -extent[1]; j <= extent[1]; ++j) {
            for (int k = -extent[2]; k <= extent[2]; ++k) {
                const auto along = [&](int axis) { return i * b[0][axis] + j * b[1][axis] + k * b[2][axis]; };
                images.push_back({along(0), along(1), along(2), 0});
            }
        }
    }
}

Placement NeighborList::placement(const Segment& segment) {
    const Tiling& tiling = tilings_[segment.structure];
    const Lattice& lattice = tiling.current;
    const auto flag = [&](int axis) { return lattice.periodic[axis] ? 1.0 : 0.0; };
    return {segment.begin,
            segment.end,
            segment.end - (segment.end < structures.atoms()),
            structures.positions.data(),
            structures.species.data(),
            {reference_[0].data(), reference_[1].data(), reference_[2].data()},
            lattice.basis[0].data(),
            lattice.inverse[0].data(),
            {flag(0), flag(1), flag(2)},
            slot_of.data(),
            segment.ghosts.data(),
            static_cast<int64_t>(segment.ghosts.size()),
            tiling.images.data(),
            points.data()};
}

void NeighborList::place(Segment& segment) { simd().place(placement(segment), segment.largest); }

Vector NeighborList::shift_of(int32_t slot, int32_t structure) const {
    Vector shift{};
    if (given_) return shift;
    const Lattice& lattice = tilings_[structure].current;
    const double* p = &structures.positions[3 * int64_t{atom_in(slot)}];
    const Vector offset{points[slot].x - p[0], points[slot].y - p[1], points[slot].z - p[2]};
    for (int axis = 0; axis < 3; ++axis) {
        double cells = 0;
        for (int k = 0; k < 3; ++k) cells += offset[k] * lattice.inverse[k][axis];
        for (int k = 0; k < 3; ++k) shift[k] += std::round(cells) * lattice.combination[axis][k];
    }
    return shift;
}

void NeighborList::move(const double* positions, const Matrix* cells, Team& team) {
    if (given_) throw InputError("the atoms of a caller's neighbour list can't be moved: give a new list");
    const auto deformed = [&](int32_t s) { return cells && cells[s] != structures.cells[s]; };
    for (int32_t s = 0; s < structures.count(); ++s) {
        if (deformed(s)) structures.check_cell(s, cells[s]);
    }
    complete_ = -1;
    const bool built = reach_ >= 0;
    for (int32_t s = 0; s < structures.count(); ++s) {
        if (!deformed(s)) continue;
        structures.cells[s] = cells[s];
        if (built) tilings_[s].set_lattice(deformed_lattice(tilings_[s].built, cells[s]));
    }
    for_segments(team, [&](Segment& segment) {
        const int64_t begin = 3 * int64_t{segment.begin}, end = 3 * int64_t{segment.end};
        std::copy(positions + begin, positions + end, structures.positions.begin() + begin);
        if (built) place(segment);
    });
    if (!built) return;

    // An unlisted pair was at least reach_ apart. Since then the cell has shortened that vector by at most
    // its least stretch, and the two atoms that moved most have closed in.
    double complete = reach_;
    stretch_ = 1, drift_ = 0;
    for (auto segment = segments.begin(); segment != segments.end();) {
        const int32_t s = segment->structure;
        double first = 0, second = 0;
        for (; segment != segments.end() && segment->structure == s; ++segment) {
            second = std::max({second, std::min(first, segment->largest[0]), segment->largest[1]});
            first = std::max(first, segment->largest[0]);
        }
        const double stretch = least_stretch(tilings_[s].built, tilings_[s].current);
        complete = std::min(complete, stretch * reach_ - std::sqrt(first) - std::sqrt(second));
        stretch_ = std::min(stretch_, stretch);
        drift_ = std::max(drift_, std::sqrt(first) + std::sqrt(second));
    }
    complete_ = complete;
}

void NeighborList::update(double cutoff, Team& team, SearchScratch& scratch) {
    cutoff = std::max(cutoff, least_reach);
    // The extra covers rounding, so that with no skin an unmoved structure keeps its list.
    const double reach = (cutoff + skin_) * (1 + 1e-9) + 1e-5;
    const bool wasteful = reach < 0.8 * reach_;
    if (given_ || (cutoff + 1e-6 <= complete_ && !wasteful)) return;
    reach_ = complete_ = -1;
    stretch_ = 1, drift_ = 0;
    shells_.clear();
    for (Half& half : halves_) half.radius = -1;
    ordered_ = false;
    search_neighbors(*this, reach, team, scratch);
    reach_ = complete_ = reach;
    ++builds;
}

void NeighborList::add_shell(double cutoff, Team& team) {
    const double radius = (cutoff + skin_) * (1 + 1e-9) + 1e-5;
    const auto larger = std::find_if(shells_.begin(), shells_.end(),
                                     [=](const Shell& shell) { return shell.radius >= radius; });
    const bool unmoved = complete_ == reach_ && drift_ == 0;
    if (given_ || !unmoved || radius > 0.9 * (larger == shells_.end() ? reach_ : larger->radius)) return;
    const int32_t* const from = larger == shells_.begin() ? nullptr : std::prev(larger)->counts.data();
    const int32_t* const to = larger == shells_.end() ? counts.data() : larger->counts.data();
    Shell shell{radius, std::vector<int32_t>(centers)};
    const int tasks = team.tasks_for(entries, 16384);
    team.run(tasks, [&](int task, int) {
        const Range range = share(centers, task, tasks);
        for (int64_t c = range.begin; c < range.end; ++c) {
            const Point center = points[center_slots[c]];
            const auto is_near = [&](Link link) {
                const Point& p = points[slot_at(link)];
                const double x = p.x - center.x, y = p.y - center.y, z = p.z - center.z;
                return x * x + y * y + z * z < radius * radius;
            };
            Link* const row = const_cast<Link*>(listed[c]);
            const Link* const end = std::partition(row + (from ? from[c] : 0), row + to[c], is_near);
            shell.counts[c] = static_cast<int32_t>(end - row);
        }
    });
    shells_.insert(larger, std::move(shell));
}

void NeighborList::order_by_distance(double cutoff, Team& team) {
    if (given_ || std::exchange(ordered_, true)) return;
    // A list with no skin serves one call, so there only a long row repays this.
    const int32_t shortest = skin_ > 0 ? 2 : 48;
    constexpr int bins = 128;
    const double scale = bins / (cutoff * cutoff);
    const int tasks = team.tasks_for(entries, 16384);
    team.run(tasks, [&](int task, int) {
        std::vector<std::pair<Link, int32_t>> binned;
        const auto sort = [&](const Point& center, Link* row, int32_t count) {
            binned.resize(count);
            for (int32_t k = 0; k < count; ++k) {
                const Point& p = points[slot_at(row[k])];
                const double x = p.x - center.x, y = p.y - center.y, z = p.z - center.z;
                binned[k] = {row[k], static_cast<int32_t>(std::min(bins - 1.0, (x * x + y * y + z * z) * scale))};
            }
            if (count <= 12) {  // The same order, without a pass over all the bins.
                for (int32_t k = 0; k < count; ++k) {
                    int32_t place = 0;
                    for (int32_t i = 0; i < count; ++i) place += binned[i].second < binned[k].second + (i < k);
                    row[place] = binned[k].first;
                }
                return;
            }
            int32_t starts[bins + 1] = {};
            for (const auto& entry : binned) ++starts[entry.second + 1];
            std::partial_sum(starts, starts + bins, starts);
            for (const auto& [link, bin] : binned) row[starts[bin]++] = link;
        };
        const Range range = share(centers, task, tasks);
        for (int64_t c = range.begin; c < range.end; ++c) {
            Link* const row = const_cast<Link*>(listed[c]);
            int32_t done = 0;
            for (size_t shell = 0; shell <= shells_.size() && counts[c] >= shortest; ++shell) {
                const int32_t end = shell < shells_.size() ? shells_[shell].counts[c] : counts[c];
                sort(points[center_slots[c]], row + done, end - done);
                done = end;
            }
        }
    });
}

const NeighborList::Shell* NeighborList::shell_for(double cutoff) const {
    for (const Shell& shell : shells_) {
        if (cutoff + 1e-6 <= stretch_ * shell.radius - drift_) return &shell;
    }
    return nullptr;
}

const int32_t* NeighborList::counts_within(double cutoff) const {
    const Shell* const shell = shell_for(cutoff);
    return shell ? shell->counts.data() : counts.data();
}

const NeighborList::Half* NeighborList::find_half(double cutoff) const {
    const Shell* const shell = shell_for(cutoff);
    for (const Half& half : halves_) {
        if (half.radius == (shell ? shell->radius : HUGE_VAL)) return &half;
    }
    return nullptr;
}

const NeighborList::Half& NeighborList::half_within(double cutoff) const { return *find_half(cutoff); }

void NeighborList::add_half(double cutoff, Team& team) {
    if (find_half(cutoff)) return;
    // A centre keeps the neighbours that rank above its slot. A pair with a ghost is seen from its other end
    // with the opposite image, and the images are numbered symmetrically about the cell's own.
    std::vector<int32_t> ranks(slots);
    for_segments(team, [&](const Segment& segment) {
        const auto home = static_cast<int32_t>(tilings_[segment.structure].images.size() / 2);
        for (int32_t atom = segment.begin; atom < segment.end; ++atom) ranks[slot_of[atom]] = slot_of[atom];
        for (const Ghost& ghost : segment.ghosts) ranks[ghost.slot] = ghost.image > home ? INT32_MAX : -1;
    });
    const auto unused = std::find_if(halves_.begin(), halves_.end(), [](const Half& x) { return x.radius < 0; });
    Half& half = unused == halves_.end() ? halves_.emplace_back() : *unused;
    half.radius = -1;
    half.counts.resize(centers);
    half.listed.resize(centers);
    half.pages.resize(pages.size());
    const int32_t* const within = counts_within(cutoff);
    const int tasks = team.tasks_for(entries, 16384);
    team.run(tasks, [&](int task, int) {
        Buffer<Link> found;
        const int32_t* const rank = ranks.data();
        const Range range = share(pages.size(), task, tasks);
        for (int64_t page = range.begin; page < range.end; ++page) {
            const int64_t begin = page * page_size, end = std::min<int64_t>(begin + page_size, centers);
            Link* at = found.reserve(pages[page].size + slack);
            for (int64_t c = begin; c < end; ++c) {
                const Link* const start = at;
                const int32_t slot = center_slots[c];
                for (const Link *link = listed[c], *last = link + within[c]; link != last; ++link) {
                    const Link other = *at = *link;
                    at += rank[slot_at(other)] > slot;
                }
                half.counts[c] = static_cast<int32_t>(at - start);
            }
            at = std::fill_n(at, slack, link_to(center_slots[begin]));
            Link* row = half.pages[page].reserve(at - found.data());
            std::copy(found.data(), at, row);
            for (int64_t c = begin; c < end; row += half.counts[c++]) half.listed[c] = row;
        }
    });
    const Shell* const shell = shell_for(cutoff);
    half.radius = shell ? shell->radius : HUGE_VAL;
}

}  // namespace ld
