// libdescriptor.engine._runtime. Only kernel.py and _neighbors.py call it, and they check the arrays' shapes.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <map>
#include <optional>
#include <set>

#include "../prepare.hpp"
#include "../sparse.hpp"
#include "../tracker.hpp"
#include "calls.hpp"

namespace ld::python {
namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Doubles = Array<double>;
using Integers = Array<int32_t>;
using Inputs = std::map<std::string, Doubles>;
using Shape = std::vector<py::ssize_t>;

const double* find(const Inputs& inputs, const char* name) {
    const auto found = inputs.find(name);
    return found == inputs.end() ? nullptr : found->second.data();
}

// An array that takes over a container's memory.
template <class Container>
py::array adopt(Container container, const Shape& shape) {
    auto* owner = new Container(std::move(container));
    const py::capsule keeper(owner, [](void* memory) { delete static_cast<Container*>(memory); });
    return py::array(shape, owner->data(), keeper);
}

template <class T>
py::array adopt(std::vector<T> vector) {
    const Shape shape{static_cast<py::ssize_t>(vector.size())};
    return adopt(std::move(vector), shape);
}

std::vector<Matrix> cells_of(const Doubles& array) {
    std::vector<Matrix> cells(array.size() / 9);
    if (!cells.empty()) std::memcpy(cells.data(), array.data(), cells.size() * sizeof(Matrix));
    return cells;
}

struct BoundProgram : Program {
    // Tells programs apart after one has been freed, which an address doesn't.
    uint64_t serial = 0;
};

BoundProgram bind_program(uintptr_t address, int width, int parameter_lanes, int outputs,
                          const std::set<std::string>& wants, const Doubles& parameters,
                          const Doubles& cutoffs, std::string name, std::vector<std::string> failures,
                          std::vector<std::string> kinds, int64_t max_scratch) {
    static const std::map<std::string, unsigned> bits{
        {"out", writes_out},
        {"out_dot", writes_out_dot},
        {"r_bar", writes_r_bar},
        {"r_bar_dot", writes_r_bar_dot},
        {"parameters_bar", writes_parameters_bar},
        {"parameters_bar_dot", writes_parameters_bar_dot},
    };
    static uint64_t serials = 0;
    if (width != 1 && width != 2 && width != 4 && width != 8) {
        throw InputError("a kernel's width must be 1, 2, 4 or 8, not " + std::to_string(width));
    }
    BoundProgram program;
    program.serial = ++serials;
    program.kernel = reinterpret_cast<LdKernel>(address);
    program.width = width;
    program.parameter_lanes = parameter_lanes;
    program.outputs = outputs;
    program.writes = 0;
    for (const std::string& field : wants) program.writes |= bits.at(field);
    program.parameters.assign(parameters.data(), parameters.data() + parameters.size());
    program.set_cutoffs(static_cast<int>(cutoffs.shape(0)), cutoffs.data());
    program.name = std::move(name);
    program.failures = std::move(failures);
    program.kinds = std::move(kinds);
    program.max_scratch = max_scratch;
    return program;
}

// A neighbour list that Python threads may share.
class SharedList {
public:
    explicit SharedList(std::shared_ptr<NeighborList> list) : list_(std::move(list)) {}

    // For sizes and counts, which need no turn.
    const NeighborList& peek() const { return *list_; }

