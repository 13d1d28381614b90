#include "gangs.hpp"

#include <cmath>
#include <numeric>
#include <utility>

#include "errors.hpp"

namespace ld {
namespace {

constexpr int page_size = NeighborList::page_size;

[[noreturn]] void refuse_coincident(const NeighborList& list, int32_t begin, int32_t end) {
    double least = HUGE_VAL;
    int32_t first = 0, second = 0;
    for (int32_t c = begin; c < end; ++c) {
        const Point& center = list.points[list.center_slots[c]];
        for (int32_t k = 0; k < list.counts[c]; ++k) {
            const Point& other = list.points[slot_at(list.listed[c][k])];
            const double distance = std::hypot(other.x - center.x, other.y - center.y, other.z - center.z);
            if (distance >= least) continue;
            least = distance;
            first = list.atom_in(list.center_slots[c]);
            second = list.atom_in(slot_at(list.listed[c][k]));
        }
    }
    const Structures& structures = list.structures;
    if (first == second) throw InputError(structures.name(first) + " is its own neighbour, at no distance");
    const double *a = &structures.positions[3 * int64_t{first}],
                 *b = &structures.positions[3 * int64_t{second}];
    const bool direct = std::hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]) < 2 * coincident;
    throw InputError(structures.name_pair(first, second) + " coincide" +
                     (direct ? "" : " through a periodic image") + ": they are " + show(least) + " Å apart");
}

// A stable counting sort of item(0) … item(count - 1), whose keys lie in [0, keys). Leaves each key's end in
// `ends`.
template <class Item, class Key>
void counting_sort(int32_t count, Item item, Key key, int32_t keys, int32_t* ends, int32_t* sorted) {
    std::fill_n(ends, keys, 0);
    for (int32_t k = 0; k < count; ++k) ++ends[key(item(k))];
    for (int32_t k = 0, total = 0; k < keys; ++k) total += std::exchange(ends[k], total);
    for (int32_t k = 0; k < count; ++k) sorted[ends[key(item(k))]++] = item(k);
}

// Doubles, rounded up to whole cache lines.
int64_t padded(int64_t count) { return (count + 7) / 8 * 8; }

}  // namespace

int32_t batch_end(const NeighborList& list, const Program& program, int32_t begin, int32_t end) {
    // Each species leaves a gang partly empty, so more species need more centres.
    const int32_t wanted = std::min(256 * std::max(program.species, 1), 4096);
    const int32_t last = end - begin < wanted + wanted / 2 ? end : begin + wanted;
    int64_t entries = 0;
    for (int32_t c = begin; c < last; c += page_size) {
        if (entries > 65536) return c;
        entries += list.pages[c / page_size].size;
    }
    return last;
}

void Batch::filter(const NeighborList& list, const Program& program, int32_t begin, int32_t end, bool half,
                   const Program* partner) {
    first = begin;
    size = end - begin;
    slots = &list.center_slots[begin];
    int64_t room = 0;
    for (int32_t page = begin / page_size; page <= (end - 1) / page_size; ++page)
        room += list.pages[page].size;
    if (room > LD_MOST_NEIGHBORS) throw InputError("atoms have too many neighbours");
    const int64_t padded_room = room + int64_t{max_width} * size;
    // `sort` pads the last list to the length of the longest.
    kept.reserve(std::max(2 * room, padded_room) + slack);
    starts.reserve(size + 1);
    const int species = program.limits.size() == 1 ? 1 : program.species;
    const NeighborList::Half* const halved = half ? &list.half_within(program.cutoff) : nullptr;
    const Link* const* const listed = half ? halved->listed.data() : list.listed.data();
    const int32_t* const counts = half ? halved->counts.data() : list.counts_within(program.cutoff);
    const double least =
        simd().filter({size, slots, listed + begin, counts + begin, list.points.data(), program.limits.data(),
                       species, kept.data(), starts.data(), marks_.reserve(padded_room / 2),
                       partner ? partner->limits[0] : 0, partner ? inner_counts.reserve(size) : nullptr,
                       marked_.reserve(partner ? padded_room : 0)});
    if (least < coincident * coincident) refuse_coincident(list, begin, end);
}

