// A calculator's whole step in one call from Python.
#include "../tracker.hpp"

#include "dynamics.hpp"
#include "module.hpp"

namespace ld::python {
namespace {

// The data of an array that needs no conversion, or null. A length of -1 matches any.
template <class T>
const T* exactly(py::handle object, std::initializer_list<py::ssize_t> shape) {
    if (!py::array_t<T, py::array::c_style>::check_(object)) return nullptr;
    const auto array = py::reinterpret_borrow<py::array>(object);
    const auto matches = [](py::ssize_t wanted, py::ssize_t length) {
        return wanted < 0 || wanted == length;
    };
    if (!std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim(), matches))
        return nullptr;
    return reinterpret_cast<uintptr_t>(array.data()) % alignof(T) ? nullptr
                                                                  : static_cast<const T*>(array.data());
}

// ASE's four arrays as a Frame. Any others go through Python, to be checked and converted.
class FrameArguments {
public:
    FrameArguments(py::handle positions, py::handle numbers, py::handle cell, py::handle pbc) {
        if (view(positions, numbers, cell, pbc)) return;
        converted_ =
            py::module_::import("libdescriptor.engine.neighbors").attr("frame")(positions, numbers, cell, pbc);
        const auto item = [&](int k) { return py::handle(PyTuple_GET_ITEM(converted_.ptr(), k)); };
        if (!view(item(0), item(1), item(2), item(3)))
            throw InputError("the structure's arrays can't be read");
    }

    Frame frame;

private:
    bool view(py::handle positions, py::handle numbers, py::handle cell, py::handle pbc) {
        frame.positions = exactly<double>(positions, {-1, 3});
        if (!frame.positions) return false;
        frame.atoms = py::reinterpret_borrow<py::array>(positions).shape(0);
        frame.numbers = exactly<int64_t>(numbers, {frame.atoms});
        const double* vectors = exactly<double>(cell, {3, 3});
        const auto* flags = reinterpret_cast<const char*>(exactly<bool>(pbc, {3}));
        if (!frame.numbers || !vectors || !flags) return false;
        std::memcpy(frame.cell.data(), vectors, sizeof frame.cell);
        frame.periodic = {flags[0] != 0, flags[1] != 0, flags[2] != 0};
        return true;
    }

    py::object converted_;
};

// ASE's order: xx, yy, zz, yz, xz, xy.
void to_voigt(const double* m, double volume, double* out) {
    const double voigt[6] = {m[0], m[4], m[8], (m[5] + m[7]) / 2, (m[2] + m[6]) / 2, (m[1] + m[3]) / 2};
    for (int k = 0; k < 6; ++k) out[k] = voigt[k] / volume;
}

// pybind11's constructor allocates vectors for the shape and the strides, which shows on a small structure.
// This uses its private names, so pyproject.toml admits only the versions that were tried.
py::object new_array(std::initializer_list<Py_intptr_t> shape, double*& data) {
    const auto& api = py::detail::npy_api::get();
    PyObject* array = api.PyArray_NewFromDescr_(
        api.PyArray_Type_, py::dtype::of<double>().release().ptr(), static_cast<int>(shape.size()),
        const_cast<Py_intptr_t*>(shape.begin()), nullptr, nullptr, 0, nullptr);
    if (!array) throw py::error_already_set();
    data = reinterpret_cast<double*>(py::detail::array_proxy(array)->data);
    return py::reinterpret_steal<py::object>(array);
}

// The programs whose sum is a model. Those with equal stamps have equal parameters.
struct Terms {
    std::vector<Program> programs;
    uint64_t stamp;
};

// The native half of engine/tracker.py.
class SharedTracker {
public:
    SharedTracker(std::shared_ptr<Elements> elements, double skin, int64_t max_neighbors)
        : main_(std::make_unique<Tracker>(std::move(elements), skin, max_neighbors)) {}

    py::tuple calculate(const Terms& terms, py::handle positions, py::handle numbers,
                        py::handle cell, py::handle pbc, int level, int threads) {
        const FrameArguments arguments(positions, numbers, cell, pbc);
        const Frame& frame = arguments.frame;
        const Turn turn(*this);
        const unsigned changes = main_->compare(frame),
                       reported = level_ < 0 ? unsigned{changed_all} : changes;
        if (!reported && level <= level_ && terms.stamp == stamp_) return py::make_tuple(0, py::none());
        for (const Program& program : terms.programs) {
            if (program.outputs != 1) throw InputError(program.name + " has several outputs, so it has no energy");
        }

        level_ = -1;
        py::dict results;
        const double size = volume(frame.cell);
        double energy, virial[9], *stress = nullptr, *stresses = nullptr;
        Buffer<double> virials;
        Request request;
        request.sums = &energy;
        request.gradient_scale = -1;
        put(results, energies_key, new_array({frame.atoms}, request.values));
        if (level >= 1) put(results, forces_key, new_array({frame.atoms, 3}, request.gradient));
        if (level >= 1 && size > 0) put(results, stress_key, new_array({6}, stress));
        if (level >= 2 && size > 0) put(results, stresses_key, new_array({frame.atoms, 6}, stresses));
        if (stress) request.strain_gradient = virial;
        if (stresses) request.center_virials = virials.reserve(9 * frame.atoms);
        run_released(threads, [&](Team& team, Workspace& workspace) {
            evaluate(terms.programs, main_->follow(frame, changes, team), request, team, workspace);
            if (stress) to_voigt(virial, size, stress);
            for (int64_t atom = 0; stresses && atom < frame.atoms; ++atom)
                to_voigt(&virials[9 * atom], size, stresses + 6 * atom);
        });
        finish(results, energy, terms, level);
        return py::make_tuple(reported, std::move(results));
    }

