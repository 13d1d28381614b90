#include "sparse.hpp"

#include <cfloat>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <utility>

namespace ld {
namespace {

// Rows of sorted integers.
struct Pattern {
    std::vector<int64_t> starts;
    std::vector<int32_t> columns;

    const int32_t* begin(int64_t row) const { return columns.data() + starts[row]; }
    const int32_t* end(int64_t row) const { return columns.data() + starts[row + 1]; }
};

// Rows that tasks find in any order, and that are then joined in the order of their numbers.
class PatternBuilder {
public:
    PatternBuilder(int32_t rows, int tasks) : starts_(size_t(rows) + 1), found_(tasks) {}

    // `columns` is scratch, which this sorts and rids of repeats.
    void add(int task, int32_t row, std::vector<int32_t>& columns) {
        std::sort(columns.begin(), columns.end());
        const auto end = std::unique(columns.begin(), columns.end());
        found_[task].rows.push_back(row);
        found_[task].columns.insert(found_[task].columns.end(), columns.begin(), end);
        starts_[row + 1] = end - columns.begin();
    }

    Pattern join() {
        Pattern pattern{std::move(starts_), {}};
        std::partial_sum(pattern.starts.begin(), pattern.starts.end(), pattern.starts.begin());
        pattern.columns.resize(pattern.starts.back());
        for (const Found& found : found_) {
            const int32_t* from = found.columns.data();
            for (const int32_t row : found.rows) {
                const int64_t size = pattern.starts[row + 1] - pattern.starts[row];
                std::copy_n(from, size, pattern.columns.data() + pattern.starts[row]);
                from += size;
            }
        }
        return pattern;
    }

private:
    struct alignas(64) Found {
        std::vector<int32_t> rows, columns;
    };

