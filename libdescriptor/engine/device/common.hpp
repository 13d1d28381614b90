// What the device's own kernels share. Each is a function of its thread's index, and threads run in any order.

constexpr long WARP = 32;

// The list's `flags`. Once either of the first two is set, kernels that read the list do nothing.
enum { STALE, FAULT, STOP, LONGEST };

// The codes of a fault. Those between are a kernel's statuses.
enum { BAD_STRUCTURE = 0, BAD_DERIVATIVE = (1 << 20) - 2, BAD_VALUE };

// Keeps the fault of the first term and the first atom, whichever thread comes first. lists.py reads it.
static void report(long* flags, long term, long atom, long code) {
    atomic_max(flags + FAULT, (1L << 62) - (term << 50 | atom << 20 | code));
}

static bool is_finite(double x) { return __builtin_fabs(x) < __builtin_inf(); }

// Where a thread's entry lies in an array [warp][row][lane].
static long lane_start(long thread, long rows) { return thread / WARP * rows * WARP + thread % WARP; }

// An atom, wrapped into its cell. Points are sorted in space, and a point's index is its *slot*.
struct alignas(32) Point {
    double x[3];
    int species, atom;
};

// A structure's cell, as short vectors. An open axis keeps the unit vector that it had at the build.
struct Lattice {
    double basis[3][3], inverse[3][3];
    double complete;  // Atoms that have not moved from their places in the cell are listed up to this far.
};

// A neighbour in 64 bits: its slot, and then its image along each axis, counted from -1024.
constexpr int SLOT_BITS = 30, IMAGE_BITS = 11;
constexpr long HOME = 1024L | 1024L << IMAGE_BITS | 1024L << 2 * IMAGE_BITS;

static long slot_in(long link) { return link & ((1L << SLOT_BITS) - 1); }

// The vector to a neighbour, and its squared length. Seen from the other end it has exactly the other sign.
static double vector_to(const Point& center, const Point& other, long image, const Lattice& lattice, double* d) {
    for (int c = 0; c < 3; ++c) d[c] = other.x[c] - center.x[c];
    if (image != HOME) {
        for (int axis = 0; axis < 3; ++axis) {
            const double cells = int(image >> axis * IMAGE_BITS & 2047) - 1024;
            for (int c = 0; c < 3; ++c) d[c] += cells * lattice.basis[axis][c];
        }
    }
    return d[0] * d[0] + d[1] * d[1] + d[2] * d[2];
}
