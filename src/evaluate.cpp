#include "evaluate.hpp"

#include <cfloat>
#include <cmath>
#include <utility>

#include "errors.hpp"

namespace ld {
namespace {

constexpr int totals_size = 10, sum_index = 9;

bool is_finite(double value) { return std::abs(value) <= DBL_MAX; }

// The address that slot 0 would have. It may lie outside the buffer, so this isn't pointer arithmetic.
Point* by_slot(const Part& part, int plane = 0) {
    return reinterpret_cast<Point*>(reinterpret_cast<uintptr_t>(part.planes[plane].data()) -
                                    part.touched.begin * sizeof(Point));
}

int planes_of(const Request& request) { return request.neighbor_virials ? 4 : 1; }

Range touched_slots(const NeighborList& list, Range centers, Range slots) {
    for (int64_t page = centers.begin / list.page_size; page * list.page_size < centers.end; ++page) {
        slots = {std::min(slots.begin, list.pages[page].slots.begin),
                 std::max(slots.end, list.pages[page].slots.end)};
    }
    return slots;
}

// Then each pair is taken from one end, and counts twice. In a caller's list it may have only one end listed.
bool by_pairs(const Program& program, const NeighborList& list) { return program.pair_rows && !list.is_given(); }

// Then the neighbours' halves of the pairs' energies are summed with the forces, as their fourth number.
bool energies_ride(const Program& program, const NeighborList& list, const Request& request) {
    return by_pairs(program, list) && request.values && request.gradient && !program.reads_r_dot();
}

// Evaluates one part of the centres.
class Sweep {
public:
    Sweep(const Program& program, const Program* partner, const NeighborList& list, const Request& request,
          const Point* tangents, const Point* dashes, Part& part, Worker& worker)
        : program_(program),
          partner_(partner),
          list_(list),
          request_(request),
          tangents_(tangents),
          dashes_(dashes),
          part_(part),
          worker_(worker),
          gang_(worker.gang),
          lanes_(worker.lanes),
          width_(program.width),
          pairs_(by_pairs(program, list)),
          riding_(energies_ride(program, list, request)),
          several_(list.structures.count() > 1),
          per_gang_(several_ || request.center_virials) {}

    void run(Range centers, Team& team, int worker) {
        worker_.start(list_, program_, request_.out_bar, request_.out_bar_dot, pairs_, partner_);
        gang_.parameters_dot = request_.parameters_dot;
        if (request_.gradient || pairs_) part_.touched = touched_slots(list_, centers, part_.owned);
        if (pairs_) {
            const size_t slots = part_.touched.end - part_.touched.begin;
            part_.values.assign(request_.values && !riding_ ? slots : 0, 0.0);
            part_.values_dot.assign(request_.values_dot ? slots : 0, 0.0);
            part_.virials.assign(request_.center_virials ? 9 * slots : 0, 0.0);
            part_.atom_values_bar.assign(request_.atom_values_bar ? slots : 0, 0.0);
        }
        if (request_.gradient) {
            for (int plane = 0; plane < planes_of(request_); ++plane)
                part_.planes[plane].reserve(part_.touched.end - part_.touched.begin);
            cleared_ = part_.touched.begin;
            worker_.sums = by_slot(part_);
        }
        const bool empty = centers.begin == centers.end;
        part_.first_structure = empty ? 0 : list_.structure_of(static_cast<int32_t>(centers.begin));
        const int32_t last = empty ? -1 : list_.structure_of(static_cast<int32_t>(centers.end - 1));
        part_.totals.assign(totals_size * size_t(last + 1 - part_.first_structure), 0.0);

        worker_.for_gangs(centers, team, worker, [&] { start_batch(); }, [&] { run_gang(); });

        if (!empty && !per_gang_) flush(width_);
        if (request_.gradient) clear_to(part_.touched.end);
        add_columns(gang_.parameters_bar, part_.parameters_bar);
        add_columns(gang_.parameters_bar_dot, part_.parameters_bar_dot);
    }

private:
    // Just ahead of use, so that a large structure's sums pass through the cache once.
    void clear_to(int64_t slot) {
        if (slot <= cleared_) return;
        for (int plane = 0; plane < planes_of(request_); ++plane)
            std::memset(by_slot(part_, plane) + cleared_, 0, (slot - cleared_) * sizeof(Point));
        cleared_ = slot;
    }

