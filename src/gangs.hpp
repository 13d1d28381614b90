// Turns centres into gangs, and calls a kernel on them.
//
// Centres are taken a batch at a time. A batch is close together in space, so its neighbours stay in
// the cache. Its lists are cut down to the true cutoff, and its centres are sorted by species and by
// count, so that the lanes of a gang do the same work.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "neighbor_list.hpp"
#include "pairs.hpp"
#include "program.hpp"

namespace ld {

// The neighbours inside the cutoff of some consecutive centres.
class Batch {
public:
    // With `half`, each pair is kept from only one of its ends. Those within the cutoff of a `partner` come first.
    // Throws InputError if two atoms coincide.
    void filter(const NeighborList& list, const Program& program, int32_t begin, int32_t end, bool half = false,
                const Program* partner = nullptr);

    // Sets `order`: by species, then from the most neighbours to the fewest.
    void sort(const NeighborList& list, int species);

    int32_t count(int32_t k) const { return starts[k + 1] - starts[k]; }
    const Link* neighbors(int32_t k) const { return &kept[starts[k]]; }

    int32_t first = 0, size = 0;  // The centres.
    const int32_t* slots = nullptr;  // Of each.
    int32_t most = 0;             // The largest count, after `sort`.
    Buffer<Link> kept;
    Buffer<int32_t> starts, order, inner_counts;
    std::vector<int32_t> species_ends;  // Where each species ends in `order`.

private:
    Buffer<int32_t> cursors_, by_count_;
    Buffer<uint32_t> marks_;
    Buffer<Link> marked_;
};

// The end of the batch that starts at centre `begin`, in a range that ends at `end`.
int32_t batch_end(const NeighborList& list, const Program& program, int32_t begin, int32_t end);

// The kernel's scratch memory, which grows when the kernel asks.
class Arena {
public:
    void lend(LdGang& gang, const Program& program);
    // False at the program's limit.
    bool grow(const Program& program);

private:
    Buffer<char> memory_;
    int64_t size_ = int64_t{1} << 20;
};

// Lets a kernel that runs for long ask its team whether to stop.
class Caller {
public:
    void attend(LdGang& gang, Team& team, int worker) {
        team_ = &team;
        worker_ = worker;
        gang.caller = this;
        gang.interrupted = [](void* self) -> int32_t {
            const auto& caller = *static_cast<Caller*>(self);
            return caller.team_->stop_requested(caller.worker_);
        };
    }

private:
    Team* team_ = nullptr;
    int worker_ = 0;
};

// While it lasts, results below a float's normal range are 0. An x86 takes a hundred cycles for each of those,
// and the tail of a Gaussian has many.
class NoSubnormals {
public:
#if defined(__x86_64__)
    explicit NoSubnormals(bool wanted) : wanted_(wanted) {
        if (wanted_) _mm_setcsr((before_ = _mm_getcsr()) | _MM_FLUSH_ZERO_ON);
    }
    ~NoSubnormals() {
        if (wanted_) _mm_setcsr(before_);
    }

private:
    const bool wanted_;
    unsigned before_ = 0;
#else
    explicit NoSubnormals(bool) {}
#endif
};

// Throws what went wrong, for a status other than LD_OK.
[[noreturn]] void throw_failure(const Program& program, int32_t status, const std::string& where);

// One thread's gang, with storage that is kept between calls.
class Worker {
public:
    // Thrown by `call` after the arena has grown, if that spoiled the parameters' sums.
    struct Restart {};

    // Lays out `gang` for a program. Cotangents have room, but stay null until the caller asks for them.
    // A `partner` is a pair term that `can_share` the gangs. Its results are added to the program's.
    void start(const NeighborList& list, const Program& program, bool out_bar, bool out_bar_dot,
               bool half = false, const Program* partner = nullptr);

