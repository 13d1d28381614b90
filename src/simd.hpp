// The hot loops. simd_loops.hpp defines them once, and is compiled for each instruction set.
//
// Hardware gathers and scatters are slow, so positions and forces are stored as padded points: a
// vector of them is a few plain loads and a transposition.
#pragma once

#include <cstdint>

#include "limits.hpp"
#include "range.hpp"

namespace ld {

constexpr int max_width = 16;  // A register of floats.

// The loops may read, or write, this many elements past the end of an array of indices or coordinates.
constexpr int slack = 16;

struct alignas(32) Point {
    double x, y, z;
    double species;
};

// A slot as lists hold it: its offset in doubles, which an x86 address can scale with no instruction.
enum class Link : uint32_t {};
constexpr int link_scale = sizeof(Point) / sizeof(double);

constexpr Link link_to(int32_t slot) { return Link{static_cast<uint32_t>(slot) * link_scale}; }
constexpr int32_t slot_at(Link link) {
    return static_cast<int32_t>(static_cast<uint32_t>(link) / link_scale);
}

// A periodic copy of an atom.
struct Ghost {
    int32_t atom, slot, image;
};

// The centres of a gang. Each row of `neighbors` holds valid links up to `rows`, also past its own n.
struct Lanes {
    alignas(64) int32_t n[max_width];
    Link center[max_width];
    const Link* neighbors[max_width];
    int width, rows;
};

// Atoms [begin, end) of one structure, each to be put in the periodic image nearest to its reference.
struct Placement {
    int32_t begin, end;
    // Vectors read one number past an atom's three, so they stop here: another thread may be writing that.
    int32_t vector_end;
    const double* positions;
    const int32_t* species;
    double* reference[3];  // Fractional coordinates.
    const double *basis, *inverse;
    double periodic[3];  // 1 or 0
    const int32_t* slot_of;
    const Ghost* ghosts;
    int64_t ghost_count;
    const Point* images;
    Point* points;
};

// Slots sorted into bins. A centre in bin b looks at bins [b + first[k], b + first[k] + span).
struct Stencil {
    int runs, span;
    int32_t first[9];
};

// The search needs only to miss no pair, so it works in fixed point, with twice as many lanes as doubles
// have. Coordinates wrap around, which at worst lists a far pair for the filter to drop.
constexpr double ticks_per_length = 1024;

struct Search {
    const uint32_t *x, *y, *z;  // In ticks.
    const int32_t* bin_starts;
    float reach_squared;  // In ticks.
    int32_t limit;
};

// Threads own whole granules of slots, so that a small table leads from a slot to its sum.
constexpr int granule = 64;

// Sums that go back to the atoms [begin, end). That of slot s is sums[one_part ? 0 : s / granule][s].
struct Folding {
    int32_t begin, end;
    const int32_t* slot_of;
    const Ghost* ghosts;
    int64_t ghost_count;
    Point* const* sums;
    bool one_part;
    double scale;
    double* out;  // [atom][3]
};

// Centres whose listed neighbours are to be cut down to those inside the cutoff.
struct Filter {
    int centers;
    const int32_t* slots;
    const Link* const* listed;
    const int32_t* counts;
    const Point* points;
    const double* limits;  // Squared cutoffs, [centre's species][neighbour's species].
    int species;           // 1 if all the cutoffs are equal.
    Link* kept;            // Centre c's neighbours go to [starts[c], starts[c + 1]).
    int32_t* starts;
    // `kept` needs room for all the lists and `max_width` more for each, and this for half as many.
    uint32_t* marks;
    // Optional, with one cutoff: each centre's first inner_counts[c] are then those within a shorter one.
    double inner_limit;
    int32_t* inner_counts;
    Link* scratch;  // With as much room as `kept` needs.
};

// Per-lane vectors are [row][3][width], and per-lane matrices [3][3][width].
struct GangLoops {
    // r = points[neighbour] - points[centre], and NaN past a lane's n. `species` may be null.
    void (*gather)(const Lanes&, const Point* points, double* r, int32_t* species);
    // sums[neighbour] += g and sums[centre] -= g. Returns a bit for each lane that wasn't finite.
    unsigned (*scatter)(const Lanes&, const double* g, Point* sums);
    // The same, and add_outer(r, g, virial) in the same pass.
    unsigned (*scatter_with_virial)(const Lanes&, const double* g, Point* sums, const double* r,
                                    double* virial);
    // The same, and each of `energies` [row][lane] is added to the fourth number of its neighbour's sum.
    unsigned (*scatter_with_energies)(const Lanes&, const double* g, Point* sums, const double* r,
                                      double* virial, const double* energies);
    // sums[axis][neighbour] += r[axis] g. With `both_ends`, the centre gets the same.
    void (*scatter_outer)(const Lanes&, const double* r, const double* g, Point* const* sums, bool both_ends);
    // out [lane] = Σ rows [row][lane]
    void (*sum_rows)(const Lanes&, const double* rows, double* out);
    // sum += rows, both [row][height][lane]
    void (*add_rows)(const Lanes&, const double* rows, int height, double* sum);
    // sum += Σ a ⊗ b
    void (*add_outer)(const Lanes&, const double* a, const double* b, double* sum);
    // out = a + b · matrix
    void (*add_product)(const Lanes&, const double* a, const double* b, const double* matrix, double* out);
};

struct Simd {
    const char* name;
    // Writes the two largest squared displacements from the reference: infinite if a position is absurd.
    void (*place)(const Placement&, double largest[2]);
    // Sets the references instead, within [0, 1] on periodic axes, and their bounds. Returns Σ position².
    double (*wrap)(const Placement&, double low[3], double high[3]);
    // Lists the slots within reach in rising order, and counts them. Gives up soon after the limit.
    int32_t (*search)(const Search&, const Stencil&, int32_t slot, int32_t bin, int32_t* found);
    // Returns the least squared distance.
    double (*filter)(const Filter&);
    // Turns at least max_width slots into links. Returns the least range that holds them.
    Range (*link)(const int32_t* slots, int64_t count, Link* links);
    // Leaves the ghosts' sums added to their atoms' own.
    void (*fold)(const Folding&);
    GangLoops by_log2_width[5];

    const GangLoops& gang(int width) const { return by_log2_width[__builtin_ctz(width)]; }
};

// How far past its limit a search may write.
constexpr int search_overrun = 11 * slack;

// The best set of loops for this CPU, unless another was selected.
const Simd& simd();

// For tests and benchmarks: "generic", "avx2" or "avx512". False if this CPU can't run that one.
bool select_simd(const char* name);

}  // namespace ld