    // Calls body(list, team, workspace) without the GIL.
    template <class Body>
    void use(int threads, Body body) {
        const Turns::Turn turn(turns_);
        if (turn.abandoned && !list_->is_given()) {
            // The old one is leaked, since it isn't safe even to free.
            list_ = std::make_shared<NeighborList>((*new std::shared_ptr(list_))->unbuilt());
        }
        run_released(threads, [&](Team& team, Workspace& workspace) { body(*list_, team, workspace); });
    }

private:
    std::shared_ptr<NeighborList> list_;
    Turns turns_;
};

SharedList search_list(const Doubles& positions, const Integers& species, const Doubles& cells,
                       const Integers& pbc, const Integers& sizes, double skin, int64_t max_neighbors) {
    std::vector<Periodic> periodic;
    for (py::ssize_t s = 0; s < sizes.size(); ++s)
        periodic.push_back({pbc.at(s, 0) != 0, pbc.at(s, 1) != 0, pbc.at(s, 2) != 0});
    Structures structures;
    structures.assign(species.size(), positions.data(), species.data(), sizes.size(), sizes.data(),
                      cells_of(cells).data(), periodic.data());
    return SharedList(std::make_shared<NeighborList>(std::move(structures), skin, max_neighbors));
}

SharedList given_list(const Doubles& positions, const Integers& species, const Integers& centers,
                      const Integers& counts, const Integers& neighbors) {
    int64_t total = 0;
    for (py::ssize_t c = 0; c < counts.size(); ++c) total += std::max(counts.data()[c], 0);
    if (total != neighbors.size()) {
        throw InputError("the counts add up to " + std::to_string(total) + ", but " +
                         std::to_string(neighbors.size()) + " neighbours are listed");
    }
    auto list = std::make_shared<NeighborList>();
    const int32_t* next = neighbors.data();
    list->give(species.size(), positions.data(), species.data(), centers.size(), centers.data(),
               [&](int32_t c) {
                   const NeighborList::Row row{next, counts.data()[c]};
                   next += std::max(row.count, 0);
                   return row;
               });
    return SharedList(std::move(list));
}

void move_list(SharedList& shared, const Doubles& positions, const std::optional<Doubles>& cells,
               int threads) {
    const std::vector<Matrix> matrices = cells ? cells_of(*cells) : std::vector<Matrix>();
    const double* const data = positions.data();
    shared.use(threads, [&](NeighborList& list, Team& team, Workspace&) {
        list.move(data, matrices.empty() ? nullptr : matrices.data(), team);
    });
}

py::tuple list_pairs(SharedList& shared, double cutoff, int threads) {
    Program program;
    program.set_cutoffs(1, &cutoff);
    Pairs found;
    shared.use(threads, [&](NeighborList& list, Team& team, Workspace& workspace) {
        found = pairs(program, list, team, workspace);
    });
    const auto count = static_cast<py::ssize_t>(found.i.size());
    return py::make_tuple(adopt(std::move(found.i)), adopt(std::move(found.j)),
                          adopt(std::move(found.shifts), {count, 3}));
}

double mean_neighbors(SharedList& shared, double cutoff, int threads) {
    double mean = 0;
    shared.use(threads, [&](NeighborList& list, Team& team, Workspace& workspace) {
        list.update(cutoff, team, workspace.search);
        mean = static_cast<double>(list.entries) / std::max(list.centers, 1);
    });
    return mean;
}

py::dict evaluate_list(const BoundProgram& program, SharedList& shared, const Inputs& inputs,
                       const std::set<std::string>& wanted, int threads) {
    Request request;
    request.positions_dot = find(inputs, "positions_dot");
    request.strain_dot = find(inputs, "strain_dot");
    request.parameters_dot = find(inputs, "parameters_dot");
    request.out_bar = find(inputs, "out_bar");
    request.out_bar_dot = find(inputs, "out_bar_dot");
    request.gradient_scale = wanted.count("forces") ? -1 : 1;

    py::dict results;
    const auto offer = [&](const char* name, double*& field, std::initializer_list<py::ssize_t> shape) {
        if (!wanted.count(name)) return;
        Doubles array{Shape(shape)};
        field = array.mutable_data();
        results[name] = array;
    };
    const NeighborList& sizes = shared.peek();
    const py::ssize_t atoms = sizes.structures.atoms(), centers = sizes.centers,
                      structures = sizes.structures.count();
    const auto parameters = static_cast<py::ssize_t>(program.parameters.size());
    offer("values", request.values, {centers, program.outputs});
    offer("values_dot", request.values_dot, {centers, program.outputs});
    offer("sums", request.sums, {structures});
    offer("forces", request.gradient, {atoms, 3});
    offer("gradient", request.gradient, {atoms, 3});
    offer("strain_gradient", request.strain_gradient, {structures, 3, 3});
    offer("virials", request.center_virials, {centers, 3, 3});
    offer("parameters_bar", request.parameters_bar, {parameters});
    offer("parameters_bar_dot", request.parameters_bar_dot, {parameters});
    shared.use(threads, [&](NeighborList& list, Team& team, Workspace& workspace) {
        evaluate(program, list, request, team, workspace);
    });
    return results;
}

// (data, indices, indptr)
py::tuple block_arrays(BlockMatrix matrix, py::ssize_t height) {
    const auto count = static_cast<py::ssize_t>(matrix.columns.size());
    return py::make_tuple(adopt(std::move(matrix.blocks), {count, height, 3}),
                          adopt(std::move(matrix.columns)), adopt(std::move(matrix.starts)));
}

py::tuple list_jacobian(const BoundProgram& program, SharedList& shared, int threads) {
    BlockMatrix matrix;
    shared.use(threads, [&](NeighborList& list, Team& team, Workspace& workspace) {
        matrix = jacobian(program, list, team, workspace);
    });
    return block_arrays(std::move(matrix), program.outputs);
}

py::tuple list_hessian(const BoundProgram& program, SharedList& shared, const Inputs& inputs, int threads) {
    BlockMatrix matrix;
    const double* out_bar = find(inputs, "out_bar");
    shared.use(threads, [&](NeighborList& list, Team& team, Workspace& workspace) {
        matrix = hessian(program, list, out_bar, team, workspace);
    });
    return block_arrays(std::move(matrix), 3);
}

py::array prepare(const BoundProgram& program, const Inputs& inputs) {
    const double *dot = find(inputs, "parameters_dot"), *bar = find(inputs, "out_bar"),
                 *bar_dot = find(inputs, "out_bar_dot");
    std::vector<double> result;
    run_released(1, [&](Team& team, Workspace&) { result = run_prepare(program, dot, bar, bar_dot, &team); });
    return adopt(std::move(result));
}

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
py::object new_array(std::initializer_list<Py_intptr_t> shape, double*& data) {
    const auto& api = py::detail::npy_api::get();
    PyObject* array = api.PyArray_NewFromDescr_(
        api.PyArray_Type_, py::dtype::of<double>().release().ptr(), static_cast<int>(shape.size()),
        const_cast<Py_intptr_t*>(shape.begin()), nullptr, nullptr, 0, nullptr);
    if (!array) throw py::error_already_set();
    data = reinterpret_cast<double*>(py::detail::array_proxy(array)->data);
    return py::reinterpret_steal<py::object>(array);
}

// The native half of kernel.Tracker.
class SharedTracker {
public:
    SharedTracker(std::shared_ptr<Elements> elements, double skin, int64_t max_neighbors)
        : main_(std::make_unique<Tracker>(std::move(elements), skin, max_neighbors)) {}