    // Calls on_batch() after each batch of the centres is sorted, then on_gang() with each of its gangs
    // packed.
    template <class OnBatch, class OnGang>
    void for_gangs(Range centers, Team& team, int worker, OnBatch on_batch, OnGang on_gang) {
        caller_.attend(gang, team, worker);
        const auto last = static_cast<int32_t>(centers.end);
        for (auto begin = static_cast<int32_t>(centers.begin); begin < last; begin += batch.size) {
            load_batch(begin, batch_end(*list_, *program_, begin, last));
            on_batch();
            int32_t at = 0;
            for (int species = 0; at < batch.size; ++species) {
                gang.center = program_->codes.empty() ? species : program_->codes[species];
                is_idle_ = std::count(program_->idle.begin(), program_->idle.end(), species);
                for (const int32_t end = batch.species_ends[species]; at < end; at += gang.lanes) {
                    pack(&batch.order[at], std::min(lanes.width, end - at));
                    team.poll(worker);
                    if (prefetching_) prefetch(at);
                    on_gang();
                }
            }
        }
    }

    // Runs the kernel after fill(), which sets the inputs that a kernel may overwrite.
    template <class Fill>
    void call(Fill fill) {
        for (;;) {
            fill();
            gang.lockstep = wary_ == 0;
            wary_ -= wary_ > 0;
            if (is_idle_) return clear_values();
            const int32_t status = run();
            if (status == LD_OK) return program_->scale == 1 ? void() : scale_results();
            if (status == LD_DISCORD) {
                wary_ = 12;
                continue;
            }
            if (status != LD_ARENA_FULL || !arena_.grow(*program_)) blame(status, fill);
            arena_.lend(gang, *program_);
            if (gang.parameters_bar || gang.parameters_bar_dot) throw Restart{};
        }
    }

    // Copies the lanes' rows of a [centre][output] array into an [output][lane] one. A pair term's go to
    // `per_pair` instead, and on a half list each pair gets the mean of its two atoms' rows.
    void load_rows(const double* rows, double* per_lane, double* per_pair) const;

    [[noreturn]] void refuse_non_finite(int lane, const char* what) const;

    int32_t center(int lane) const { return batch.first + members_[lane]; }

    Batch batch;
    Lanes lanes{};
    LdGang gang{};
    PairCall pairs;
    const GangLoops* loops = nullptr;
    const Point* sums = nullptr;  // By slot, if the caller scatters to any: they are prefetched.
    double *r_dot = nullptr, *spare = nullptr;  // [row][3][lane]. gang.r_dot is the former.

private:
    int32_t run() {
        const NoSubnormals guard(program_->mixed);
        if (!program_->pair_rows) return program_->kernel(&gang);
        const int32_t status = pairs.run(*program_, *list_, lanes, gang);
        return status == LD_OK && partner_ ? run_partner() : status;
    }
    int32_t run_partner();
    void clear_values();
    void scale_results();
    void load_batch(int32_t begin, int32_t end);
    void prefetch(int32_t done) const;
    void pack(const int32_t* members, int count);
    [[noreturn]] void blame(int32_t status, const std::function<void()>& fill);

    const NeighborList* list_ = nullptr;
    const Program *program_ = nullptr, *partner_ = nullptr;
    PairCall partner_pairs_;
    bool prefetching_ = false, half_ = false, is_idle_ = false;
    int wary_ = 0;  // Calls until the next bet on lockstep. In a liquid most are lost.
    const int32_t* members_ = nullptr;
    double* r_ = nullptr;
    int32_t* species_ = nullptr;
    Buffer<double> vectors_, outputs_, sums_;
    Buffer<int32_t> species_storage_;
    Arena arena_;
    Caller caller_;
};

// Whether a pair term can run on the gangs of another, which spares it the gathering and the scattering.
bool can_share(const Program& program, const Program& partner);

// Updates the list for the program, and cuts its centres into parts of equal work. Returns their bounds.
std::vector<int32_t> plan_parts(NeighborList& list, const Program& program, int64_t passes, Team& team,
                                SearchScratch& scratch);

}  // namespace ld
