// Before and after a potential's or a descriptor's kernel: its inputs from the list, and its outputs to the atoms.
// A launch takes one chunk of the centres, a thread for each. terms.py launches these, and names their arrays.
//
// With `stride` 2, each neighbour's vector is followed by a row that holds the values of the pair's two atoms.

constexpr int SKIPPED = -1;  // A thread's status, where its centre is given nothing.
constexpr int TOTALS = 10;   // Of a structure: the strain's gradient, and then the sum of the values.

// `limits` are squared cutoffs [centre][neighbour]. `codes` has the kernel's code for each species as a
// neighbour, and then as a centre, where it is negative for one that is given nothing.
extern "C" void gather(long thread, long first, const int* centers, const Point* points, const int* owners,
                       const Lattice* lattices, const long* links, const int* counts, long longest, long kinds,
                       const double* limits, const int* codes, const double* atom_values, long stride, long rows,
                       double* r, int* species, int* others, int* n, int* center, int* atoms, int* status,
                       long* flags) {
    status[thread] = SKIPPED;
    if (flags[STALE] || flags[FAULT]) return;
    const Point own = points[centers[first + thread]];
    const Lattice& lattice = lattices[owners[own.atom]];
    const long* const row = links + lane_start(first + thread, longest);
    const int listed = counts[first + thread];
    r += lane_start(thread, 3 * rows);
    others += lane_start(thread, rows);
    long count = 0;
    for (int k = 0; k < listed; ++k) {
        const long link = row[k * WARP];
        const Point other = points[slot_in(link)];
        double d[3];
        const double squared = vector_to(own, other, link >> SLOT_BITS, lattice, d);
        if (squared < 1e-12) return report(flags, 0, own.atom, BAD_STRUCTURE);
        if (!(squared < limits[own.species * kinds + other.species])) continue;
        for (int c = 0; c < 3; ++c) r[(3 * count + c) * WARP] = d[c];
        others[count * WARP] = other.atom;
        if (stride == 2) {
            const double values[3] = {atom_values[own.atom], atom_values[other.atom], 0};
            for (int c = 0; c < 3; ++c) r[(3 * count + 3 + c) * WARP] = values[c];
        } else if (species) {  // Two to a cell.
            species[2 * (lane_start(thread, rows / 2) + count / 2 * WARP) + count % 2] = codes[other.species];
        }
        count += stride;
    }
    n[thread] = int(count);
    atoms[thread] = own.atom;
    center[thread] = codes[kinds + own.species];
    status[thread] = codes[kinds + own.species] < 0 ? SKIPPED : 0;
}

// r = (x[j] - x[i]) (1 + ε), so its tangent is ẋ[j] - ẋ[i] + r ε̇. Either of those may be null.
extern "C" void gather_tangents(long thread, const int* status, const int* atoms, const int* n, const int* others,
                                const int* owners, const double* r, long stride, long rows,
                                const double* positions_dot, const double* strain_dot, double* tangents) {
    if (status[thread]) return;
    const long atom = atoms[thread], start = lane_start(thread, 3 * rows);
    for (long j = 0; j < n[thread]; ++j) {
        const bool is_vector = !(j & (stride - 1));
        const long other = is_vector ? others[lane_start(thread, rows) + j * WARP] : atom;
        for (int c = 0; c < 3; ++c) {
            double sum = positions_dot ? positions_dot[3 * other + c] - positions_dot[3 * atom + c] : 0;
            for (int b = 0; b < 3 && strain_dot && is_vector; ++b)
                sum += r[start + (3 * j + b) * WARP] * strain_dot[9L * owners[atom] + 3 * b + c];
            tangents[start + (3 * j + c) * WARP] = sum;
        }
    }
}

extern "C" void gather_weights(long thread, const int* status, const int* atoms, long outputs,
                               const double* by_atom, double* by_lane) {
    for (long k = 0; k < outputs && !status[thread]; ++k)
        by_lane[lane_start(thread, outputs) + k * WARP] = by_atom[atoms[thread] * outputs + k];
}

static bool add_outputs(long thread, long atom, long outputs, double scale, const double* by_lane, double* by_atom) {
    bool finite = true;
    for (long k = 0; by_lane && k < outputs; ++k) {
        const double value = scale * by_lane[lane_start(thread, outputs) + k * WARP];
        finite &= is_finite(value);
        by_atom[atom * outputs + k] += value;
    }
    return finite;
}

