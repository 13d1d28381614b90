// The threads of one call, borrowed from a pool that persists and survives fork.
//
// Work is cut into tasks by its size and the thread count alone. Which thread takes a task never
// affects a result, so the same input gives the same bits, even when the pool is busy or short.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "range.hpp"

namespace ld {

// The CPUs that this process may use, or OMP_NUM_THREADS if that is fewer.
int default_threads();

// Increases in the child at each fork.
unsigned fork_count();

class Team {
public:
    // During a long call, the calling thread asks `interrupted` twenty times a second whether to stop.
    explicit Team(int threads = 1, bool (*interrupted)() = nullptr)
        : threads_(std::max(threads, 1)), interrupted_(interrupted) {}

    int threads() const { return threads_; }

    // How many threads `work` keeps busy, if less than `grain` isn't worth waking one.
    int tasks_for(int64_t work, int64_t grain) const {
        return static_cast<int>(std::clamp<int64_t>(work / grain, 1, threads_));
    }

    // Calls body(task, worker) for every task. The caller is worker 0, and no worker reaches
    // min(threads, tasks). If tasks throw, the exception of the first of them is rethrown.
    template <class Body>
    void run(int tasks, Body body) {
        if (tasks == 1 || threads_ == 1) {
            for (int task = 0; task < tasks; ++task) body(task, 0);
        } else {
            run_on_pool(tasks, &body,
                        [](void* f, int task, int worker) { (*static_cast<Body*>(f))(task, worker); });
        }
    }

    // Throws Interrupted if the call should stop. It takes a few nanoseconds.
    void poll(int worker) {
        if (stop_requested(worker)) stop();
    }

    bool stop_requested(int worker) {
        if (worker == 0 && interrupted_) ask_if_due();
        return stopping_.load(std::memory_order_relaxed);
    }

private:
    void run_on_pool(int tasks, void* body, void (*call)(void*, int, int));
    void ask_if_due();
    [[noreturn]] static void stop();

    int threads_;
    bool (*interrupted_)();
    std::atomic<bool> stopping_{false};
    int64_t next_question_ = 0;  // Nanoseconds.
};

}  // namespace ld
