// Structures and their neighbour list.
//
// Every atom has a *slot*, and so has each periodic copy (a ghost) within reach of the cell. Slots are
// sorted in space, and hold Cartesian points, so the hot loops know nothing of cells. The *centres* are
// the slots whose neighbours are listed, in the order in which they are evaluated.
//
// The list is either searched for here (search.cpp), or given by the caller with its own ghosts, which
// then count as atoms.
#pragma once

#include <functional>
#include <vector>

#include "buffer.hpp"
#include "simd.hpp"
#include "structures.hpp"
#include "team.hpp"

namespace ld {

// What a search needs only while it runs. Kept between builds, to spare the page faults.
struct SearchScratch {
    Buffer<uint32_t> ticks;
    Buffer<int32_t> bin_starts, cursors, bin_of_slot;
    std::vector<Buffer<int32_t>> found;  // One for each worker.
};

class NeighborList {
public:
    // Consecutive atoms of one structure with their ghosts: the unit of work in the atoms' own order.
    struct Segment {
        int32_t structure, begin, end;
        std::vector<Ghost> ghosts;  // By image, so that two copies of an atom are seldom close together.
        double largest[2];          // The two largest squared displacements since the build.
    };

    // The lists of `page_size` consecutive centres.
    struct Page {
        Buffer<Link> entries;
        int64_t size;
        Range slots;  // The centres and their neighbours all lie in this range.
    };
    static constexpr int page_size = 64;

    struct Row {
        const int32_t* neighbors;
        int32_t count;
    };

    // Each pair from one of its two ends.
    struct Half {
        double radius;  // Of the shell that it was taken from, or infinity for the whole list.
        std::vector<int32_t> counts;
        std::vector<const Link*> listed;
        std::vector<Buffer<Link>> pages;
    };

    // An empty list, for `give`.
    NeighborList();

    // A list that `update` searches for. It holds the pairs within cutoff + skin.
    NeighborList(Structures structures, double skin, int64_t max_neighbors);

    // Copies a caller's full list. fetch(c) gives the neighbours of atom centers[c], as atoms; they may
    // lie beyond the cutoff. Storage is reused, so this is cheap enough to call at every step.
    void give(int64_t atoms, const double* positions, const int32_t* species, int64_t center_count,
              const int32_t* centers, const std::function<Row(int32_t)>& fetch);

    // New positions for the same atoms. `cells` may be null.
    void move(const double* positions, const Matrix* cells, Team& team);

    // Makes the list good for `cutoff`, by building it again if atoms have moved too far.
    void update(double cutoff, Team& team, SearchScratch& scratch);

    // Right after a build, puts the neighbours that a shorter cutoff may need first in each row.
    void add_shell(double cutoff, Team& team);

    // Puts near neighbours first in each row, roughly, unless that was done since the build.
    void order_by_distance(double cutoff, Team& team);

    // How much of each row holds all the neighbours within `cutoff`.
    const int32_t* counts_within(double cutoff) const;

    // Makes sure of a half list for this cutoff, which `half_within` then finds. Not for a caller's list.
    void add_half(double cutoff, Team& team);
    const Half& half_within(double cutoff) const;

    // The same structures with no list yet. Safe even if a fork cut a build short.
    NeighborList unbuilt() const { return {structures, skin_, max_neighbors_}; }

    // For the builds to come. The present list lasts as long as it would have.
    void set_skin(double skin) { skin_ = skin; }

    bool is_given() const { return given_; }

    // Which atom a slot holds, or is a copy of.
    int32_t atom_in(int32_t slot) const { return atom_of[slot] < 0 ? ~atom_of[slot] : atom_of[slot]; }

    // The whole numbers of the caller's cell vectors that lead from a slot's atom to the slot.
    Vector shift_of(int32_t slot, int32_t structure) const;

    // Where a centre's values go.
    int32_t output_of(int32_t center) const { return given_ ? center : atom_of[center_slots[center]]; }

    // The centres of one structure are consecutive.
    int32_t end_center(int32_t structure) const {
        return given_ ? centers : structures.starts[structure + 1];
    }
    int32_t structure_of(int32_t center) const { return given_ ? 0 : structures.structure_of(center); }

    // Calls body(segment) for all of them, in parallel if that is worth it.
    template <class Body>
    void for_segments(Team& team, Body body) {
        const int tasks = team.tasks_for(structures.atoms(), 1024);
        team.run(tasks, [&](int task, int) {
            const Range range = share(segments.size(), task, tasks);
            for (int64_t k = range.begin; k < range.end; ++k) body(segments[k]);
        });
    }

    Structures structures;
    int32_t centers = 0;
    int64_t builds = 0;
    bool wants_order = false;  // Whether any term that shares it does.
    double least_reach = 0;  // What the longest of the terms that share the list needs.

    // The rest is valid after `update`, and read-only outside this class and the search.
    int32_t slots = 0;
    int64_t entries = 0;
    Buffer<Point> points;     // [slot]
    Buffer<int32_t> atom_of;  // [slot], with the bits inverted for a ghost.
    Buffer<int32_t> slot_of;  // [atom]
    std::vector<Segment> segments;
    Buffer<int32_t> center_slots, counts;  // [centre]
    Buffer<const Link*> listed;            // [centre]. Valid links follow each list, for `slack` more.
    std::vector<Page> pages;

private:
    friend class Builder;

    // How one structure is tiled.
    struct Tiling {
        Lattice built, current;
        int32_t extent[3];          // Images run from -extent to extent along each axis.
        std::vector<Point> images;  // Their offsets, with the last axis fastest.

        void set_lattice(const Lattice& lattice);
    };

    // The first counts[centre] of each row were the ones within `radius` at the build.
    struct Shell {
        double radius;
        std::vector<int32_t> counts;
    };

    const Shell* shell_for(double cutoff) const;
    const Half* find_half(double cutoff) const;
    void cut_segments();
    void reserve_centers(int32_t count);
    void fill_page(int32_t begin, int32_t end, int32_t* found, int64_t size);
    Placement placement(const Segment& segment);
    void place(Segment& segment);

    bool given_;
    double skin_ = 0;
    int64_t max_neighbors_ = 0;
    double reach_ = -1;     // Pairs this close were listed. Negative while there is no list.
    double complete_ = -1;  // All pairs that are now this close are in the list.
    // Since the build, a distance d has fallen to no less than stretch_ * d - drift_.
    double stretch_ = 1, drift_ = 0;
    bool ordered_ = false;
    std::vector<Shell> shells_;  // From the smallest.
    std::vector<Half> halves_;   // Those of an earlier build have a negative radius, and lend their memory.
    std::vector<Tiling> tilings_;
    Buffer<double> reference_[3];  // [axis][atom]: wrapped fractional coordinates at the build.
};

// Builds `list` for pairs within `reach`. Defined in search.cpp.
void search_neighbors(NeighborList& list, double reach, Team& team, SearchScratch& scratch);

}  // namespace ld