void Batch::sort(const NeighborList& list, int species) {
    const int32_t* const at = starts.data();
    const int32_t members = size;
    int32_t top = 0;
    for (int32_t k = 0, n = members; k < n; ++k) top = std::max(top, at[k + 1] - at[k]);
    most = top;
    std::fill_n(&kept[starts[members]], most, link_to(list.center_slots[first]));
    order.reserve(members);
    int32_t* const by_count = species == 1 ? order.data() : by_count_.reserve(members);
    counting_sort(
        members, [](int32_t k) { return k; }, [=](int32_t k) { return top - (at[k + 1] - at[k]); }, most + 1,
        cursors_.reserve(most + 1), by_count);
    species_ends.assign(species, members);
    if (species == 1) return;
    const int32_t* const slot = slots;
    const Point* const points = list.points.data();
    counting_sort(
        members, [=](int32_t k) { return by_count[k]; },
        [=](int32_t k) { return static_cast<int32_t>(points[slot[k]].species); }, species,
        species_ends.data(), order.data());
}

void Arena::lend(LdGang& gang, const Program& program) {
    gang.arena_size = std::min(size_, program.max_scratch);
    gang.arena = memory_.reserve(gang.arena_size);
}

bool Arena::grow(const Program& program) {
    if (size_ >= program.max_scratch) return false;
    const int64_t size = std::min(4 * size_, program.max_scratch);
    try {
        memory_.reserve(size);
    } catch (const std::bad_alloc&) {
        return false;
    }
    size_ = size;
    return true;
}

void throw_failure(const Program& program, int32_t status, const std::string& where) {
    if (status == LD_INTERRUPTED) throw Interrupted();
    const std::string start = program.name + " failed " + where + ": ";
    if (status == LD_ARENA_FULL) {
        throw KernelError(start + "it ran out of scratch memory (max_scratch is " +
                              std::to_string(program.max_scratch) + " bytes a thread)",
                          "scratch");
    }
    const auto k = static_cast<size_t>(int64_t{status} - LD_FAILED);
    throw KernelError(
        start + (k < program.failures.size() ? program.failures[k] : "status " + std::to_string(status)),
        k < program.kinds.size() ? program.kinds[k] : "thrown");
}

void Worker::start(const NeighborList& list, const Program& program, bool out_bar, bool out_bar_dot,
                   bool half, const Program* partner) {
    half_ = half;
    partner_ = partner;
    list_ = &list;
    program_ = &program;
    loops = &simd().gang(program.width);
    lanes.width = program.width;
    prefetching_ = list.slots > 12000 && program.width >= 4 && !half;
    sums = nullptr;
    gang = {};
    wary_ = 0;
    gang.n = lanes.n;
    gang.parameters = program.table();
    const int64_t outputs = padded(int64_t{program.outputs} * program.width);
    double* const out = outputs_.reserve(4 * outputs);
    if (program.writes & writes_out) gang.out = out;
    if (program.writes & writes_out_dot) gang.out_dot = out + outputs;
    if (out_bar) gang.out_bar = out + 2 * outputs;
    if (out_bar_dot) gang.out_bar_dot = out + 3 * outputs;
    const int64_t size = padded(program.parameters.size() * program.parameter_lanes);
    const bool bar = program.writes & writes_parameters_bar,
               bar_dot = program.writes & writes_parameters_bar_dot;
    double* const sum = sums_.zeros((bar + bar_dot) * size);
    if (bar) gang.parameters_bar = sum;
    if (bar_dot) gang.parameters_bar_dot = sum + bar * size;
    arena_.lend(gang, program);
}

void Worker::load_batch(int32_t begin, int32_t end) {
    const Program& program = *program_;
    batch.filter(*list_, program, begin, end, half_, partner_);
    batch.sort(*list_, program.species);
    if (program.pair_rows) pairs.reserve(program, batch.most);
    if (partner_) partner_pairs_.reserve(*partner_, batch.most);
    const int64_t size = padded(int64_t{3} * batch.most * program.width);
    gang.r = r_ = vectors_.reserve(5 * size);
    if (program.writes & writes_r_bar) gang.r_bar = r_ + size;
    if (program.writes & writes_r_bar_dot) gang.r_bar_dot = r_ + 2 * size;
    r_dot = r_ + 3 * size;
    spare = r_ + 4 * size;
    if (program.reads_r_dot()) gang.r_dot = r_dot;
    gang.species = species_ = species_storage_.zeros(int64_t{batch.most} * program.width);
}