    // Takes at least one step, and returns what `calculate` would after the last.
    py::dict advance(const Terms& terms, SharedRun& shared, py::handle given, int threads) {
        const py::object positions = given.attr("positions"), numbers = given.attr("numbers"),
                         cell = given.attr("cell"), pbc = given.attr("pbc");
        const FrameArguments arguments(positions, numbers, cell, pbc);
        const Frame& frame = arguments.frame;
        const Stretch stretch(given, frame.atoms);
        const Turn turn(*this);
        const Turns::Turn own_turn(shared.turns);
        if (own_turn.abandoned) static_cast<void>(shared.run.release());  // It isn't safe even to free.
        // A new run starts a new list, so that the calculator's past can't change its last digits.
        const unsigned changes = shared.run ? main_->compare(frame) : unsigned{changed_all};
        const bool moved = changes || level_ < 0 || terms.stamp != stamp_ || shared.results != serial_;
        if (!shared.run) shared.run = std::make_unique<Run>(main_->skin());
        Run& run = *shared.run;
        level_ = -1;
        stretch.take(run, shared.steps, [&](int64_t& done) {
            run_released(threads, [&](Team& team, Workspace& workspace) {
                const Run::Engine engine{terms.programs, main_->follow(frame, changes, team), team, workspace};
                run.start(stretch.ensemble, stretch.surroundings, stretch.momenta, moved, engine);
                for (; done < stretch.steps; ++done) run.step(done + 1 == stretch.steps, stretch.sample(done), engine);
            });
        });

        py::dict results;
        double* data;
        put(results, energies_key, new_array({frame.atoms}, data));
        std::copy_n(run.energies.data(), frame.atoms, data);
        put(results, forces_key, new_array({frame.atoms, 3}, data));
        std::copy_n(run.forces.data(), 3 * frame.atoms, data);
        if (const double size = volume(run.surroundings().cell); size > 0) {
            put(results, stress_key, new_array({6}, data));
            to_voigt(run.virial[0].data(), size, data);
        }
        finish(results, run.energy, terms, 1);
        shared.results = serial_;
        return results;
    }

    unsigned changes(py::handle positions, py::handle numbers, py::handle cell, py::handle pbc) {
        const FrameArguments arguments(positions, numbers, cell, pbc);
        const Turn turn(*this);
        return level_ < 0 ? unsigned{changed_all} : main_->compare(arguments.frame);
    }

    py::object state() {
        const Turn turn(*this);
        if (level_ < 0) return py::none();
        const Structures& last = main_->list()->structures;
        const py::ssize_t atoms = last.atoms();
        return py::make_tuple(Doubles(Shape{atoms, 3}, last.positions.data()), adopt(main_->numbers()),
                              Doubles(Shape{3, 3}, last.cells[0][0].data()),
                              Array<bool>(Shape{3}, last.periodic[0].data()));
    }

    void reset() {
        const Turn turn(*this);
        level_ = -1;
    }

    int64_t builds() {
        const Turn turn(*this);
        return main_->builds();
    }

    SharedList neighbors(py::handle positions, py::handle numbers, py::handle cell, py::handle pbc,
                         int threads) {
        const FrameArguments arguments(positions, numbers, cell, pbc);
        const Turn turn(*this);
        // While an earlier result is still held, its list must stay as it is.
        if (lent_.use_count() != 1) lent_ = std::make_shared<Tracker>(main_->unused());
        run_released(threads, [&](Team& team, Workspace&) {
            lent_->follow(arguments.frame, lent_->compare(arguments.frame), team);
        });
        return SharedList({lent_, lent_->list()});
    }

private:
    enum Key { energy_key, free_energy_key, energies_key, forces_key, stress_key, stresses_key };

    static PyObject* const* keys() {
        const auto intern = PyUnicode_InternFromString;
        static PyObject* const names[] = {intern("energy"), intern("free_energy"), intern("energies"),
                                          intern("forces"), intern("stress"),      intern("stresses")};
        return names;
    }

    static void put(py::dict& results, Key key, const py::object& value) {
        if (PyDict_SetItem(results.ptr(), keys()[key], value.ptr())) throw py::error_already_set();
    }