    void start_batch() {
        const Batch& batch = worker_.batch;
        if (request_.gradient)
            clear_to(touched_slots(list_, {batch.first, batch.first + batch.size}, {0, 0}).end);
        if (!several_) return;
        structures_.resize(batch.size);
        for (int32_t k = 0, s = list_.structure_of(batch.first); k < batch.size; ++k) {
            while (batch.first + k >= list_.end_center(s)) ++s;
            structures_[k] = s;
        }
    }

    int32_t structure(int lane) const {
        return several_ ? structures_[worker_.center(lane) - worker_.batch.first] : 0;
    }

    void run_gang() {
        worker_.call([&] { fill_inputs(); });
        const PairCall& pairs = worker_.pairs;
        if (request_.values) store_rows(gang_.out, request_.values, "value");
        if (request_.values_dot) store_rows(gang_.out_dot, request_.values_dot, "derivative");
        if (pairs_) share_out();
        if (request_.sums) {
            const double* __restrict const values = gang_.out;
            double* __restrict const sums = totals_ + sum_index * width_;
            for (int64_t lane = 0, count = gang_.lanes; lane < count; ++lane) sums[lane] += values[lane];
        }
        const bool virials = request_.strain_gradient || request_.center_virials;
        if (riding_) {
            check(worker_.loops->scatter_with_energies(lanes_, gang_.r_bar, by_slot(part_), gang_.r, totals_,
                                                       pairs.out));
        } else if (virials && request_.gradient && !gang_.r_bar_dot) {
            check(worker_.loops->scatter_with_virial(lanes_, gang_.r_bar, by_slot(part_), gang_.r, totals_));
        } else {
            if (virials) add_virials();
            if (request_.gradient) add_gradient();
        }
        if (request_.neighbor_virials) {
            Point* const rows[3] = {by_slot(part_, 1), by_slot(part_, 2), by_slot(part_, 3)};
            worker_.loops->scatter_outer(lanes_, gang_.r, gang_.r_bar, rows, pairs_);
        }
        if (per_gang_) flush(static_cast<int>(gang_.lanes));
    }

    // r = (x[j] - x[i]) (1 + ε), so its tangent is ẋ[j] - ẋ[i] + r ε̇. `unstrained` holds the first two terms.
    double* unstrained() const { return request_.strain_dot ? worker_.spare : worker_.r_dot; }

    void fill_inputs() {
        if (request_.out_bar) worker_.load_rows(request_.out_bar, gang_.out_bar, worker_.pairs.out_bar);
        if (request_.out_bar_dot)
            worker_.load_rows(request_.out_bar_dot, gang_.out_bar_dot, worker_.pairs.out_bar_dot);
        if (!gang_.r_dot) return;
        if (dashes_) {
            worker_.loops->gather(lanes_, dashes_, worker_.spare, nullptr);
            gang_.r_dash = worker_.spare;
        }
        if (tangents_) {
            worker_.loops->gather(lanes_, tangents_, unstrained(), nullptr);
        } else {
            std::fill_n(unstrained(), int64_t{3} * lanes_.rows * width_, 0.0);
        }
        if (request_.strain_dot) add_strained(unstrained(), gang_.r, false, worker_.r_dot);
    }

    // out = a + b ε̇, or a + b ε̇ᵀ
    void add_strained(const double* a, const double* b, bool transposed, double* out) {
        alignas(64) double matrix[9 * max_width];
        for (int lane = 0; lane < width_; ++lane) {
            const double* strain =
                request_.strain_dot + 9 * int64_t{structure(lane < gang_.lanes ? lane : 0)};
            for (int k = 0; k < 9; ++k)
                matrix[k * width_ + lane] = strain[transposed ? k % 3 * 3 + k / 3 : k];
        }
        worker_.loops->add_product(lanes_, a, b, matrix, out);
    }

