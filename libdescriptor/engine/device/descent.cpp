// The minimiser of src/minimize.cpp, for many structures at once. descent.py launches these, in this order.
//
// A structure's coordinates are *rows* of three: its atoms', and then three of strain. Some kernels have a thread
// for each listed structure. The others have a *team* of threads for each, which share its rows.
//
// L-BFGS's two loops would each wait for a sum over the atoms at every turn. So they work on a table of the
// products of the remembered vectors, as in Chen, Wang and Zhou, "Large-scale L-BFGS using MapReduce", NIPS (2014).
namespace ld {
struct Matrix {
    double rows[3][3];

    double* operator[](long k) { return rows[k]; }
    const double* operator[](long k) const { return rows[k]; }
};
}  // namespace ld

#include "descent.hpp"

using namespace ld;

// A row of `totals`, as in src/python/relax.cpp.
struct Totals {
    Matrix cell, virial;
    double energy, evaluated, converged, steps, residual;
};

// One structure's search. descent.py fills the fields up to `strain`.
struct Walk {
    long atom, row, slots;  // Its first atom and row, and the room in its ring of remembered steps.
    long history, table;    // Where its parts of those arrays start.
    Strain strain;

    Matrix stretch;  // Of the place that is being tried.
    Pace pace;
    Line line;
    Height here;
    long count, spare;  // The remembered steps lie in the slots before the spare one.
    long harmonic;
    bool is_done, moves, learns, proposes;
    double own_share;  // The gradient's, in the next step.
    // What a team adds up. The bits of a square have the same order as its value.
    double slope;
    long longest;

    long rows() const { return strain.atoms + 3; }
    long strain_row() const { return row + strain.atoms; }
    long slot(long age) const { return spare - 1 - age + (age >= spare) * slots; }
    // Each slot has a step s, and then the change y of the gradient.
    long step_in(long slot) const { return history + 6 * rows() * slot; }
    long change_in(long slot) const { return step_in(slot) + 3 * rows(); }
};
static_assert(sizeof(Walk) == 392 && __builtin_offsetof(Walk, stretch) == 208);

// The table has a line for each slot. With g the gradient, it starts with these, of that slot's s and y.
enum { S_G, Y_G, S_NEW, Y_NEW, S_S, S_SHARE, Y_SHARE, HEAD };

// Then come its s · y and y · y with each slot's y. The first is kept only where y is no older.
struct Table {
    double* numbers;
    long slots;

    Table(const Walk& walk, double* tables) : numbers(tables + walk.table), slots(walk.slots) {}
    double* operator[](long slot) const { return numbers + slot * (HEAD + 2 * slots); }
    double& sy(long i, long j) const { return (*this)[i][HEAD + j]; }
    double& yy(long i, long j) const { return (*this)[i][HEAD + slots + j]; }
};

// A thread of a team.
struct Mate {
    int walk, rank, size;
    int listed;  // Where the list has its structure's first atom.
};