    std::vector<int64_t> starts_;
    std::vector<Found> found_;
};

// Calls body(centre, neighbours, count) with each centre's neighbours inside the cutoff.
template <class Body>
void for_filtered(const Program& program, const NeighborList& list, Range centers, Batch& batch, Body body) {
    const auto last = static_cast<int32_t>(centers.end);
    for (auto begin = static_cast<int32_t>(centers.begin); begin < last; begin += batch.size) {
        batch.filter(list, program, begin, batch_end(list, program, begin, last));
        for (int32_t k = 0; k < batch.size; ++k) body(begin + k, batch.neighbors(k), batch.count(k));
    }
}

// For each output, the atoms that it depends on.
Pattern find_clusters(const Program& program, const NeighborList& list, const std::vector<int32_t>& bounds,
                      Team& team, Workspace& workspace) {
    const int parts = static_cast<int>(bounds.size()) - 1;
    workspace.hire(std::min(parts, team.threads()));
    PatternBuilder clusters(list.centers, parts);
    team.run(parts, [&](int p, int worker) {
        std::vector<int32_t> atoms;
        const auto add = [&](int32_t center, const Link* neighbors, int32_t count) {
            if (center % 1024 == 0) team.poll(worker);
            atoms.assign(1, list.atom_in(list.center_slots[center]));
            for (int32_t j = 0; j < count; ++j) atoms.push_back(list.atom_in(slot_at(neighbors[j])));
            clusters.add(p, list.output_of(center), atoms);
        };
        for_filtered(program, list, {bounds[p], bounds[p + 1]}, workspace.workers[worker].batch, add);
    });
    return clusters.join();
}

// For each atom, the atoms that share a cluster with it.
Pattern find_couplings(const Pattern& clusters, int32_t atoms, Team& team) {
    Pattern members{std::vector<int64_t>(size_t(atoms) + 2), std::vector<int32_t>(clusters.columns.size())};
    for (const int32_t atom : clusters.columns) ++members.starts[atom + 2];
    std::partial_sum(members.starts.begin(), members.starts.end(), members.starts.begin());
    for (size_t row = 0; row + 1 < clusters.starts.size(); ++row) {
        for (const int32_t* atom = clusters.begin(row); atom != clusters.end(row); ++atom) {
            members.columns[members.starts[*atom + 1]++] = static_cast<int32_t>(row);
        }
    }
    const int tasks = team.tasks_for(clusters.columns.size(), 4096);
    PatternBuilder couplings(atoms, tasks);
    team.run(tasks, [&](int task, int worker) {
        std::vector<char> seen(atoms);
        std::vector<int32_t> found;
        const Range range = share(atoms, task, tasks);
        for (auto atom = static_cast<int32_t>(range.begin); atom < range.end; ++atom) {
            if (atom % 64 == 0) team.poll(worker);
            size_t count = 0;
            for (const int32_t* row = members.begin(atom); row != members.end(atom); ++row) {
                found.resize(
                    std::max<size_t>(found.size(), count + (clusters.end(*row) - clusters.begin(*row))));
                for (const int32_t *other = clusters.begin(*row), *end = clusters.end(*row); other != end;
                     ++other) {
                    found[count] = *other;
                    count += !std::exchange(seen[*other], char{1});
                }
            }
            found.resize(count);
            for (const int32_t other : found) seen[other] = 0;
            couplings.add(task, atom, found);
        }
    });
    return couplings.join();
}

// Where `column` stands in a row that holds it. It has no branch to mispredict.
int32_t locate(const Pattern& pattern, int32_t row, int32_t column) {
    const int32_t* const begin = pattern.begin(row);
    int64_t at = 0;
    for (int64_t size = pattern.end(row) - begin; size > 1; size -= size / 2) {
        at += begin[at + size / 2] <= column ? size / 2 : 0;
    }
    return static_cast<int32_t>(at);
}

BlockMatrix zero_matrix(const Pattern& pattern, int64_t block_size, Team& team) {
    BlockMatrix matrix;
    const int64_t size = block_size * pattern.columns.size();
    double* const blocks = matrix.blocks.reserve(size);
    const int tasks = team.tasks_for(size, 1 << 16);
    team.run(tasks, [&](int task, int) {
        const Range range = share(size, task, tasks);
        std::fill(blocks + range.begin, blocks + range.end, 0.0);
    });
    return matrix;
}

// The atom of a lane's neighbour j, or of its centre where j is its count.
int32_t atom_at(const NeighborList& list, const Lanes& lanes, int lane, int32_t j) {
    return list.atom_in(slot_at(j < lanes.n[lane] ? lanes.neighbors[lane][j] : lanes.center[lane]));
}

// Runs the kernel with 1 in `unit`[index] of every lane, and 0 in the rest of its `size` entries.
template <class Fill>
void call_with_unit(Worker& worker, double* unit, int64_t size, int64_t index, Fill fill) {
    const int width = worker.lanes.width;
    worker.call([&] {
        std::fill_n(unit, size * width, 0.0);
        std::fill_n(unit + index * width, width, 1.0);
        fill();
    });
}

double checked(const Worker& worker, int lane, double derivative) {
    if (!(std::abs(derivative) <= DBL_MAX)) worker.refuse_non_finite(lane, "derivative");
    return derivative;
}

void add_jacobian(const Program& program, const NeighborList& list, const Pattern& clusters, double* blocks,
                  Worker& worker, std::vector<double*>& targets, const std::function<void()>& poll) {
    const Lanes& lanes = worker.lanes;
    const LdGang& gang = worker.gang;
    const int64_t width = lanes.width, rows = lanes.rows, outputs = program.outputs;
    targets.resize(width * (rows + 1));
    for (int lane = 0; lane < gang.lanes; ++lane) {
        const int32_t row = list.output_of(worker.center(lane));
        for (int32_t j = 0; j <= lanes.n[lane]; ++j) {
            const int64_t block = clusters.starts[row] + locate(clusters, row, atom_at(list, lanes, lane, j));
            targets[j * width + lane] = blocks + 3 * outputs * block;
        }
    }
    const auto add = [&](int lane, int64_t j, int64_t entry, double derivative) {
        targets[j * width + lane][entry] += checked(worker, lane, derivative);
        targets[lanes.n[lane] * width + lane][entry] -= derivative;
    };
    if (gang.out_dot) {
        for (int64_t input = 0; input < 3 * rows; ++input) {
            poll();
            call_with_unit(worker, worker.r_dot, 3 * rows, input, [] {});
            for (int lane = 0; lane < gang.lanes && input < 3 * lanes.n[lane]; ++lane) {
                for (int64_t k = 0; k < outputs; ++k)
                    add(lane, input / 3, 3 * k + input % 3, gang.out_dot[k * width + lane]);
            }
        }
        return;
    }
    for (int64_t k = 0; k < outputs; ++k) {
        poll();
        call_with_unit(worker, gang.out_bar, outputs, k, [] {});
        for (int lane = 0; lane < gang.lanes; ++lane) {
            for (int64_t j = 0; j < lanes.n[lane]; ++j) {
                for (int axis = 0; axis < 3; ++axis)
                    add(lane, j, 3 * k + axis, gang.r_bar[(3 * j + axis) * width + lane]);
            }
        }
    }
}

// One part's share of the Hessian. It adds straight to the rows that it owns, and keeps its own copy of
// any other row that it touches, so that the order of every sum is fixed.
class HessianPart {
public:
    HessianPart(const NeighborList& list, const Pattern& pattern, const std::vector<int32_t>& owners,
                int part, double* blocks)
        : list_(list), pattern_(pattern), owners_(owners), part_(part), blocks_(blocks) {}