    void finish(py::dict& results, double energy, const Terms& terms, int level) {
        const py::float_ total(energy);
        put(results, energy_key, total);
        put(results, free_energy_key, total);
        static uint64_t last_serial = 0;  // The GIL guards it.
        serial_ = ++last_serial;
        stamp_ = terms.stamp;
        level_ = level;
    }

    struct Turn : Turns::Turn {
        explicit Turn(SharedTracker& self) : Turns::Turn(self.turns_) {
            if (!abandoned) return;
            // The old ones are leaked, since they aren't safe even to free.
            self.main_ = std::make_unique<Tracker>(self.main_.release()->unused());
            new std::shared_ptr(std::move(self.lent_));
            self.level_ = -1;
        }
    };

    std::unique_ptr<Tracker> main_;
    std::shared_ptr<Tracker> lent_;  // Behind the lists that `neighbors` gives out.
    Turns turns_;
    // What the last results were computed with. A level of -1 stands for no results.
    int level_ = -1;
    uint64_t stamp_ = 0, serial_ = 0;
};

// Steps for a model that the runtime can't evaluate alone. ask(positions, cell) gives the forces and the
// stress, or None for that. The GIL stays held.
void advance_by_calls(SharedRun& shared, py::handle given, const py::function& ask) {
    const py::object positions = given.attr("positions"), numbers = given.attr("numbers"),
                     cell = given.attr("cell"), pbc = given.attr("pbc");
    const FrameArguments arguments(positions, numbers, cell, pbc);
    const Frame& frame = arguments.frame;
    const Stretch stretch(given, frame.atoms);
    const auto size = static_cast<int32_t>(std::min(frame.atoms, max_slots));
    Structures structures;
    structures.assign(frame.atoms, frame.positions, std::vector<int32_t>(size).data(), 1, &size, &frame.cell,
                      &frame.periodic);
    NeighborList list(std::move(structures), 0, 0);  // It only holds the structure, and is never built.
    const auto find_forces = [&](Run& run) {
        const Matrix& now = list.structures.cells[0];
        const py::tuple answer =
            ask(Doubles(Shape{size, 3}, list.structures.positions.data()), Doubles(Shape{3, 3}, now[0].data()));
        const double *const forces = exactly<double>(answer[0], {size, 3}), *const s = exactly<double>(answer[1], {6});
        if (!forces || (!s && volume(now) > 0)) throw InputError("the forces or the stress can't be read");
        std::copy_n(forces, 3 * frame.atoms, run.forces.data());
        for (int i = 0; s && i < 3; ++i) {
            for (int j = 0; j < 3; ++j) run.virial[i][j] = volume(now) * s[i == j ? i : 6 - i - j];
        }
    };
    const std::vector<Program> no_terms;
    Team team;
    Workspace workspace;
    const Run::Engine engine{no_terms, list, team, workspace, find_forces};
    Run run(0);
    shared.results = 0;  // Its own run's forces are now out of date.
    stretch.take(run, shared.steps, [&](int64_t& done) {
        run.start(stretch.ensemble, stretch.surroundings, stretch.momenta, true, engine);
        for (; done < stretch.steps; ++done) run.step(false, nullptr, engine);
    });
}

// The convective part and the rest.
py::object heat_flux_of(const Terms& terms, SharedList& shared, const Doubles& masses, const Doubles& momenta,
                        int threads) {
    double* parts;
    const py::object result = new_array({2, 3}, parts);
    shared.use(threads, [&](NeighborList& list, Team& team, Workspace& workspace) {
        const HeatFlux flux = heat_flux(masses.data(), momenta.data(), {terms.programs, list, team, workspace});
        std::memcpy(parts, &flux, sizeof flux);
    });
    return result;
}

}  // namespace

void define_tracker(py::module_& module) {
    py::class_<Terms>(module, "Terms").def(py::init<std::vector<Program>, uint64_t>());
    py::class_<SharedRun>(module, "Run").def(py::init()).def_readonly("steps", &SharedRun::steps);
    py::class_<Surroundings>(module, "Surroundings");
    py::class_<Coupled>(module, "Coupled")
        .def(py::init<py::handle, int64_t>())
        .def("start", &Coupled::start)
        .def("constraints", &Coupled::constraints)
        .def("open", &Coupled::open)
        .def("close", &Coupled::close)
        .def("store", &Coupled::store);
    py::class_<Skin>(module, "Skin")
        .def(py::init<double>())
        .def("next", &Skin::next)
        .def("follow", &Skin::follow)
        .def("give_up", &Skin::give_up);
    module.def("advance_by_calls", advance_by_calls);
    module.def("heat_flux", heat_flux_of);
    py::class_<SharedTracker>(module, "Tracker")
        .def(py::init<std::shared_ptr<Elements>, double, int64_t>())
        .def("calculate", &SharedTracker::calculate)
        .def("advance", &SharedTracker::advance)
        .def("changes", &SharedTracker::changes)
        .def("state", &SharedTracker::state)
        .def("reset", &SharedTracker::reset)
        .def("neighbors", &SharedTracker::neighbors)
        .def_property_readonly("builds", &SharedTracker::builds);
}

}  // namespace ld::python
