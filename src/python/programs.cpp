// Binding compiled kernels, and running them, for Python.
#include <utility>

#include "../prepare.hpp"
#include "../sparse.hpp"
#include "module.hpp"

namespace ld::python {
namespace {

using Optional = std::optional<Doubles>;

const double* data_of(const Optional& array) { return array ? array->data() : nullptr; }

Program bind_program(uintptr_t address, int width, int parameter_lanes, int outputs, unsigned writes,
                     const Doubles& parameters, std::string name, std::vector<std::string> failures,
                     std::vector<std::string> kinds, int64_t max_scratch, bool mixed) {
    if (width != 1 && width != 2 && width != 4 && width != 8 && width != 16) {
        throw InputError("a kernel's width must be 1, 2, 4, 8 or 16, not " + std::to_string(width));
    }
    Program program;
    program.kernel = reinterpret_cast<LdKernel>(address);
    program.width = width;
    program.parameter_lanes = parameter_lanes;
    program.outputs = outputs;
    program.writes = writes;
    program.parameters.assign(parameters.data(), parameters.data() + parameters.size());
    if (mixed) program.make_mixed();
    program.name = std::move(name);
    program.failures = std::move(failures);
    program.kinds = std::move(kinds);
    program.max_scratch = max_scratch;
    return program;
}

void place_program(Program& program, const Doubles& cutoffs, double reach, std::vector<int32_t> codes, bool pairs,
                   const Optional& atom_values, double scale, std::vector<int32_t> idle, bool ordered) {
    program.set_cutoffs(static_cast<int>(cutoffs.shape(0)), cutoffs.data());
    program.reach = std::max(reach, program.cutoff);
    program.codes = std::move(codes);
    program.scale = scale;
    program.idle = std::move(idle);
    if (pairs) program.pair_rows = std::exchange(program.outputs, 1);
    program.reads_values = pairs && atom_values;
    if (atom_values) program.atom_values.assign(atom_values->data(), atom_values->data() + atom_values->size());
    program.ordered = ordered && !pairs;
}

// All that the program gives, as engine/results.py lists it.
py::tuple evaluate_list(const Program& program, SharedList& shared, const Optional& positions_dot,
                        const Optional& strain_dot, const Optional& parameters_dot, const Optional& out_bar,
                        const Optional& out_bar_dot, const Optional& positions_dash, double scale,
                        bool virials, int threads) {
    Request request{data_of(positions_dot), data_of(strain_dot), data_of(parameters_dot), data_of(out_bar),
                    data_of(out_bar_dot), data_of(positions_dash)};
    request.gradient_scale = scale;
    const auto offer = [](bool wanted, double*& field, std::initializer_list<py::ssize_t> shape) -> py::object {
        if (!wanted) return py::none();
        Doubles array{Shape(shape)};
        field = array.mutable_data();
        return std::move(array);
    };
    const NeighborList& sizes = shared.peek();
    const py::ssize_t atoms = sizes.structures.atoms(), centers = sizes.centers,
                      structures = sizes.structures.count();
    const auto parameters = static_cast<py::ssize_t>(program.parameters.size());
    const unsigned writes = program.writes;
    const bool adjoints = writes & (writes_r_bar | writes_r_bar_dot);
    const py::tuple results = py::make_tuple(
        offer(writes & writes_out, request.values, {centers, program.outputs}),
        offer(writes & writes_out_dot, request.values_dot, {centers, program.outputs}),
        offer(adjoints && writes & writes_out, request.sums, {structures}),
        offer(adjoints, request.gradient, {atoms, 3}),
        offer(adjoints && !positions_dash, request.strain_gradient, {structures, 3, 3}),
        offer(virials, request.center_virials, {centers, 3, 3}),
        offer(writes & writes_parameters_bar, request.parameters_bar, {parameters}),
        offer(writes & writes_parameters_bar_dot, request.parameters_bar_dot, {parameters}),
        offer(program.reads_values && adjoints && writes & (writes_parameters_bar | writes_parameters_bar_dot),
              request.atom_values_bar, {atoms}));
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

py::tuple list_jacobian(const Program& program, SharedList& shared, int threads) {
    BlockMatrix matrix;
    shared.use(threads, [&](NeighborList& list, Team& team, Workspace& workspace) {
        matrix = jacobian(program, list, team, workspace);
    });
    return block_arrays(std::move(matrix), program.outputs);
}

py::tuple list_hessian(const Program& program, SharedList& shared, const Optional& weights, int threads) {
    BlockMatrix matrix;
    const double* out_bar = data_of(weights);
    shared.use(threads, [&](NeighborList& list, Team& team, Workspace& workspace) {
        matrix = hessian(program, list, out_bar, team, workspace);
    });
    return block_arrays(std::move(matrix), 3);
}

py::array prepare(const Program& program, const Optional& parameters_dot, const Optional& out_bar,
                  const Optional& out_bar_dot) {
    const double *dot = data_of(parameters_dot), *bar = data_of(out_bar), *bar_dot = data_of(out_bar_dot);
    std::vector<double> result;
    run_released(1, [&](Team& team, Workspace&) { result = run_prepare(program, dot, bar, bar_dot, &team); });
    return adopt(std::move(result));
}

}  // namespace

void define_programs(py::module_& module) {
    py::class_<Program>(module, "Program").def(py::init(&bind_program)).def("place", place_program);
    module.def("evaluate", evaluate_list);
    module.def("jacobian", list_jacobian);
    module.def("hessian", list_hessian);
    module.def("prepare", prepare);
    module.def("cutoffs", [](const Program& program) { return adopt(run_cutoffs(program)); });
}

}  // namespace ld::python