// `r_bar` holds the adjoints that go to the atoms. If they are tangents, `r_bar_first` holds those that they are
// tangents of. Where each pair is `mirrored`, its other end has the opposite adjoint, so neither adds to the other.
// `totals` is [structure][TOTALS][column], with many columns so that few threads wait for one address.
// A pair's virial goes to its centre, or for the heat flux `by_neighbor`.
extern "C" void scatter(long thread, long term, const int* status, const int* atoms, const int* n, const int* others,
                        const int* owners, long stride, long rows, long outputs, const double* r, const double* out,
                        const double* out_dot, const double* r_bar, const double* r_bar_first,
                        const double* positions_dot, const double* strain_dot, double scale, double sign,
                        long mirrored, long columns, double* values, double* values_dot, double* gradient,
                        double* totals, double* virials, long by_neighbor, double* atom_values_bar, long* flags) {
    if (status[thread] == SKIPPED) return;
    const long atom = atoms[thread], owner = owners[atom], start = lane_start(thread, 3 * rows);
    if (status[thread]) return report(flags, term, atom, status[thread]);
    if (!add_outputs(thread, atom, outputs, scale, out, values)) return report(flags, term, atom, BAD_VALUE);
    if (!add_outputs(thread, atom, outputs, scale, out_dot, values_dot))
        return report(flags, term, atom, BAD_DERIVATIVE);
    if (!r_bar) return;

    double own[3] = {}, sums[TOTALS] = {};
    const auto read = [&](const double* array, long j, double factor, double* vector) {
        for (int c = 0; c < 3; ++c) vector[c] = factor * array[start + (3 * j + c) * WARP];
    };
    for (long j = 0, count = n[thread]; j < count; j += stride) {
        const long other = others[lane_start(thread, rows) + j * WARP];
        double d[3], bar[3], first[3];
        read(r, j, 1, d);
        read(r_bar, j, scale, bar);
        for (int k = 0; k < 9; ++k) sums[k] += d[k / 3] * bar[k % 3];
        if (virials && by_neighbor && !mirrored) {
            for (int k = 0; k < 9; ++k) atomic_add(virials + 9 * other + k, d[k / 3] * bar[k % 3]);
        }
        if (r_bar_first) {
            read(r_bar_first, j, scale, first);
            for (int k = 0; k < 9; ++k) {
                const int a = k / 3, b = k % 3;
                if (positions_dot) sums[k] += (positions_dot[3 * other + a] - positions_dot[3 * atom + a]) * first[b];
                if (strain_dot) bar[a] += strain_dot[9 * owner + k] * first[b];
            }
        }
        for (int c = 0; c < 3; ++c) {
            own[c] -= bar[c];
            if (!mirrored) atomic_add(gradient + 3 * other + c, sign * bar[c]);
        }
        if (atom_values_bar) {
            read(r_bar, j + 1, scale, bar);
            atomic_add(atom_values_bar + atom, bar[0]);
            atomic_add(atom_values_bar + other, bar[1]);
        }
    }
    if (!is_finite(own[0] + own[1] + own[2])) return report(flags, term, atom, BAD_DERIVATIVE);
    for (int c = 0; c < 3; ++c) atomic_add(gradient + 3 * atom + c, (mirrored ? 2 : 1) * sign * own[c]);
    sums[TOTALS - 1] = out ? scale * out[lane_start(thread, outputs)] : 0;
    for (int k = 0; k < TOTALS; ++k) {
        atomic_add(totals + (TOTALS * owner + k) * columns + (thread & (columns - 1)), sums[k]);
        if (virials && k < 9 && (mirrored || !by_neighbor)) virials[9 * atom + k] += sums[k];
    }
}

// For each of a structure's totals.
extern "C" void add_columns(long thread, const double* totals, long columns, double* strain_gradient, double* sums) {
    double sum = 0;
    for (long k = 0; k < columns; ++k) sum += totals[thread * columns + k];
    const long owner = thread / TOTALS, k = thread % TOTALS;
    (k < 9 ? strain_gradient[9 * owner + k] : sums[owner]) = sum;
}

// For each parameter. `copies` is [copy][parameter].
extern "C" void add_copies(long thread, const double* copies, long count, long size, double scale, double* sums) {
    double sum = 0;
    for (long k = 0; k < count; ++k) sum += copies[k * size + thread];
    sums[thread] = scale * sum;
}