    // ε̄ = Σ (x[j] - x[i]) ⊗ r̄, with the positions before the strain.
    void add_virials() {
        worker_.loops->add_outer(lanes_, gang_.r, gang_.r_bar_dot ? gang_.r_bar_dot : gang_.r_bar, totals_);
        if (gang_.r_bar_dot && tangents_)
            worker_.loops->add_outer(lanes_, unstrained(), gang_.r_bar, totals_);
    }

    // x̄[j] = Σ r̄ (1 + ε)ᵀ
    void add_gradient() {
        double* terms = gang_.r_bar_dot ? gang_.r_bar_dot : gang_.r_bar;
        if (gang_.r_bar_dot && request_.strain_dot) add_strained(terms, gang_.r_bar, true, terms);
        check(worker_.loops->scatter(lanes_, terms, by_slot(part_)));
    }

    void check(unsigned faulty_lanes) const {
        if (faulty_lanes) worker_.refuse_non_finite(__builtin_ctz(faulty_lanes), "derivative");
    }

    // Calls body(lane, row, centre, neighbour) for the gang's pairs, with the atoms' places in a part's sums.
    template <class Body>
    void for_pairs(Body body) const {
        const auto place = [&](Link link) { return slot_at(link) - part_.touched.begin; };
        for (int lane = 0; lane < gang_.lanes; ++lane) {
            for (int64_t j = 0; j < lanes_.n[lane]; ++j)
                body(lane, j, place(lanes_.center[lane]), place(lanes_.neighbors[lane][j]));
        }
    }

    // Gives the neighbours their halves of what the centres have been given.
    void share_out() {
        const PairCall& pairs = worker_.pairs;
        const auto share = [&](const double* per_pair, std::vector<double>& sums) {
            for_pairs([&](int lane, int64_t j, int64_t, int64_t other) { sums[other] += per_pair[j * width_ + lane]; });
        };
        if (request_.values && !riding_) share(pairs.out, part_.values);
        if (request_.values_dot) share(pairs.out_dot, part_.values_dot);
        if (request_.center_virials) {
            for_pairs([&](int lane, int64_t j, int64_t, int64_t other) {
                const double *r = gang_.r + 3 * j * width_ + lane, *r_bar = gang_.r_bar + 3 * j * width_ + lane;
                for (int k = 0; k < 9; ++k) part_.virials[9 * other + k] += r[k / 3 * width_] * r_bar[k % 3 * width_];
            });
        }
        if (request_.atom_values_bar) {
            const double factor = 2 * program_.scale;
            for_pairs([&](int lane, int64_t j, int64_t center, int64_t other) {
                part_.atom_values_bar[center] += factor * pairs.values_bar[2 * j * width_ + lane];
                part_.atom_values_bar[other] += factor * pairs.values_bar[(2 * j + 1) * width_ + lane];
            });
        }
    }

    void store_rows(const double* per_lane, double* rows, const char* what) {
        const int64_t outputs = program_.outputs, width = width_;
        if (outputs == 1 && !list_.is_given()) {
            // A potential's gang is so quick that the general loop would show.
            const int32_t* const atom_of = list_.atom_of.data();
            for (int lane = 0, count = static_cast<int>(gang_.lanes); lane < count; ++lane) {
                rows[atom_of[slot_at(lanes_.center[lane])]] = per_lane[lane];
                if (!is_finite(per_lane[lane])) worker_.refuse_non_finite(lane, what);
            }
            return;
        }
        for (int lane = 0, count = static_cast<int>(gang_.lanes); lane < count; ++lane) {
            double* row = rows + outputs * list_.output_of(worker_.center(lane));
            bool finite = true;
            for (int64_t k = 0; k < outputs; ++k) finite &= is_finite(row[k] = per_lane[k * width + lane]);
            if (!finite) worker_.refuse_non_finite(lane, what);
        }
    }