// A structure that outgrows the cache is swept in three streams: the slab of the centres, and those on
// either side. The hardware doesn't see them, since each batch is read in no order. So while the kernel
// runs on this batch, `done` centres into it, fetch the same share of what later ones will need.
void Worker::prefetch(int32_t done) const {
    constexpr int64_t line = 64, lead = 512, lines = 5;
    const auto fetch = [](const void* base, int64_t bytes) {
        __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes), 0, 2);
    };
    const int32_t next = batch.first + batch.size + done;
    if (next >= list_->centers) return;
    const Range touched = list_->pages[next / page_size].slots;
    const int64_t within = next % page_size;
    for (const int64_t slot :
         {touched.begin + within + lead, list_->center_slots[next] + lead, touched.end + within}) {
        for (int64_t k = 0, bytes = slot * sizeof(Point); k < lines; ++k, bytes += line) {
            fetch(list_->points.data(), bytes);
            if (sums) fetch(sums, bytes);
        }
    }
    const int64_t bytes = sizeof(Link) * list_->counts[next] * lanes.width;
    for (int64_t k = 0; k < bytes; k += line) fetch(list_->listed[next], k);
}

void Worker::pack(const int32_t* members, int count) {
    members_ = members;
    gang.lanes = count;
    const int32_t* const starts = batch.starts.data();
    const Link* const kept = batch.kept.data();
    const int32_t* const slots = batch.slots;
    for (int lane = 0, width = lanes.width; lane < width; ++lane) {
        const int32_t k = members[lane < count ? lane : 0];
        lanes.n[lane] = lane < count ? starts[k + 1] - starts[k] : 0;
        lanes.center[lane] = link_to(slots[k]);
        lanes.neighbors[lane] = kept + starts[k];
    }
    lanes.rows = lanes.n[0];
    const bool by_species = !program_->reads_values, recoded = by_species && !program_->codes.empty();
    loops->gather(lanes, list_->points.data(), r_,
                  (by_species && program_->species > 1) || recoded ? species_ : nullptr);
    for (int k = 0; recoded && k < lanes.rows * lanes.width; ++k) species_[k] = program_->codes[species_[k]];
}

bool can_share(const Program& program, const Program& partner) {
    const auto is_plain = [](const Program& x) {
        return x.pair_rows && x.limits.size() == 1 && x.writes == (writes_out | writes_r_bar) && x.scale == 1;
    };
    return is_plain(program) && is_plain(partner) && partner.cutoff <= program.cutoff &&
           partner.width == program.width && partner.mixed == program.mixed && !program.reads_values &&
           (partner.reads_values || partner.codes == program.codes);
}

int32_t Worker::run_partner() {
    Lanes inner = lanes;
    for (int lane = 0; lane < gang.lanes; ++lane) inner.n[lane] = batch.inner_counts[members_[lane]];
    inner.rows = *std::max_element(inner.n, inner.n + inner.width);
    alignas(64) double out[max_width];
    LdGang own = gang;
    own.parameters = partner_->table();
    own.out = out;
    own.r_bar = spare;
    if (partner_->reads_values) own.center = 0;
    const int32_t status = partner_pairs_.run(*partner_, *list_, inner, own);
    if (status != LD_OK) return status;
    loops->add_rows(inner, spare, 3, gang.r_bar);
    loops->add_rows(inner, partner_pairs_.out, 1, pairs.out);
    for (int lane = 0; lane < gang.lanes; ++lane) gang.out[lane] += out[lane];
    return LD_OK;
}

void Worker::clear_values() {
    for (double* const values : {gang.out, gang.out_dot}) {
        if (values) std::fill_n(values, int64_t{program_->outputs} * lanes.width, 0.0);
    }
}

// All but the parameters' sums, which the kernel adds to.
void Worker::scale_results() {
    const auto scale = [factor = program_->scale, width = lanes.width](double* array, int64_t rows) {
        for (int64_t k = 0; array && k < rows * width; ++k) array[k] *= factor;
    };
    for (double* const values : {gang.out, gang.out_dot}) scale(values, program_->outputs);
    for (double* const adjoints : {gang.r_bar, gang.r_bar_dot}) scale(adjoints, int64_t{3} * lanes.rows);
    if (!program_->pair_rows) return;
    if (gang.out) scale(pairs.out, lanes.rows);
    if (gang.out_dot) scale(pairs.out_dot, lanes.rows);
}