static double dot(const double* a, const double* b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

static void add_up(Walk& walk, double slope, double longest) {
    atomic_add(&walk.slope, slope);
    atomic_max(&walk.longest, __builtin_bit_cast(long, longest));
}

// For each structure, listed or not.
extern "C" void set_out(long thread, Walk* walks) {
    walks[thread].pace = Pace();
    walks[thread].stretch = walks[thread].strain.stretch(Matrix{}[0]);
}

extern "C" void aim(long thread, const int* members, Walk* walks, const double* x, const double* step, double* cells) {
    Walk& walk = walks[members[thread]];
    if (walk.is_done || !walk.line.is_open()) walk.line.fraction = 0;
    double strain[9];
    for (long k = 0, at = 3 * walk.strain_row(); k < 9; ++k, ++at)
        strain[k] = x[at] + (walk.line.fraction ? walk.line.fraction * step[at] : 0);
    walk.stretch = walk.strain.stretch(strain);
    reinterpret_cast<Matrix*>(cells)[thread] = product(walk.strain.cell, walk.stretch);
    walk.slope = 0, walk.longest = 0;
}

extern "C" void shape(long thread, const Mate* mates, const Walk* walks, const double* x, const double* step,
                      double* x_there, double* trial) {
    const Mate mate = mates[thread];
    const Walk& walk = walks[mate.walk];
    for (long row = mate.rank; row < walk.rows(); row += mate.size) {
        double there[3];
        for (long c = 0, at = 3 * (walk.row + row); c < 3; ++c, ++at)
            x_there[at] = there[c] = x[at] + (walk.line.fraction ? walk.line.fraction * step[at] : 0);
        if (row < walk.strain.atoms) transform(there, 1, walk.stretch, trial + 3 * (mate.listed + row));
    }
}

// After the forces.
extern "C" void read_forces(long thread, const Mate* mates, Walk* walks, const char* fixed, const double* found,
                            const double* step, double* gradient_there) {
    const Mate mate = mates[thread];
    Walk& walk = walks[mate.walk];
    const Matrix stretch = walk.stretch;
    double slope = 0, longest = 0;
    for (long atom = mate.rank, atoms = walk.strain.atoms; atom < atoms; atom += mate.size) {
        double own[3], *const gradient = gradient_there + 3 * (walk.row + atom);
        for (int c = 0; c < 3; ++c) own[c] = fixed[walk.atom + atom] ? 0 : -found[3 * (mate.listed + atom) + c];
        longest = larger(longest, square(own));
        transform(own, 1, stretch, gradient);
        slope += dot(gradient, step + 3 * (walk.row + atom));
    }
    add_up(walk, slope, longest);
}

extern "C" void judge(long thread, const int* members, Walk* walks, const double* cells, const double* sums,
                      const double* virials, const double* step, double fmax, long most_steps, long patience,
                      double* gradient_there, double* tables, double* totals, int* ended) {
    Walk& walk = walks[members[thread]];
    Totals& total = reinterpret_cast<Totals*>(totals)[members[thread]];
    walk.moves = walk.learns = walk.proposes = false;
    ended[thread] = walk.is_done;
    if (walk.is_done) return;
    const Matrix cell = reinterpret_cast<const Matrix*>(cells)[thread];
    const Matrix virial = reinterpret_cast<const Matrix*>(virials)[thread];
    Height there{sums[thread], __builtin_sqrt(__builtin_bit_cast(double, walk.longest))};
    if (walk.strain.is_free) {
        double volume = 0, *const gradient = gradient_there + 3 * walk.strain_row();
        for (int k = 0; k < 3; ++k)
            volume += cell[0][k] * (cell[1][(k + 1) % 3] * cell[2][(k + 2) % 3] - cell[1][(k + 2) % 3] * cell[2][(k + 1) % 3]);
        walk.strain.read(walk.stretch, virial, __builtin_fabs(volume), gradient, there);
        for (int k = 0; k < 9; ++k) walk.slope += gradient[k] * step[3 * walk.strain_row() + k];
    }
    const bool is_first = !total.evaluated;
    if (!is_first && walk.line.is_open()) {
        total.steps += 1;
        walk.learns = walk.line.accepts(walk.here, there, walk.slope);
    }
    if (is_first || walk.learns) {
        walk.moves = true, walk.here = there;
        total = {cell, virial, sums[thread], 1, double(there.residual < fmax), total.steps, there.residual};
    } else if (walk.line.is_open() && total.steps < most_steps) {
        return;
    } else {
        walk.is_done = !walk.count;
        walk.count = 0, walk.pace.forget();
    }
    walk.harmonic += !is_first && walk.here.residual < harmonic_residual;
    walk.is_done |= total.converged || total.steps >= most_steps || walk.harmonic >= patience;
    ended[thread] = walk.is_done;
    walk.proposes = !walk.is_done;
    for (long slot = 0; slot < walk.slots; ++slot) {
        for (int k = 0; k <= S_S; ++k) Table(walk, tables)[slot][k] = 0;
    }
}

// `positions` and `forces` are those of the last step that was taken.
extern "C" void accept(long thread, const Mate* mates, const Walk* walks, const double* x_there,
                       const double* gradient_there, const double* trial, const double* found, double* x,
                       double* gradient, double* history, double* positions, double* forces) {
    const Mate mate = mates[thread];
    const Walk& walk = walks[mate.walk];
    for (long k = mate.rank; walk.moves && k < 3 * walk.rows(); k += mate.size) {
        const long at = 3 * walk.row + k;
        history[walk.step_in(walk.spare) + k] = x_there[at] - x[at];
        history[walk.change_in(walk.spare) + k] = gradient_there[at] - gradient[at];
        x[at] = x_there[at], gradient[at] = gradient_there[at];
        if (k >= 3 * walk.strain.atoms) continue;
        positions[3 * walk.atom + k] = trial[3L * mate.listed + k];
        forces[3 * walk.atom + k] = found[3L * mate.listed + k];
    }
}

// The teams once for each slot, from the spare one back.
extern "C" void multiply(long thread, long teams, const Mate* mates, const Walk* walks, const double* history,
                         const double* gradient, double* tables) {
    const Mate mate = mates[thread % teams];
    const Walk& walk = walks[mate.walk];
    const long age = thread / teams - 1;
    if (!walk.proposes || !walk.learns || age >= walk.count) return;
    const long slot = age < 0 ? walk.spare : walk.slot(age);
    double sums[S_S + 1] = {};
    for (long k = mate.rank; k < 3 * walk.rows(); k += mate.size) {
        const double s = history[walk.step_in(slot) + k], y = history[walk.change_in(slot) + k];
        const double g = gradient[3 * walk.row + k], newest = history[walk.change_in(walk.spare) + k];
        sums[S_G] += s * g, sums[Y_G] += y * g, sums[S_NEW] += s * newest, sums[Y_NEW] += y * newest;
        sums[S_S] += s * s;
    }
    for (int k = 0; k <= S_S; ++k) atomic_add(Table(walk, tables)[slot] + k, sums[k]);
}

// Finds each vector's share in the next step.
extern "C" void propose(long thread, const int* members, Walk* walks, double* tables) {
    Walk& walk = walks[members[thread]];
    if (!walk.proposes) return;
    const Table table(walk, tables);
    const long newest = walk.spare;
    if (walk.learns && walk.pace.learn(table[newest][S_NEW], table[newest][Y_NEW], table[newest][S_S])) {
        walk.spare = (newest + 1) % walk.slots;
        walk.count += walk.count + 1 < walk.slots;
        for (long age = 0; age < walk.count; ++age) {
            const long i = walk.slot(age);
            table.sy(i, newest) = table[i][S_NEW];
            table.yy(i, newest) = table.yy(newest, i) = table[i][Y_NEW];
        }
    }
    const Walk own = walk;  // A copy, which no store can change.
    const double haste = own.pace.haste, softness = own.pace.softness;
    for (long age = 0; age < own.count; ++age) {
        const long i = own.slot(age);
        double sum = -haste * table[i][S_G];
        for (long newer = 0; newer < age; ++newer) sum -= table[own.slot(newer)][S_SHARE] * table.sy(i, own.slot(newer));
        table[i][S_SHARE] = sum / table.sy(i, i);
        table[i][Y_SHARE] = -softness * table[i][S_SHARE];
    }
    for (long age = own.count - 1; age >= 0; --age) {
        const long i = own.slot(age);
        double sum = -softness * haste * table[i][Y_G];
        for (long other = 0; other < own.count; ++other) {
            const long j = own.slot(other);
            sum += table[j][Y_SHARE] * table.yy(i, j) + (other > age ? table[j][S_SHARE] * table.sy(j, i) : 0);
        }
        table[i][S_SHARE] -= sum / table.sy(i, i);
    }
    walk.own_share = -softness * haste;
    walk.slope = 0, walk.longest = 0;
}

extern "C" void combine(long thread, const Mate* mates, Walk* walks, const double* history, const double* gradient,
                        double* tables, double* step) {
    const Mate mate = mates[thread];
    const Walk walk = walks[mate.walk];
    if (!walk.proposes) return;
    double slope = 0, longest = 0;
    for (long row = mate.rank; row < walk.rows(); row += mate.size) {
        const double* const g = gradient + 3 * (walk.row + row);
        double sum[3] = {walk.own_share * g[0], walk.own_share * g[1], walk.own_share * g[2]};
        for (long age = 0; age < walk.count; ++age) {
            const long i = walk.slot(age);
            const double *const s = history + walk.step_in(i) + 3 * row, *const y = history + walk.change_in(i) + 3 * row;
            const double* const shares = Table(walk, tables)[i];
            for (int c = 0; c < 3; ++c) sum[c] += shares[S_SHARE] * s[c] + shares[Y_SHARE] * y[c];
        }
        for (int c = 0; c < 3; ++c) step[3 * (walk.row + row) + c] = sum[c];
        slope += dot(g, sum);
        if (row < walk.strain.atoms) longest = larger(longest, square(sum));
    }
    add_up(walks[mate.walk], slope, longest);
}

extern "C" void open_line(long thread, const int* members, Walk* walks, const double* step) {
    Walk& walk = walks[members[thread]];
    const double longest = __builtin_sqrt(__builtin_bit_cast(double, walk.longest));
    if (walk.proposes) walk.line = {walk.slope, walk.strain.allowed(longest, step + 3 * walk.strain_row())};
}
