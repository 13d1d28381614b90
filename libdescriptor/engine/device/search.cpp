// The neighbour search: sort the atoms into bins, and look through the bins around each. lists.py launches these.

constexpr int RUN = 64;     // The numbers that one thread of a scan adds.
constexpr int SHELLS = 16;  // A row is sorted by distance into this many, so that a warp's threads branch alike.

// How a structure is cut into bins. Space is cut into `slices` along each axis, with no end on an open one.
// Slices that are `bins` apart share a bin, so empty space takes no memory.
struct Grid {
    double combination[3][3];  // The periodic rows of the basis are those of combination · cell.
    double built[3][3], built_inverse[3][3];
    double scale[3];  // Slices for each unit of a fractional coordinate.
    long periodic[3], slices[3], bins[3], extent[3], first_bin;
};

// A GPU has no instruction to divide, and most slices need none.
static long floored(long a, long b) { return a >= 0 && a < b ? 0 : (a - (a < 0) * (b - 1)) / b; }

static long slice_of(const Grid& grid, int axis, double fraction) {
    const long slice = long(__builtin_floor(fraction * grid.scale[axis]));
    return grid.periodic[axis] && slice >= grid.slices[axis] ? grid.slices[axis] - 1 : slice;
}

static long bin_along(const Grid& grid, int axis, long slice) {
    return slice - floored(slice, grid.bins[axis]) * grid.bins[axis];
}

static bool is_sane(const double* x) {
    return __builtin_fabs(x[0]) < 1e12 && __builtin_fabs(x[1]) < 1e12 && __builtin_fabs(x[2]) < 1e12;
}

static double along(const double* x, const double (*matrix)[3], int column) {
    return x[0] * matrix[0][column] + x[1] * matrix[1][column] + x[2] * matrix[2][column];
}

// For each atom. `ends` has the number of the atom after each structure's last.
extern "C" void find_owner(long thread, const long* ends, long structures, int* owners) {
    long low = 0, high = structures - 1;
    while (low < high) {
        const long middle = (low + high) >> 1;
        ends[middle] > thread ? high = middle : low = middle + 1;
    }
    owners[thread] = int(low);
}

// For each structure. No vector has shrunk by more than Gershgorin's bound, which a rotation leaves at 1.
extern "C" void deform(long thread, const double* cells, const Grid* grids, double reach, Lattice* lattices) {
    const Grid& grid = grids[thread];
    const auto cell = reinterpret_cast<const double(*)[3]>(cells + 9 * thread);
    Lattice now;
    double m[3][3];
    for (int i = 0; i < 3; ++i) {
        for (int c = 0; c < 3; ++c)
            now.basis[i][c] = grid.periodic[i] ? along(grid.combination[i], cell, c) : grid.built[i][c];
    }
    for (int i = 0; i < 3; ++i) {
        const double *a = now.basis[(i + 1) % 3], *b = now.basis[(i + 2) % 3];
        for (int c = 0; c < 3; ++c) {
            now.inverse[c][i] = a[(c + 1) % 3] * b[(c + 2) % 3] - a[(c + 2) % 3] * b[(c + 1) % 3];
            m[i][c] = along(grid.built_inverse[i], now.basis, c);
        }
    }
    const double determinant = along(now.basis[0], now.inverse, 0);
    double least = __builtin_inf();
    for (int i = 0; i < 3; ++i) {
        double bound = 0;
        for (int j = 0; j < 3; ++j) {
            now.inverse[i][j] /= determinant;
            const double product = m[i][0] * m[j][0] + m[i][1] * m[j][1] + m[i][2] * m[j][2];
            bound += i == j ? product : -__builtin_fabs(product);
        }
        least = !(bound > 0) ? 0 : bound < least ? bound : least;
    }
    now.complete = __builtin_sqrt(least) * reach;
    lattices[thread] = now;
}