    void add_gang(Worker& worker, const double* out_bar, const std::function<void()>& poll) {
        const Lanes& lanes = worker.lanes;
        const LdGang& gang = worker.gang;
        const int64_t width = lanes.width, rows = lanes.rows, size = 3 * (rows + 1) * width;
        atoms_.resize(width * (rows + 1));
        for (int lane = 0; lane < gang.lanes; ++lane) {
            for (int32_t j = 0; j <= lanes.n[lane]; ++j)
                atoms_[lane * (rows + 1) + j] = atom_at(list_, lanes, lane, j);
        }
        center_strips_.assign(gang.lanes * 9 * (rows + 1), 0.0);
        strips_.resize(3 * size);
        for (int32_t j = 0; j < rows; ++j) {
            poll();
            for (int axis = 0; axis < 3; ++axis) {
                call_with_unit(worker, worker.r_dot, 3 * rows, 3 * j + axis, [&] {
                    if (out_bar) worker.load_rows(out_bar, gang.out_bar, worker.pairs.out_bar);
                });
                std::copy_n(gang.r_bar_dot, 3 * rows * width, &strips_[axis * size]);
            }
            for (int lane = 0; lane < gang.lanes && j < lanes.n[lane]; ++lane)
                add_neighbor(worker, lane, j, size);
        }
        for (int lane = 0; lane < gang.lanes; ++lane) {
            const int32_t *atoms = &atoms_[lane * (rows + 1)], n = lanes.n[lane];
            double* const row = row_of(atoms[n]);
            for (int32_t k = 0; k <= n; ++k)
                add_block(row, atoms[n], atoms[k], &center_strips_[9 * (lane * (rows + 1) + k)]);
        }
    }

