#include "team.hpp"

#include <pthread.h>
#include <sched.h>

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "errors.hpp"

namespace ld {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Long enough to span the phases of a call and the gap between two steps of a small simulation.
constexpr auto spin_time = 200us;

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

int64_t coarse_nanoseconds() {
#ifdef CLOCK_MONOTONIC_COARSE
    constexpr clockid_t clock = CLOCK_MONOTONIC_COARSE;
#else
    constexpr clockid_t clock = CLOCK_MONOTONIC;
#endif
    timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * int64_t{1'000'000'000} + now.tv_nsec;
}

// Whether `done` came true within the spin time.
template <class Done>
bool spin_until(Done done) {
    const auto deadline = Clock::now() + spin_time;
    do {
        for (int i = 0; i < 64; ++i) {
            if (done()) return true;
            relax();
        }
        // On a crowded machine, the thread that we wait for may need this CPU.
        std::this_thread::yield();
    } while (Clock::now() < deadline);
    return false;
}

struct Job {
    int tasks;
    void* body;
    void (*call)(void*, int, int);
    std::vector<std::exception_ptr> errors;
};

// Never destroyed: its threads may outlive static destructors.
class Pool {
public:
    std::atomic<bool> busy{false};

    void run(Job& job, int workers, Team& team) {
        hire(workers);
        job_ = &job;
        workers_ = workers;
        unfinished_ = job.tasks;
        ticket_ = (generation() + 1) << 32 | static_cast<uint64_t>(job.tasks);
        if (sleepers_ > 0) notify(posted_);
        work(0);
        const auto finished = [&] { return unfinished_ == 0; };
        if (spin_until(finished)) return;
        while (!finished()) {
            team.stop_requested(0);
            std::unique_lock lock(mutex_);
            caller_sleeps_ = true;
            finished_.wait_for(lock, 20ms, finished);
            caller_sleeps_ = false;
        }
    }

private:
    uint64_t generation() const { return ticket_ >> 32; }

    void notify(std::condition_variable& condition) {
        {
            const std::lock_guard lock(mutex_);
        }
        condition.notify_all();
    }

    void hire(int workers) {
        try {
            for (; hired_ < workers; ++hired_) std::thread(&Pool::serve, this, hired_).detach();
        } catch (const std::system_error&) {
            // The threads that we have will take all the tasks.
        }
    }

    void serve(int worker) {
        for (;;) {
            const uint64_t seen = generation();
            work(worker);
            const auto posted = [&] { return generation() != seen; };
            if (worker < workers_ && spin_until(posted)) continue;
            std::unique_lock lock(mutex_);
            ++sleepers_;
            posted_.wait(lock, posted);
            --sleepers_;
        }
    }

    void work(int worker) {
        uint64_t ticket = ticket_;
        while (static_cast<uint32_t>(ticket) && worker < workers_) {
            if (!ticket_.compare_exchange_weak(ticket, ticket - 1)) continue;
            // The job can't end while we hold one of its tasks, so only now is job_ safe to read.
            Job& job = *job_;
            const int task = job.tasks - static_cast<int>(static_cast<uint32_t>(ticket));
            try {
                job.call(job.body, task, worker);
            } catch (...) {
                job.errors[task] = std::current_exception();
            }
            if (--unfinished_ == 0 && caller_sleeps_) notify(finished_);
            ticket = ticket_;
        }
    }

    std::atomic<uint64_t> ticket_{0};  // The job's generation, above the count of its unclaimed tasks.
    std::atomic<int> workers_{0}, unfinished_{0}, sleepers_{0};
    std::atomic<bool> caller_sleeps_{false};
    Job* job_ = nullptr;
    int hired_ = 1;
    std::mutex mutex_;
    std::condition_variable posted_, finished_;
};

std::atomic<Pool*> current_pool{nullptr};
std::atomic<unsigned> forks{0};

// The child of a fork has none of the pool's threads, and its locks may be held. It starts another.
const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
    current_pool = nullptr;
    ++forks;
});

Pool& pool() {
    Pool* existing = current_pool;
    if (existing) return *existing;
    Pool* fresh = new Pool;
    if (current_pool.compare_exchange_strong(existing, fresh)) return *fresh;
    delete fresh;
    return *existing;
}

}  // namespace

unsigned fork_count() { return forks; }

int default_threads() {
    long count = std::thread::hardware_concurrency();
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
#endif
    if (const char* text = std::getenv("OMP_NUM_THREADS")) {
        const long asked = std::strtol(text, nullptr, 10);
        if (asked > 0) count = std::min(count, asked);
    }
    return static_cast<int>(std::max(count, 1L));
}

void Team::ask_if_due() {
    constexpr int64_t interval = 50'000'000;
    const int64_t now = coarse_nanoseconds();
    if (now < next_question_ || stopping_) return;
    // Asking may mean waiting for the GIL, so a short call never does.
    if (next_question_) stopping_ = interrupted_();
    next_question_ = now + interval;
}

void Team::stop() { throw Interrupted(); }

void Team::run_on_pool(int tasks, void* body, void (*call)(void*, int, int)) {
    Job job{tasks, body, call, std::vector<std::exception_ptr>(tasks)};
    Pool& threads = pool();
    if (threads.busy.exchange(true)) {
        for (int task = 0; task < tasks; ++task) call(body, task, 0);
        return;
    }
    struct Release {
        Pool& pool;
        ~Release() { pool.busy = false; }
    } release{threads};
    threads.run(job, std::min(threads_, tasks), *this);
    if (stopping_) stop();
    for (const auto& error : job.errors) {
        if (error) std::rethrow_exception(error);
    }
}

}  // namespace ld