// For each atom. `references` are fractional coordinates, wrapped into the cell.
extern "C" void locate(long thread, const double* positions, const int* owners, const Grid* grids,
                       const Lattice* lattices, double* references, int* bin_of, int* ranks, int* starts,
                       long* flags) {
    const double* x = positions + 3 * thread;
    const Grid& grid = grids[owners[thread]];
    if (!is_sane(x)) report(flags, 0, thread, BAD_STRUCTURE);
    long bin = 0;
    for (int axis = 0; axis < 3; ++axis) {
        double fraction = is_sane(x) ? along(x, lattices[owners[thread]].inverse, axis) : 0;
        if (grid.periodic[axis]) fraction -= __builtin_floor(fraction);
        references[3 * thread + axis] = fraction;
        bin = bin * grid.bins[axis] + bin_along(grid, axis, slice_of(grid, axis, fraction));
    }
    bin_of[thread] = int(bin += grid.first_bin);
    ranks[thread] = atomic_add(starts + bin, 1);
}

// These two replace each number by the sum of those before it.
extern "C" void add_runs(long thread, const int* numbers, long count, int* sums) {
    int sum = 0;
    for (long k = thread * RUN; k < (thread + 1) * RUN && k < count; ++k) sum += numbers[k];
    sums[thread] = sum;
}

extern "C" void scan_runs(long thread, int* numbers, long count, const int* sums) {
    int sum = sums ? sums[thread] : 0;
    for (long k = thread * RUN; k < (thread + 1) * RUN && k < count; ++k) {
        const int number = numbers[k];
        numbers[k] = sum;
        sum += number;
    }
}

extern "C" void fill_bins(long thread, const int* bin_of, const int* ranks, const int* starts, int* members) {
    members[starts[bin_of[thread]] + ranks[thread]] = int(thread);
}

// Within a bin, by their numbers, so that an atom's energy has the same bits in every run.
extern "C" void choose_slots(long thread, const int* bin_of, const int* ranks, const int* starts,
                             const int* members, int* slots) {
    const int begin = starts[bin_of[thread]], end = starts[bin_of[thread] + 1];
    const bool is_crowded = end - begin > 4096;
    int rank = is_crowded ? ranks[thread] : 0;
    for (int k = begin; k < end && !is_crowded; ++k) rank += members[k] < thread;
    slots[thread] = begin + rank;
}

// For each atom, whenever it has moved. The list is stale once two atoms together could have used up the skin.
extern "C" void follow(long thread, const double* positions, const int* species, const int* owners,
                       const Grid* grids, const Lattice* lattices, const double* references, const int* slots,
                       double cutoff, Point* points, long* flags) {
    const double* x = positions + 3 * thread;
    const Lattice& lattice = lattices[owners[thread]];
    double cells[3], moved[3], squared = 0;
    for (int axis = 0; axis < 3; ++axis) {
        moved[axis] = along(x, lattice.inverse, axis) - references[3 * thread + axis];
        cells[axis] = grids[owners[thread]].periodic[axis] ? __builtin_rint(moved[axis]) : 0;
        moved[axis] -= cells[axis];
    }
    Point point{{}, species[thread], int(thread)};
    for (int c = 0; c < 3; ++c) {
        point.x[c] = x[c] - along(cells, lattice.basis, c);
        squared += along(moved, lattice.basis, c) * along(moved, lattice.basis, c);
    }
    points[slots[thread]] = point;
    const double room = (lattice.complete - cutoff - 1e-6) / 2;
    if (!(room > 0 && squared < room * room && is_sane(x))) flags[STALE] = 1;
}

// Calls found(link, squared distance) for each neighbour of a slot, until that returns false.
template <class Found>
static void for_neighbors(long slot, const Point* points, const double* reference, const Grid& grid,
                          const Lattice& lattice, const int* starts, double reach, Found found) {
    const Point center = points[slot];
    long home[3];
    for (int axis = 0; axis < 3; ++axis) home[axis] = slice_of(grid, axis, reference[axis]);
    // Appends a step along one axis to a bin's number and to its image.
    const auto step = [&](int axis, long by, long& bin, long& image) {
        const long slice = home[axis] + by, cells = grid.periodic[axis] ? floored(slice, grid.slices[axis]) : 0;
        bin = bin * grid.bins[axis] + bin_along(grid, axis, slice - cells * grid.slices[axis]);
        image += cells * (1L << axis * IMAGE_BITS);
    };
    for (long i = -grid.extent[0]; i <= grid.extent[0]; ++i) {
        long plane = 0, plane_image = HOME;
        step(0, i, plane, plane_image);
        for (long j = -grid.extent[1]; j <= grid.extent[1]; ++j) {
            long line = plane, line_image = plane_image;
            step(1, j, line, line_image);
            for (long k = -grid.extent[2]; k <= grid.extent[2]; ++k) {
                long bin = line, image = line_image;
                step(2, k, bin, image);
                const int end = starts[grid.first_bin + bin + 1];
                for (int other = starts[grid.first_bin + bin]; other < end; ++other) {
                    double d[3];
                    const double squared = vector_to(center, points[other], image, lattice, d);
                    if (!(squared < reach * reach) || (other == slot && image == HOME)) continue;
                    if (!found(image << SLOT_BITS | other, squared)) return;
                }
            }
        }
    }
}