    // No pair's energy depends on another's vector, so all the neighbours can move at once.
    void add_pairs(Worker& worker, const double* out_bar) {
        const Lanes& lanes = worker.lanes;
        const LdGang& gang = worker.gang;
        const int64_t width = lanes.width, rows = lanes.rows, size = 3 * rows * width;
        strips_.resize(3 * size);
        for (int axis = 0; axis < 3; ++axis) {
            worker.call([&] {
                for (int64_t k = 0; k < size; ++k) worker.r_dot[k] = k / width % 3 == axis;
                if (out_bar) worker.load_rows(out_bar, gang.out_bar, worker.pairs.out_bar);
            });
            std::copy_n(gang.r_bar_dot, size, strips_.data() + axis * size);
        }
        for (int lane = 0; lane < gang.lanes; ++lane) {
            const int32_t center = atom_at(list_, lanes, lane, lanes.n[lane]);
            for (int32_t j = 0; j < lanes.n[lane]; ++j) {
                const int32_t other = atom_at(list_, lanes, lane, j);
                double block[9], opposite[9];
                for (int e = 0; e < 9; ++e) {
                    // The half list counts twice.
                    block[e] = checked(worker, lane, strips_[e / 3 * size + (3 * j + e % 3) * width + lane]) * 2;
                    opposite[e] = -block[e];
                }
                for (const auto& [a, b] : {std::pair{center, other}, std::pair{other, center}}) {
                    add_block(row_of(a), a, a, block);
                    add_block(row_of(a), a, b, opposite);
                }
            }
        }
    }

    void add_copies() const {
        for (const auto& [atom, row] : copies_) {
            double* const sums = blocks_ + 9 * pattern_.starts[atom];
            for (size_t k = 0; k < row.size(); ++k) sums[k] += row[k];
        }
    }

private:
    // Adds neighbour j's row. Moving the centre is moving all its neighbours the other way, so the
    // centre's column is minus the sum of theirs, and its row likewise.
    void add_neighbor(const Worker& worker, int lane, int32_t j, int64_t size) {
        const int64_t width = worker.lanes.width, stride = worker.lanes.rows + 1;
        const int32_t *atoms = &atoms_[lane * stride], n = worker.lanes.n[lane];
        double *const row = row_of(atoms[j]), *const center_row = &center_strips_[9 * lane * stride];
        double center[9] = {};
        for (int32_t k = 0; k < n; ++k) {
            double block[9];
            const double* from = &strips_[3 * k * width + lane];
#pragma GCC unroll 9
            for (int e = 0; e < 9; ++e) {
                block[e] = from[e / 3 * size + e % 3 * width];
                center[e] -= block[e];
                center_row[9 * k + e] -= block[e];
            }
            add_block(row, atoms[j], atoms[k], block);
        }
        for (int e = 0; e < 9; ++e) center_row[9 * n + e] -= checked(worker, lane, center[e]);
        add_block(row, atoms[j], atoms[n], center);
    }

    void add_block(double* row, int32_t atom, int32_t other, const double* block) const {
        double* const sums = row + 9 * int64_t{locate(pattern_, atom, other)};
#pragma GCC unroll 9
        for (int e = 0; e < 9; ++e) sums[e] += block[e];
    }

    double* row_of(int32_t atom) {
        if (owners_[atom] == part_) return blocks_ + 9 * pattern_.starts[atom];
        return copies_.try_emplace(atom, 9 * (pattern_.end(atom) - pattern_.begin(atom)))
            .first->second.data();
    }