    py::tuple calculate(const BoundProgram& program, py::handle positions, py::handle numbers,
                        py::handle cell, py::handle pbc, int level, int threads) {
        const FrameArguments arguments(positions, numbers, cell, pbc);
        const Frame& frame = arguments.frame;
        const Turn turn(*this);
        const unsigned changes = main_->compare(frame),
                       reported = level_ < 0 ? unsigned{changed_all} : changes;
        const bool same_parameters =
            program.serial == serial_ || (program.parameters == parameters_ && program.limits == limits_);
        if (!reported && level <= level_ && same_parameters) return py::make_tuple(0, py::none());
        if (program.outputs != 1)
            throw InputError(program.name + " has several outputs, so it has no energy");

        level_ = -1;
        py::dict results;
        const auto put = [&](Key key, const py::object& value) {
            if (PyDict_SetItem(results.ptr(), keys()[key], value.ptr())) throw py::error_already_set();
        };
        const double size = volume(frame.cell);
        double energy, virial[9], *stress = nullptr, *stresses = nullptr;
        Buffer<double> virials;
        Request request;
        request.sums = &energy;
        request.gradient_scale = -1;
        put(energies_key, new_array({frame.atoms}, request.values));
        if (level >= 1) put(forces_key, new_array({frame.atoms, 3}, request.gradient));
        if (level >= 1 && size > 0) put(stress_key, new_array({6}, stress));
        if (level >= 2 && size > 0) put(stresses_key, new_array({frame.atoms, 6}, stresses));
        if (stress) request.strain_gradient = virial;
        if (stresses) request.center_virials = virials.reserve(9 * frame.atoms);
        run_released(threads, [&](Team& team, Workspace& workspace) {
            evaluate(program, main_->follow(frame, changes, team), request, team, workspace);
            if (stress) to_voigt(virial, size, stress);
            for (int64_t atom = 0; stresses && atom < frame.atoms; ++atom)
                to_voigt(&virials[9 * atom], size, stresses + 6 * atom);
        });
        const py::float_ total(energy);
        put(energy_key, total);
        put(free_energy_key, total);
        if (program.serial != serial_) {
            parameters_ = program.parameters;
            limits_ = program.limits;
            serial_ = program.serial;
        }
        level_ = level;
        return py::make_tuple(reported, std::move(results));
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
    uint64_t serial_ = 0;
    std::vector<double> parameters_, limits_;
};

void translate(std::exception_ptr thrown) {
    const auto raise = [](const char* name, const auto&... arguments) {
        const py::object type = py::module_::import("libdescriptor.errors").attr(name);
        PyErr_SetObject(type.ptr(), type(arguments...).ptr());
    };
    try {
        if (thrown) std::rethrow_exception(thrown);
    } catch (const InputError& error) {
        raise("InputError", error.what());
    } catch (const KernelError& error) {
        raise("KernelError", error.what(), error.kind);
    }
}

}  // namespace

PYBIND11_MODULE(_runtime, module) {
    py::register_local_exception_translator(translate);
    module.def("default_threads", default_threads);
    module.def("simd", [] { return simd().name; });
    module.def("select_simd", select_simd);

    py::class_<Elements, std::shared_ptr<Elements>>(module, "Elements")
        .def(py::init<std::vector<std::string>, std::vector<std::string>>())
        .def("species", [](const Elements& self, const Integers& numbers, const Integers& sizes) {
            return adopt(self.species(numbers.data(), starts_of(numbers.size(), sizes.size(), sizes.data())));
        });

    py::class_<BoundProgram>(module, "Program").def(py::init(&bind_program));

    py::class_<SharedList>(module, "NeighborList")
        .def_static("search", search_list)
        .def_static("given", given_list)
        .def_property_readonly("atoms", [](const SharedList& self) { return self.peek().structures.atoms(); })
        .def_property_readonly("centers", [](const SharedList& self) { return self.peek().centers; })
        .def_property_readonly("structures",
                               [](const SharedList& self) { return self.peek().structures.count(); })
        .def_property_readonly("builds", [](const SharedList& self) { return self.peek().builds; })
        .def("move", move_list)
        .def("pairs", list_pairs)
        .def("mean_neighbors", mean_neighbors);

    module.def("evaluate", evaluate_list);
    module.def("jacobian", list_jacobian);
    module.def("hessian", list_hessian);
    module.def("prepare", prepare);

    py::class_<SharedTracker>(module, "Tracker")
        .def(py::init<std::shared_ptr<Elements>, double, int64_t>())
        .def("calculate", &SharedTracker::calculate)
        .def("changes", &SharedTracker::changes)
        .def("state", &SharedTracker::state)
        .def("reset", &SharedTracker::reset)
        .def("neighbors", &SharedTracker::neighbors)
        .def_property_readonly("builds", &SharedTracker::builds);
}

}  // namespace ld::python