static int shell_of(double squared, double reach) {
    const int shell = int(squared * (SHELLS / (reach * reach)));
    return shell < SHELLS ? shell : SHELLS - 1;
}

// For each slot. `shells` is [shell][slot], and gets the row at which each starts. `keys` order the centres.
extern "C" void count_neighbors(long thread, long atoms, const Point* points, const double* references,
                                const int* owners, const Grid* grids, const Lattice* lattices, const int* starts,
                                double reach, double cutoff, long most, int* shells, long* keys, long* flags) {
    if (flags[FAULT]) return;
    const long atom = points[thread].atom, owner = owners[atom];
    int sizes[SHELLS] = {}, count = 0, inside = 0;
    for_neighbors(thread, points, references + 3 * atom, grids[owner], lattices[owner], starts, reach,
                  [&](long, double squared) {
                      ++sizes[shell_of(squared, reach)];
                      inside += squared < cutoff * cutoff;
                      return ++count <= most;
                  });
    if (count > most) report(flags, 0, atom, BAD_STRUCTURE);
    if (count > flags[LONGEST]) atomic_max(flags + LONGEST, count);
    for (int shell = 0, row = 0; shell < SHELLS; row += sizes[shell++]) shells[shell * atoms + thread] = row;
    keys[thread] = (long(points[thread].species) << 32) - inside;
}

// For each slot. Centres are sorted within a tile of slots only, so that those of a block stay close in space.
extern "C" void sort_centers(long thread, long atoms, long tile, const long* keys, int* centers) {
    const long begin = thread / tile * tile, end = begin + tile < atoms ? begin + tile : atoms, key = keys[thread];
    int rank = 0;
    for (long other = begin; other < end; ++other) rank += keys[other] < key + (other < thread);
    centers[begin + rank] = int(thread);
}

// For each centre. It meets the same neighbours as `count_neighbors`, since no product here is ever fused.
extern "C" void list_neighbors(long thread, long atoms, const int* centers, const Point* points,
                               const double* references, const int* owners, const Grid* grids,
                               const Lattice* lattices, const int* starts, double reach, const int* shells,
                               long longest, long* links, int* counts) {
    const long slot = centers[thread], atom = points[slot].atom, owner = owners[atom];
    long* const row = links + lane_start(thread, longest);
    int next[SHELLS];
    for (int shell = 0; shell < SHELLS; ++shell) next[shell] = shells[shell * atoms + slot];
    for_neighbors(slot, points, references + 3 * atom, grids[owner], lattices[owner], starts, reach,
                  [&](long link, double squared) {
                      row[WARP * next[shell_of(squared, reach)]++] = link;
                      return true;
                  });
    counts[thread] = next[SHELLS - 1];
}

// For each centre, though only one atom's does anything. It is for messages.
extern "C" void find_nearest(long thread, long atom, const int* centers, const Point* points, const int* owners,
                             const Lattice* lattices, const long* links, const int* counts, long longest,
                             const double* limits, double* least) {
    const Point own = points[centers[thread]];
    for (int k = 0; own.atom == atom && k < counts[thread]; ++k) {
        const long link = links[lane_start(thread, longest) + k * WARP];
        const Point other = points[slot_in(link)];
        double d[3];
        const double squared = vector_to(own, other, link >> SLOT_BITS, lattices[owners[atom]], d);
        if (squared < limits[other.species] && squared < *least) *least = squared;
    }
}