    // Moves the lanes' totals to their structures. With one structure, once at the end is enough.
    void flush(int count) {
        if (!request_.sums && !request_.strain_gradient && !request_.center_virials) return;
        for (int lane = 0; lane < count; ++lane) {
            double* totals = &part_.totals[totals_size * size_t(structure(lane) - part_.first_structure)];
            for (int k = 0; k < totals_size; ++k) totals[k] += (1 + pairs_) * totals_[k * width_ + lane];
            if (!request_.center_virials) continue;
            double* virial = request_.center_virials + 9 * int64_t{list_.output_of(worker_.center(lane))};
            for (int k = 0; k < 9; ++k) virial[k] = totals_[k * width_ + lane];
        }
        std::fill_n(totals_, totals_size * width_, 0.0);
    }

    void add_columns(const double* sums, std::vector<double>& total) const {
        total.assign(sums ? program_.parameters.size() : 0, 0.0);
        for (double& entry : total) {
            for (int lane = 0; lane < program_.parameter_lanes; ++lane) entry += *sums++;
            entry *= (1 + pairs_) * program_.scale;
        }
    }

    const Program& program_;
    const Program* partner_;
    const NeighborList& list_;
    const Request& request_;
    const Point *tangents_, *dashes_;
    Part& part_;
    Worker& worker_;
    LdGang& gang_;
    const Lanes& lanes_;
    const int width_;
    const bool pairs_, riding_, several_, per_gang_;
    int64_t cleared_ = 0;
    std::vector<int32_t> structures_;                          // Of the batch's members.
    alignas(64) double totals_[totals_size * max_width] = {};  // [total][lane]
};

const Point* spread_tangents(NeighborList& list, const double* by_atom, Team& team, Buffer<Point>& storage) {
    if (!by_atom) return nullptr;
    Point* const tangents = storage.reserve(list.slots);
    const auto of = [=](int64_t atom) {
        return Point{by_atom[3 * atom], by_atom[3 * atom + 1], by_atom[3 * atom + 2], 0};
    };
    list.for_segments(team, [&](const NeighborList::Segment& segment) {
        for (int32_t atom = segment.begin; atom < segment.end; ++atom)
            tangents[list.slot_of[atom]] = of(atom);
        for (const Ghost& ghost : segment.ghosts) tangents[ghost.slot] = of(ghost.atom);
    });
    return tangents;
}

void share_slots(const NeighborList& list, const std::vector<int32_t>& bounds, Part* parts, int count) {
    int64_t begin = 0;
    for (int p = 0; p < count; ++p) {
        const int64_t end =
            p + 1 == count ? list.slots : list.center_slots[bounds[p + 1]] / granule * granule;
        parts[p].owned = {begin, std::max(begin, end)};
        begin = parts[p].owned.end;
    }
}

// Adds what other parts gave to the slots that `part` owns.
void merge_into(Part& part, const Part* parts, int count, int plane) {
    Point* const sums = by_slot(part, plane);
    for (const Part* other = parts; other != parts + count; ++other) {
        if (other == &part) continue;
        const Point* const terms = by_slot(*other, plane);
        const int64_t end = std::min(part.owned.end, other->touched.end);
        for (int64_t slot = std::max(part.owned.begin, other->touched.begin); slot < end; ++slot) {
            sums[slot].x += terms[slot].x;
            sums[slot].y += terms[slot].y;
            sums[slot].z += terms[slot].z;
            sums[slot].species += terms[slot].species;
        }
    }
}

// From slots to atoms.
void fold(NeighborList& list, const Request& request, Team& team, Point* const* sums, bool one_part,
          bool with_energies) {
    list.for_segments(team, [&](const NeighborList::Segment& segment) {
        simd().fold({segment.begin, segment.end, list.slot_of.data(), segment.ghosts.data(),
                     static_cast<int64_t>(segment.ghosts.size()), sums, one_part, request.gradient_scale,
                     request.gradient});
        for (int32_t atom = segment.begin; with_energies && atom < segment.end; ++atom) {
            const int32_t slot = list.slot_of[atom];
            request.values[atom] += sums[one_part ? 0 : slot / granule][slot].species;
        }
    });
}

void collect_gradient(NeighborList& list, const Request& request, Team& team, Part* parts, int count,
                      bool with_energies, int plane = 0) {
    if (count == 1) {
        Point* const sums = by_slot(parts[0], plane);
        return fold(list, request, team, &sums, true, with_energies);
    }
    std::vector<Point*> owners((list.slots + granule - 1) / granule);
    team.run(count, [&](int p, int) {
        merge_into(parts[p], parts, count, plane);
        for (int64_t slot = parts[p].owned.begin; slot < parts[p].owned.end; slot += granule) {
            owners[slot / granule] = by_slot(parts[p], plane);
        }
    });
    fold(list, request, team, owners.data(), false, with_energies);
}

void collect_totals(const Program& program, const NeighborList& list, const Request& request,
                    const Part* parts, int count) {
    const int64_t structures = list.structures.count();
    if (request.sums) std::fill_n(request.sums, structures, 0.0);
    if (request.strain_gradient) std::fill_n(request.strain_gradient, 9 * structures, 0.0);
    for (const Part* part = parts; part != parts + count; ++part) {
        int64_t s = part->first_structure;
        for (auto totals = part->totals.begin(); totals != part->totals.end(); totals += totals_size, ++s) {
            bool finite = !request.sums || is_finite(request.sums[s] += totals[sum_index]);
            for (int k = 0; request.strain_gradient && k < 9; ++k)
                finite &= is_finite(request.strain_gradient[9 * s + k] += totals[k]);
            if (!finite) {
                throw KernelError(list.structures.prefix(static_cast<int32_t>(s)) + program.name +
                                      " gave an energy or a virial that is not finite",
                                  !request.sums || is_finite(request.sums[s]) ? "derivative" : "value");
            }
        }
    }
}

void collect_parameters(const Program& program, const Part* parts, int count,
                        std::vector<double> Part::* sums, double* out) {
    for (size_t k = 0; out && k < program.parameters.size(); ++k) {
        out[k] = 0;
        for (int p = 0; p < count; ++p) out[k] += (parts[p].*sums)[k];
        if (!is_finite(out[k])) {
            throw KernelError(
                program.name +
                " has a derivative that is not finite (NaN or infinity) with respect to parameters[" +
                std::to_string(k) + "]",
                "derivative");
        }
    }
}

// Adds to what the centres have stored.
void collect_shares(const NeighborList& list, const Part* parts, int count, std::vector<double> Part::* shares,
                    int64_t width, double* out) {
    if (!out) return;
    for (const Part* part = parts; part != parts + count; ++part) {
        const double* share = (part->*shares).data();
        for (int64_t slot = part->touched.begin; slot < part->touched.end; ++slot) {
            double* const row = out + width * list.atom_in(static_cast<int32_t>(slot));
            for (int64_t k = 0; k < width; ++k) row[k] += *share++;
        }
    }
}

void evaluate_with(const Program& program, const Program* partner, NeighborList& list, const Request& request,
                   Team& team, Workspace& workspace) {
    const std::vector<int32_t> bounds = plan_parts(list, program, 1, team, workspace.search);
    const int count = static_cast<int>(bounds.size()) - 1;
    if (by_pairs(program, list)) list.add_half(program.cutoff, team);
    if (request.atom_values_bar) std::fill_n(request.atom_values_bar, list.structures.atoms(), 0.0);
    workspace.hire(std::min(count, team.threads()));
    if (workspace.parts.size() < bounds.size()) workspace.parts.resize(bounds.size());
    Part* const parts = workspace.parts.data();
    share_slots(list, bounds, parts, count);
    const Point* tangents = spread_tangents(list, request.positions_dot, team, workspace.tangents);
    const Point* dashes = spread_tangents(list, request.positions_dash, team, workspace.dashes);
    team.run(count, [&](int p, int worker) {
        for (;;) {
            try {
                Sweep sweep(program, partner, list, request, tangents, dashes, parts[p], workspace.workers[worker]);
                return sweep.run({bounds[p], bounds[p + 1]}, team, worker);
            } catch (const Worker::Restart&) {
                continue;
            }
        }
    });
    Request scaled = request;
    const bool riding = energies_ride(program, list, request);
    if (by_pairs(program, list)) {
        scaled.gradient_scale *= 2;
        if (!riding) collect_shares(list, parts, count, &Part::values, 1, request.values);
        collect_shares(list, parts, count, &Part::atom_values_bar, 1, request.atom_values_bar);
        collect_shares(list, parts, count, &Part::values_dot, 1, request.values_dot);
        collect_shares(list, parts, count, &Part::virials, 9, request.center_virials);
    }
    if (request.gradient) collect_gradient(list, scaled, team, parts, count, riding);
    for (int plane = 1; plane < planes_of(request); ++plane) {
        Request row;
        row.gradient = request.neighbor_virials + 3 * int64_t{list.structures.atoms()} * (plane - 1);
        collect_gradient(list, row, team, parts, count, false, plane);
    }
    collect_totals(program, list, request, parts, count);
    collect_parameters(program, parts, count, &Part::parameters_bar, request.parameters_bar);
    collect_parameters(program, parts, count, &Part::parameters_bar_dot, request.parameters_bar_dot);
}

// Two of the terms that can run on the same gangs, if there are any.
struct Sharing {
    const Program *host = nullptr, *partner = nullptr;
};

Sharing find_sharing(const std::vector<Program>& terms, const NeighborList& list) {
    for (const Program& host : terms) {
        for (const Program& partner : terms) {
            if (&host == &partner || list.is_given() || !can_share(host, partner)) continue;
            const auto atoms = static_cast<size_t>(list.structures.atoms());
            if (!partner.reads_values || partner.atom_values.size() == atoms) return {&host, &partner};
        }
    }
    return {};
}

void add_terms(const std::vector<Program>& terms, Sharing sharing, NeighborList& list, const Request& request,
               Team& team, Workspace& workspace) {
    const auto run = [&](const Program& term, const Request& own) {
        evaluate_with(term, &term == sharing.host ? sharing.partner : nullptr, list, own, team, workspace);
    };
    const size_t first = &terms.at(0) == sharing.partner;
    run(terms[first], request);
    const int64_t structures = list.structures.count(), centers = list.centers;
    const std::pair<double * Request::*, int64_t> results[] = {
        {&Request::values, centers},
        {&Request::sums, structures},
        {&Request::gradient, 3 * int64_t{list.structures.atoms()}},
        {&Request::strain_gradient, 9 * structures},
        {&Request::center_virials, 9 * centers},
        {&Request::neighbor_virials, 9 * int64_t{list.structures.atoms()}},
    };
    for (size_t term = first + 1; term < terms.size(); ++term) {
        if (&terms[term] == sharing.partner) continue;
        int64_t total = slack;
        for (const auto& [field, size] : results) total += request.*field ? size : 0;
        double* next = workspace.term.reserve(total);
        Request own = request;
        for (const auto& [field, size] : results) {
            if (request.*field) own.*field = std::exchange(next, next + size);
        }
        run(terms[term], own);
        for (const auto& [field, size] : results) {
            double* __restrict const sum = request.*field;
            for (int64_t k = 0; sum && k < size; ++k) sum[k] += (own.*field)[k];
        }
    }
}

}  // namespace

void evaluate(const Program& program, NeighborList& list, const Request& request, Team& team,
              Workspace& workspace) {
    evaluate_with(program, nullptr, list, request, team, workspace);
}

void evaluate(const std::vector<Program>& terms, NeighborList& list, const Request& request, Team& team,
              Workspace& workspace) {
    list.least_reach = 0;
    for (const Program& term : terms) list.least_reach = std::max(list.least_reach, term.reach);
    // From the first term on, or a second call would add its terms in another order.
    list.wants_order = std::any_of(terms.begin(), terms.end(), [](const Program& term) { return term.ordered; });
    const Sharing sharing = find_sharing(terms, list);
    try {
        add_terms(terms, sharing, list, request, team, workspace);
    } catch (const KernelError&) {
        if (!sharing.host) throw;
        // Apart, the error names the term at fault.
        add_terms(terms, {}, list, request, team, workspace);
    }
}

}  // namespace ld