    const NeighborList& list_;
    const Pattern& pattern_;
    const std::vector<int32_t>& owners_;
    int part_;
    double* blocks_;
    std::unordered_map<int32_t, std::vector<double>> copies_;
    std::vector<int32_t> atoms_;         // [lane][neighbour, then the centre]
    std::vector<double> strips_;         // [axis of the moved neighbour][3n][lane]
    std::vector<double> center_strips_;  // [lane][neighbour, then the centre][3][3]
};

// A guess at the passes that a gang needs, for the choice of threads.
int64_t typical_passes(const Program& program) { return std::max(program.outputs, 16); }

}  // namespace

BlockMatrix jacobian(const Program& program, NeighborList& list, Team& team, Workspace& workspace) {
    const std::vector<int32_t> bounds =
        plan_parts(list, program, typical_passes(program), team, workspace.search);
    Pattern clusters = find_clusters(program, list, bounds, team, workspace);
    BlockMatrix matrix = zero_matrix(clusters, 3 * int64_t{program.outputs}, team);
    team.run(static_cast<int>(bounds.size()) - 1, [&](int p, int index) {
        Worker& worker = workspace.workers[index];
        worker.start(list, program, !program.reads_r_dot(), false);
        std::vector<double*> targets;
        const std::function<void()> poll = [&] { team.poll(index); };
        worker.for_gangs(
            {bounds[p], bounds[p + 1]}, team, index, [] {},
            [&] { add_jacobian(program, list, clusters, matrix.blocks.data(), worker, targets, poll); });
    });
    matrix.starts = std::move(clusters.starts);
    matrix.columns = std::move(clusters.columns);
    return matrix;
}

BlockMatrix hessian(const Program& program, NeighborList& list, const double* out_bar, Team& team,
                    Workspace& workspace) {
    const std::vector<int32_t> bounds =
        plan_parts(list, program, typical_passes(program), team, workspace.search);
    const int count = static_cast<int>(bounds.size()) - 1;
    const int32_t atoms = list.structures.atoms();
    const bool by_pairs = program.pair_rows && !list.is_given();
    if (by_pairs) list.add_half(program.cutoff, team);
    Pattern pattern = find_clusters(program, list, bounds, team, workspace);
    if (!by_pairs) pattern = find_couplings(pattern, atoms, team);
    BlockMatrix matrix = zero_matrix(pattern, 9, team);
    std::vector<int32_t> owners(atoms);
    std::vector<HessianPart> parts;
    for (int p = 0; p < count; ++p) {
        for (int32_t c = bounds[p]; c < bounds[p + 1]; ++c) owners[list.atom_in(list.center_slots[c])] = p;
        parts.emplace_back(list, pattern, owners, p, matrix.blocks.data());
    }
    team.run(count, [&](int p, int index) {
        Worker& worker = workspace.workers[index];
        worker.start(list, program, out_bar, false, by_pairs);
        const std::function<void()> poll = [&] { team.poll(index); };
        worker.for_gangs(
            {bounds[p], bounds[p + 1]}, team, index, [] {},
            [&] { by_pairs ? parts[p].add_pairs(worker, out_bar) : parts[p].add_gang(worker, out_bar, poll); });
    });
    for (const HessianPart& part : parts) part.add_copies();
    matrix.starts = std::move(pattern.starts);
    matrix.columns = std::move(pattern.columns);
    return matrix;
}

Pairs pairs(const Program& program, NeighborList& list, Team& team, Workspace& workspace) {
    list.update(program.cutoff, team, workspace.search);
    workspace.hire(1);
    Batch& batch = workspace.workers[0].batch;
    std::vector<int64_t> starts(size_t(list.centers) + 1);
    for_filtered(program, list, {0, list.centers}, batch, [&](int32_t center, const Link*, int32_t count) {
        starts[list.output_of(center) + 1] = count;
    });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    Pairs result;
    result.i.resize(starts.back());
    result.j.resize(starts.back());
    result.shifts.resize(3 * starts.back());
    for_filtered(program, list, {0, list.centers}, batch,
                 [&](int32_t center, const Link* neighbors, int32_t count) {
                     if (center % 1024 == 0) team.poll(0);
                     const int32_t slot = list.center_slots[center], s = list.structure_of(center);
                     const Vector own = list.shift_of(slot, s);
                     for (int64_t k = 0, at = starts[list.output_of(center)]; k < count; ++k, ++at) {
                         result.i[at] = list.atom_in(slot);
                         result.j[at] = list.atom_in(slot_at(neighbors[k]));
                         const Vector shift = list.shift_of(slot_at(neighbors[k]), s);
                         for (int axis = 0; axis < 3; ++axis)
                             result.shifts[3 * at + axis] = static_cast<int64_t>(shift[axis] - own[axis]);
                     }
                 });
    return result;
}

}  // namespace ld
