// What a call from Python needs around the runtime: the GIL, Ctrl-C, and turns on a shared object.
#pragma once

#include <pybind11/pybind11.h>

#include <thread>

#include "../errors.hpp"
#include "../evaluate.hpp"

namespace ld::python {

namespace py = pybind11;

// Lets threads use an object one at a time, in the order in which they came. The GIL guards its fields.
// A mutex would do, but for fork: the child can't unlock one that another thread held.
class Turns {
public:
    class Turn {
    public:
        explicit Turn(Turns& turns) : turns_(turns) {
            if (turns.forks_ != fork_count()) {
                abandoned = turns.holder_ != std::thread::id();
                turns = Turns();
            }
            if (turns.holder_ == std::this_thread::get_id()) {
                throw InputError(
                    "a signal handler used a calculator or a neighbour list in the middle of its own call");
            }
            for (const uint64_t ticket = turns.next_++; turns.serving_ != ticket;) {
                const py::gil_scoped_release release;
                std::this_thread::sleep_for(std::chrono::microseconds(20));
            }
            turns.holder_ = std::this_thread::get_id();
        }

        Turn(const Turn&) = delete;

        ~Turn() {
            turns_.holder_ = {};
            ++turns_.serving_;
        }

        // A fork caught another thread using the object, which may be half written.
        bool abandoned = false;

    private:
        Turns& turns_;
    };

private:
    uint64_t next_ = 0, serving_ = 0;
    std::thread::id holder_;
    unsigned forks_ = fork_count();
};

// Runs Python's signal handlers. If one raises, its exception stays set on this thread.
inline bool signal_raised() {
    const py::gil_scoped_acquire acquire;
    return PyErr_CheckSignals() != 0;
}

// Calls body(team, workspace) without the GIL.
template <class Body>
void run_released(int threads, Body body) {
    // Taken out while in use, since a signal handler may call us again.
    thread_local std::unique_ptr<Workspace> idle;
    std::unique_ptr<Workspace> workspace = idle ? std::move(idle) : std::make_unique<Workspace>();
    Team team(threads, signal_raised);
    std::exception_ptr error;
    // Not gil_scoped_release: at exit, Python ends a daemon thread by unwinding, which a destructor can't.
    PyThreadState* const state = PyEval_SaveThread();
    try {
        body(team, *workspace);
    } catch (const std::exception&) {
        error = std::current_exception();
    }
    PyEval_RestoreThread(state);
    // After an error it may hold gigabytes of scratch that no good call needs.
    if (!error) idle = std::move(workspace);
    if (error && PyErr_Occurred()) throw py::error_already_set();
    if (error) std::rethrow_exception(error);
}

}  // namespace ld::python