void Worker::load_rows(const double* rows, double* per_lane, double* per_pair) const {
    const int64_t outputs = program_->outputs, width = lanes.width;
    for (int lane = 0; lane < width; ++lane) {
        const double* row = rows + outputs * list_->output_of(center(lane < gang.lanes ? lane : 0));
        for (int64_t k = 0; k < outputs; ++k) per_lane[k * width + lane] = row[k];
        for (int32_t j = 0; program_->pair_rows && j < lanes.rows; ++j) {
            per_pair[j * width + lane] =
                half_ ? (*row + rows[list_->atom_in(slot_at(lanes.neighbors[lane][j]))]) / 2 : *row;
        }
    }
}

// Finds the lane at fault by running each alone.
void Worker::blame(int32_t status, const std::function<void()>& fill) {
    const int32_t* const members = members_;
    const auto count = static_cast<int>(gang.lanes);
    int culprit = 0;
    for (int lane = 0; lane < count && status >= LD_FAILED; ++lane) {
        pack(members + lane, 1);
        fill();
        const int32_t alone = run();
        if (alone == LD_OK || alone == LD_ARENA_FULL) continue;
        culprit = lane;
        status = alone;
        break;
    }
    const int32_t atom = list_->atom_in(batch.slots[members[culprit]]);
    throw_failure(*program_, status, "at " + list_->structures.name(atom));
}

void Worker::refuse_non_finite(int lane, const char* what) const {
    const Point& center = list_->points[slot_at(lanes.center[lane])];
    double nearest = HUGE_VAL;
    for (int32_t j = 0; j < lanes.n[lane]; ++j) {
        const Point& other = list_->points[slot_at(lanes.neighbors[lane][j])];
        nearest = std::min(nearest, std::hypot(other.x - center.x, other.y - center.y, other.z - center.z));
    }
    const std::string surroundings =
        lanes.n[lane] ? "whose nearest neighbour is " + show(nearest) + " Å away" : "which has no neighbours";
    throw KernelError(program_->name + " gave a " + what + " that is not finite (NaN or infinity) at " +
                          list_->structures.name(list_->atom_in(slot_at(lanes.center[lane]))) + ", " +
                          surroundings,
                      what);
}

std::vector<int32_t> plan_parts(NeighborList& list, const Program& program, int64_t passes, Team& team,
                                SearchScratch& scratch) {
    const Structures& structures = list.structures;
    if (structures.species_count > program.species) {
        const auto found = std::max_element(structures.species.begin(), structures.species.end());
        throw InputError(structures.name(static_cast<int32_t>(found - structures.species.begin())) +
                         " has species code " + std::to_string(*found) + ", but there are only " +
                         std::to_string(program.species) + " species");
    }
    if (program.reads_values && program.atom_values.size() != static_cast<size_t>(structures.atoms())) {
        throw InputError(program.name + " has values for " + std::to_string(program.atom_values.size()) +
                         " atoms, but there are " + std::to_string(structures.atoms()));
    }
    list.update(program.reach, team, scratch);
    if (program.ordered || list.wants_order) list.order_by_distance(program.reach, team);
    if (program.cutoff < std::max(program.reach, list.least_reach)) list.add_shell(program.cutoff, team);

    // A kernel's cost is unknown, and measuring it would make results depend on the clock.
    constexpr int64_t per_center = 4;
    const int64_t work = list.entries + per_center * list.centers;
    int parts = team.tasks_for(work * passes * std::min(program.outputs, 8), 4096);
    // Structures differ in cost more than their lists show, and more parts let the threads even that out.
    if (parts > 1 && structures.count() > 1)
        parts = static_cast<int>(std::clamp<int64_t>(list.centers / 256, parts, 4 * parts));
    std::vector<int32_t> bounds{0};
    int64_t done = 0;
    for (int32_t begin = 0; parts > 1 && begin < list.centers; begin += page_size) {
        const int32_t size = std::min(page_size, list.centers - begin);
        const int64_t page = list.pages[begin / page_size].size + per_center * size;
        // Within a page, bounds fall on whole gangs.
        for (int32_t k = 0; k < size && bounds.size() < static_cast<size_t>(parts); k += std::max(program.width, 8)) {
            if ((done + page * k / size) * parts >= work * static_cast<int64_t>(bounds.size()))
                bounds.push_back(begin + k);
            if ((done + page) * parts < work * static_cast<int64_t>(bounds.size())) break;
        }
        done += page;
    }
    bounds.push_back(list.centers);
    return bounds;
}

}  // namespace ld
