// The loops that simd.hpp declares. Each instruction set's file includes this once, with LD_SIMD_NAME
// and LD_SIMD_WIDTH (doubles in a register) defined. It calls no library function: the linker could
// pick this file's copy of one for a CPU that can't run it.
#include "simd_vectors.hpp"

namespace ld {
namespace {

constexpr int widest = LD_SIMD_WIDTH;
constexpr double infinity = __builtin_inf();
constexpr double rounder = 0x1.8p52;  // Adding it leaves no bits for a fraction.

template <class Vec>
LD_INLINE Vec load(const void* from) {
    Vec v;
    __builtin_memcpy(&v, from, sizeof v);
    return v;
}

template <class Vec>
LD_INLINE void store(Vec v, void* to) {
    __builtin_memcpy(to, &v, sizeof v);
}

template <class Vec>
LD_INLINE Vec larger(Vec a, Vec b) {
    return a > b ? a : b;
}

template <class Vec>
LD_INLINE Vec smaller(Vec a, Vec b) {
    return a < b ? a : b;
}

LD_INLINE Row& row(Point* points, int32_t slot) { return *reinterpret_cast<Row*>(points + slot); }
LD_INLINE const Row& row(const Point* points, int32_t slot) {
    return *reinterpret_cast<const Row*>(points + slot);
}

template <int V>
LD_INLINE Points<typename Vectors<V>::Vec> load_points(const Point* points, const Link* links) {
    const double* rows[V];
    LD_UNROLL for (int l = 0; l < V; ++l) rows[l] =
        reinterpret_cast<const double*>(points) + uint32_t(links[l]);
    return Vectors<V>::transpose(rows);
}

template <int V>
LD_INLINE Points<typename Vectors<V>::Vec> load_positions(const double* positions, int64_t atom) {
    if constexpr (V == 1) return {positions[3 * atom], positions[3 * atom + 1], positions[3 * atom + 2], 0};
    const double* rows[V];
    LD_UNROLL for (int l = 0; l < V; ++l) rows[l] = positions + 3 * (atom + l);
    return Vectors<V>::transpose(rows);
}

// One after another, since the links may be equal.
template <int V>
LD_INLINE void add_points(const Points<typename Vectors<V>::Vec>& terms, const Link* links, Point* sums) {
    Row rows[V];
    Vectors<V>::untranspose(terms, rows);
    LD_UNROLL for (int l = 0; l < V; ++l) {
        Row& sum = *reinterpret_cast<Row*>(reinterpret_cast<double*>(sums) + uint32_t(links[l]));
        sum = sum + rows[l];
    }
}

// A bit for each of the first `count` lanes.
LD_INLINE unsigned first_lanes(int32_t count) { return (1u << (count < widest ? count : widest)) - 1; }

// Places whole vectors of atoms from `atom` on, and returns the first atom that is left.
template <int V>
int32_t place_atoms(const Placement& shared, int32_t atom, double largest[2]) {
    using S = Vectors<V>;
    using Vec = typename S::Vec;
    const Placement p = shared;
    double basis[9], inverse[9];
    __builtin_memcpy(basis, p.basis, sizeof basis);
    __builtin_memcpy(inverse, p.inverse, sizeof inverse);
    Vec first = {}, second = {}, total = {};
    for (; atom + V <= (V == 1 ? p.end : p.vector_end); atom += V) {
        const Points<Vec> given = load_positions<V>(p.positions, atom);
        Vec position[3] = {given.x, given.y, given.z}, moved[3] = {};
        LD_UNROLL for (int a = 0; a < 3; ++a) {
            const Vec change = given.x * inverse[a] + given.y * inverse[3 + a] + given.z * inverse[6 + a] -
                               load<Vec>(p.reference[a] + atom);
            const Vec cells = ((change + rounder) - rounder) * p.periodic[a];
            LD_UNROLL for (int b = 0; b < 3; ++b) {
                position[b] -= cells * basis[3 * a + b];
                moved[b] += (change - cells) * basis[3 * a + b];
            }
        }
        const Vec distance = moved[0] * moved[0] + moved[1] * moved[1] + moved[2] * moved[2];
        second = larger(second, smaller(first, distance));
        first = larger(first, distance);
        // An absurd coordinate is a whole number of cells, so `distance` alone would pass it.
        total += distance + given.x * given.x + given.y * given.y + given.z * given.z;
        Row rows[V];
        S::untranspose({position[0], position[1], position[2], S::convert(p.species + atom)}, rows);
        LD_UNROLL for (int l = 0; l < V; ++l) row(p.points, p.slot_of[atom + l]) = rows[l];
    }
    double candidates[2 * V];
    store(first, candidates);
    store(second, candidates + V);
    for (const double distance : candidates) {
        largest[1] = larger(largest[1], smaller(largest[0], distance));
        largest[0] = larger(largest[0], distance);
    }
    if (S::below(total, S::splat(max_coordinate * max_coordinate)) != first_lanes(V)) largest[0] = infinity;
    return atom;
}

void place(const Placement& p, double largest[2]) {
    largest[0] = largest[1] = 0;
    place_atoms<1>(p, place_atoms<widest>(p, p.begin, largest), largest);
    Point* const points = p.points;
    const Point* const images = p.images;
    const int32_t* const slot_of = p.slot_of;
    for (const Ghost *ghost = p.ghosts, *end = ghost + p.ghost_count; ghost != end; ++ghost) {
        row(points, ghost->slot) = row(points, slot_of[ghost->atom]) + row(images, ghost->image);
    }
}

template <int V>
int32_t wrap_atoms(const Placement& shared, int32_t atom, double low[3], double high[3], double& squares) {
    using S = Vectors<V>;
    using Vec = typename S::Vec;
    const Placement p = shared;
    double inverse[9];
    __builtin_memcpy(inverse, p.inverse, sizeof inverse);
    Vec least[3], most[3], total = {};
    LD_UNROLL for (int a = 0; a < 3; ++a) least[a] = S::splat(low[a]), most[a] = S::splat(high[a]);
    for (; atom + V <= (V == 1 ? p.end : p.vector_end); atom += V) {
        const Points<Vec> given = load_positions<V>(p.positions, atom);
        total += given.x * given.x + given.y * given.y + given.z * given.z;
        LD_UNROLL for (int a = 0; a < 3; ++a) {
            Vec f = given.x * inverse[a] + given.y * inverse[3 + a] + given.z * inverse[6 + a];
            f -= ((f - 0.5 + rounder) - rounder) * p.periodic[a];
            store(f, p.reference[a] + atom);
            least[a] = smaller(least[a], f);
            most[a] = larger(most[a], f);
        }
    }
    double lanes[V];
    for (int a = 0; a < 3; ++a) {
        store(least[a], lanes);
        for (const double f : lanes) low[a] = smaller(low[a], f);
        store(most[a], lanes);
        for (const double f : lanes) high[a] = larger(high[a], f);
    }
    store(total, lanes);
    for (const double square : lanes) squares += square;
    return atom;
}

double wrap(const Placement& p, double low[3], double high[3]) {
    double squares = 0;
    wrap_atoms<1>(p, wrap_atoms<widest>(p, p.begin, low, high, squares), low, high, squares);
    return squares;
}

template <bool one_part>
LD_INLINE Row& sum_at(const Folding& f, Point* only, int32_t slot) {
    return row(one_part ? only : f.sums[static_cast<uint32_t>(slot) / granule], slot);
}

template <bool one_part>
void fold_sums(const Folding& shared) {
    const Folding f = shared;
    Point* const only = f.sums[0];
    for (const Ghost *ghost = f.ghosts, *end = ghost + f.ghost_count; ghost != end; ++ghost) {
        Row& own = sum_at<one_part>(f, only, f.slot_of[ghost->atom]);
        own = own + sum_at<one_part>(f, only, ghost->slot);
    }
    // Adding zero turns the -0.0 of a negated zero into 0.0. Each store spills into the next atom's place.
    for (int64_t atom = f.begin; atom < f.end - 1; ++atom) {
        store<Row>(sum_at<one_part>(f, only, f.slot_of[atom]) * f.scale + Row{}, f.out + 3 * atom);
    }
    const Row last = sum_at<one_part>(f, only, f.slot_of[f.end - 1]) * f.scale + Row{};
    __builtin_memcpy(f.out + 3 * int64_t{f.end - 1}, &last, 3 * sizeof(double));
}

void fold(const Folding& f) { f.one_part ? fold_sums<true>(f) : fold_sums<false>(f); }

LD_INLINE Floats squared_difference(const uint32_t* others, uint32_t own) {
    const Floats difference = __builtin_convertvector((SignedTicks)(load<Ticks>(others) - own), Floats);
    return difference * difference;
}

int32_t search(const Search& shared, const Stencil& stencil, int32_t slot, int32_t bin, int32_t* found) {
    static constexpr int32_t counting[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const Search s = shared;
    const uint32_t x = s.x[slot], y = s.y[slot], z = s.z[slot];
    const Floats reach = Floats{} + s.reach_squared;
    const int32_t *const begins = s.bin_starts + bin, *const ends = begins + stencil.span;
    int32_t* out = found;
    for (const int32_t *run = stencil.first, *last = run + stencil.runs; run != last; ++run) {
        const int32_t end = ends[*run];
        int32_t begin = begins[*run];
        // An empty run takes a step too: most take exactly one, and then the branch is predicted.
        do {
            const SignedTicks slots = load<SignedTicks>(counting) + begin;
            const Floats distance = squared_difference(s.x + begin, x) + squared_difference(s.y + begin, y) +
                                    squared_difference(s.z + begin, z);
            const unsigned wanted = lanes_below_except(slots, end, slot);
            out += keep(below(distance, reach) & wanted, slots, out);
            begin += tick_lanes;
        } while (begin < end && out - found <= s.limit);
    }
    return static_cast<int32_t>(out - found);
}

// Copies the lists in whole vectors, and marks for each which lanes to keep. Sets each centre's start to its
// first vector. Packing them here too would make a chain too long for the processor to overlap the steps.
template <bool one_cutoff, bool inner_first>
double mark_centers(const Filter& shared, Link* vectors) {
    using S = Vectors<widest>;
    using Vec = S::Vec;
    static constexpr double counting[] = {0, 1, 2, 3, 4, 5, 6, 7};
    const Filter f = shared;
    Vec least = S::splat(infinity), limit = S::splat(f.limits[0]);
    const Vec inner_limit = S::splat(f.inner_limit);
    int64_t count = 0;
    for (int c = 0; c < f.centers; ++c) {
        const Point& center = f.points[f.slots[c]];
        const Vec x = S::splat(center.x), y = S::splat(center.y), z = S::splat(center.z);
        const double* limits =
            one_cutoff ? f.limits : f.limits + static_cast<int>(center.species) * f.species;
        const Link *listed = f.listed[c], *end = listed + f.counts[c];
        f.starts[c] = static_cast<int32_t>(count);
        const auto mark = [&](auto live) LD_LAMBDA {
            const Points<Vec> p = load_points<widest>(f.points, listed);
            const Vec dx = p.x - x, dy = p.y - y, dz = p.z - z;
            const Vec distance = live(dx * dx + dy * dy + dz * dz);
            if (!one_cutoff) {
                limit = S::splat(limits[0]);
                for (int s = 1; s < f.species; ++s)
                    limit = p.species == S::splat(s) ? S::splat(limits[s]) : limit;
            }
            least = smaller(least, distance);
            f.marks[count] = S::below(distance, limit) | (inner_first ? S::below(distance, inner_limit) << widest : 0);
            store(load<S::Indices>(listed), vectors + widest * count++);
        };
        for (; listed + widest < end; listed += widest) mark([&](Vec a) LD_LAMBDA { return a; });
        const Vec left = S::splat(static_cast<int32_t>(end - listed));
        mark([&](Vec a) LD_LAMBDA { return load<Vec>(counting) < left ? a : S::splat(infinity); });
    }
    f.starts[f.centers] = static_cast<int32_t>(count);
    double result = infinity;
    for (int l = 0; l < widest; ++l) result = smaller<double>(result, least[l]);
    return result;
}

LD_INLINE int keep_links(unsigned bits, const Link* from, Link* to) {
    return Vectors<widest>::keep(bits, load<Vectors<widest>::Indices>(from), to);
}

// In place. Each mark gives way to where its vector went.
void pack_marked(const Filter& shared) {
    const Filter f = shared;
    const int64_t count = f.starts[f.centers];
    int64_t total = 0;
    for (int64_t k = 0; k < count; ++k) {
        const unsigned bits = f.marks[k];
        f.marks[k] = static_cast<uint32_t>(total);
        total += keep_links(bits, f.kept + widest * k, f.kept + total);
    }
    for (int c = 0; c < f.centers; ++c) f.starts[c] = f.marks[f.starts[c]];
    f.starts[f.centers] = static_cast<int32_t>(total);
}

void pack_inner_first(const Filter& shared) {
    const Filter f = shared;
    int64_t total = 0;
    for (int c = 0; c < f.centers; ++c) {
        const int64_t begin = f.starts[c], end = f.starts[c + 1];
        f.starts[c] = static_cast<int32_t>(total);
        for (int64_t k = begin; k < end; ++k)
            total += keep_links(f.marks[k] >> widest, f.scratch + widest * k, f.kept + total);
        f.inner_counts[c] = static_cast<int32_t>(total - f.starts[c]);
        for (int64_t k = begin; k < end; ++k) {
            const unsigned outer = (f.marks[k] ^ f.marks[k] >> widest) & first_lanes(widest);
            total += keep_links(outer, f.scratch + widest * k, f.kept + total);
        }
    }
    f.starts[f.centers] = static_cast<int32_t>(total);
}

double filter(const Filter& f) {
    const double least = f.inner_counts   ? mark_centers<true, true>(f, f.scratch)
                         : f.species == 1 ? mark_centers<true, false>(f, f.kept)
                                          : mark_centers<false, false>(f, f.kept);
    f.inner_counts ? pack_inner_first(f) : pack_marked(f);
    return least;
}

Range link(const int32_t* slots, int64_t count, Link* links) {
    using Indices = Vectors<widest>::Indices;
    typedef uint32_t Links __attribute__((vector_size(sizeof(Indices))));
    Indices low = load<Indices>(slots + count - widest), high = low;
    store((Links)low * link_scale, links + count - widest);
    for (int64_t k = 0; k + widest <= count; k += widest) {
        const Indices some = load<Indices>(slots + k);
        low = smaller(low, some);
        high = larger(high, some);
        store((Links)some * link_scale, links + k);
    }
    int64_t least = low[0], most = high[0];
    for (int l = 1; l < widest; ++l) {
        least = smaller<int64_t>(least, low[l]);
        most = larger<int64_t>(most, high[l]);
    }
    return {least, most + 1};
}

// The loops for gangs of W lanes, which take V lanes at a time.
template <int W>
struct Gang {
    static constexpr int V = W < widest ? W : widest;
    using S = Vectors<V>;
    using Vec = typename S::Vec;

    // Calls body(row, live), where live(a, b) is `a` in the lanes that have that row.
    // The lanes must go from the most neighbours to the fewest, as `Worker::pack` has them.
    template <class Body>
    LD_INLINE void for_rows(const Lanes& lanes, int lane, Body body) {
        const int64_t rows = lanes.rows, whole = lanes.n[lane + V - 1];
        for (int64_t j = 0; j < whole; ++j) body(j, [&](Vec a, Vec) LD_LAMBDA { return a; });
        if (whole == rows) return;
        Vec left = S::convert(lanes.n + lane) - double(whole);
        for (int64_t j = whole; j < rows; ++j, left -= 1)
            body(j, [&](Vec a, Vec b) LD_LAMBDA { return left > 0 ? a : b; });
    }

    static void gather(const Lanes& lanes, const Point* points, double* r, int32_t* species) {
        const Vec dead = S::splat(__builtin_nan(""));
        for (int lane = 0; lane < W; lane += V) {
            const Link* neighbors[V];
            LD_UNROLL for (int l = 0; l < V; ++l) neighbors[l] = lanes.neighbors[lane + l];
            const Points<Vec> center = load_points<V>(points, lanes.center + lane);
            for_rows(lanes, lane, [&](int64_t j, auto live) LD_LAMBDA {
                Link links[V];
                LD_UNROLL for (int l = 0; l < V; ++l) links[l] = neighbors[l][j];
                const Points<Vec> p = load_points<V>(points, links);
                double* out = r + 3 * W * j + lane;
                // NaN, so that a kernel that lets a dead lane leak is caught and not believed.
                store<Vec>(live(p.x - center.x, dead), out);
                store<Vec>(live(p.y - center.y, dead), out + W);
                store<Vec>(live(p.z - center.z, dead), out + 2 * W);
                if (species) S::narrow(p.species, species + W * j + lane);
            });
        }
    }

    LD_INLINE Vec load_live(const double* from, Vec left) {
        if constexpr (W == 1) return load<Vec>(from);
        return left > 0 ? load<Vec>(from) : Vec{};
    }

    static unsigned scatter(const Lanes& lanes, const double* g, Point* sums) {
        return scatter_rows<false, false>(lanes, g, sums, nullptr, nullptr, nullptr);
    }

    static unsigned scatter_with_virial(const Lanes& lanes, const double* g, Point* sums, const double* r,
                                        double* virial) {
        return scatter_rows<true, false>(lanes, g, sums, r, virial, nullptr);
    }

    static void sum_rows(const Lanes& lanes, const double* rows, double* out) {
        for (int lane = 0; lane < W; lane += V) {
            // Four sums, since each addition waits for the last.
            Vec totals[4] = {};
            int64_t j = 0, whole = lanes.rows;
            LD_UNROLL for (int l = 0; l < V; ++l) whole = smaller<int64_t>(whole, lanes.n[lane + l]);
            for (; j + 4 <= whole; j += 4) {
                LD_UNROLL for (int k = 0; k < 4; ++k) totals[k] += load<Vec>(rows + W * (j + k) + lane);
            }
            Vec total = (totals[0] + totals[1]) + (totals[2] + totals[3]);
            Vec left = S::convert(lanes.n + lane) - double(j);
            for (; j < lanes.rows; ++j, left -= 1) total += load_live(rows + W * j + lane, left);
            store(total, out + lane);
        }
    }

    static void add_rows(const Lanes& lanes, const double* rows, int height, double* sum) {
        const int64_t end = int64_t{lanes.rows} * height * W;
        for (int lane = 0; lane < W; lane += V) {
            Vec left = S::convert(lanes.n + lane);
            for (int64_t at = lane; at < end; left -= 1) {
                for (int k = 0; k < height; ++k, at += W)
                    store(load<Vec>(sum + at) + load_live(rows + at, left), sum + at);
            }
        }
    }

    template <bool with_virial, bool with_energies>
    static unsigned scatter_rows(const Lanes& lanes, const double* g, Point* sums, const double* r,
                                 double* virial, const double* energies) {
        // Only pairs have energies here, and a pair's force lies along its vector.
        constexpr bool symmetric = with_energies;
        unsigned finite = 0;
        for (int lane = 0; lane < W; lane += V) {
            const Link* neighbors[V];
            LD_UNROLL for (int l = 0; l < V; ++l) neighbors[l] = lanes.neighbors[lane + l];
            Points<Vec> center = {};
            Vec total[9] = {};
            for_rows(lanes, lane, [&](int64_t j, auto live) LD_LAMBDA {
                const auto read = [&](const double* from) LD_LAMBDA { return live(load<Vec>(from), Vec{}); };
                Link links[V];
                LD_UNROLL for (int l = 0; l < V; ++l) links[l] = neighbors[l][j];
                const double* in = g + 3 * W * j + lane;
                const Points<Vec> p = {read(in), read(in + W), read(in + 2 * W),
                                       with_energies ? read(energies + W * j + lane) : Vec{}};
                center.x -= p.x;
                center.y -= p.y;
                center.z -= p.z;
                if constexpr (with_virial) {
                    LD_UNROLL for (int a = 0; a < 3; ++a) {
                        const Vec along = read(r + 3 * W * j + a * W + lane);
                        if (!symmetric || a < 1) total[3 * a] += along * p.x;
                        if (!symmetric || a < 2) total[3 * a + 1] += along * p.y;
                        total[3 * a + 2] += along * p.z;
                    }
                }
                add_points<V>(p, links, sums);
            });
            if constexpr (symmetric) total[3] = total[1], total[6] = total[2], total[7] = total[5];
            if constexpr (with_virial) {
                LD_UNROLL for (int k = 0; k < 9; ++k)
                    store(load<Vec>(virial + k * W + lane) + total[k], virial + k * W + lane);
            }
            add_points<V>(center, lanes.center + lane, sums);
            finite |= S::below((center.x + center.y + center.z) * 0, S::splat(1)) << lane;
        }
        return ~finite & ((1u << W) - 1);
    }

    static void scatter_outer(const Lanes& lanes, const double* r, const double* g, Point* const* sums,
                              bool both_ends) {
        const int64_t rows = lanes.rows;
        for (int lane = 0; lane < W; lane += V) {
            for (int axis = 0; axis < 3; ++axis) {
                Point* const sum = sums[axis];
                Points<Vec> center = {};
                Vec left = S::convert(lanes.n + lane);
                for (int64_t j = 0, at = lane; j < rows; ++j, at += 3 * W, left -= 1) {
                    Link links[V];
                    LD_UNROLL for (int l = 0; l < V; ++l) links[l] = lanes.neighbors[lane + l][j];
                    const Vec along = load_live(r + at + axis * W, left);
                    const Points<Vec> p = {along * load_live(g + at, left), along * load_live(g + at + W, left),
                                           along * load_live(g + at + 2 * W, left), Vec{}};
                    center = {center.x + p.x, center.y + p.y, center.z + p.z, Vec{}};
                    add_points<V>(p, links, sum);
                }
                if (both_ends) add_points<V>(center, lanes.center + lane, sum);
            }
        }
    }

    static void add_outer(const Lanes& lanes, const double* a, const double* b, double* sum) {
        const int64_t rows = lanes.rows;
        for (int lane = 0; lane < W; lane += V) {
            Vec total[9];
            LD_UNROLL for (int k = 0; k < 9; ++k) total[k] = load<Vec>(sum + k * W + lane);
            Vec left = S::convert(lanes.n + lane);
            for (int64_t at = lane; at < 3 * W * rows; at += 3 * W, left -= 1) {
                LD_UNROLL for (int k = 0; k < 9; ++k) {
                    total[k] += load_live(a + at + k / 3 * W, left) * load_live(b + at + k % 3 * W, left);
                }
            }
            LD_UNROLL for (int k = 0; k < 9; ++k) store(total[k], sum + k * W + lane);
        }
    }

    static void add_product(const Lanes& lanes, const double* a, const double* b, const double* matrix,
                            double* out) {
        const int64_t rows = lanes.rows;
        for (int lane = 0; lane < W; lane += V) {
            Vec m[9];
            LD_UNROLL for (int k = 0; k < 9; ++k) m[k] = load<Vec>(matrix + k * W + lane);
            for (int64_t at = lane; at < 3 * W * rows; at += 3 * W) {
                const Vec x = load<Vec>(b + at), y = load<Vec>(b + at + W), z = load<Vec>(b + at + 2 * W);
                LD_UNROLL for (int k = 0; k < 3; ++k) {
                    store(load<Vec>(a + at + k * W) + x * m[k] + y * m[3 + k] + z * m[6 + k],
                          out + at + k * W);
                }
            }
        }
    }

    static constexpr GangLoops loops = {gather,        scatter,  scatter_with_virial, scatter_rows<true, true>,
                                        scatter_outer, sum_rows, add_rows,            add_outer,
                                        add_product};
};

}  // namespace

#define LD_DEFINE_LOOPS(name)        \
    extern const Simd name##_loops;  \
    const Simd name##_loops = {      \
        #name,  place, wrap, search, \
        filter, link,  fold, {Gang<1>::loops, Gang<2>::loops, Gang<4>::loops, Gang<8>::loops, Gang<16>::loops}};
#define LD_EXPAND_AND_DEFINE_LOOPS(name) LD_DEFINE_LOOPS(name)
LD_EXPAND_AND_DEFINE_LOOPS(LD_SIMD_NAME)

}  // namespace ld
