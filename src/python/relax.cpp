// Relaxation, for Python. libdescriptor/engine/relax.py describes the arrays.
#include "../relax.hpp"

#include "module.hpp"

namespace ld::python {
namespace {

// A row of `totals`: the cell, the virial, the energy, and the four fields of Descent.
constexpr int row_size = 23;

Goal goal_of(const py::tuple& goal) {
    return {goal[0].cast<double>(), goal[1].cast<bool>(), goal[2].cast<double>(), goal[3].cast<int64_t>(),
            goal[4].cast<int64_t>()};
}

// `surface` and `compliance` are Python functions that work in the arrays, or None.
// Returns the failures, as (structure, message, kind).
py::list relax_all(const std::vector<Program>& terms, const Elements& elements, int64_t max_neighbors,
                   const py::object& surface, const py::object& compliance, const py::tuple& wanted,
                   const Integers& sizes, const Array<int64_t>& numbers, const Array<bool>& fixed,
                   const Array<bool>& pbc, Doubles& positions, Doubles& forces, Doubles& totals, int threads) {
    const Goal goal = goal_of(wanted);
    const std::vector<int32_t> starts = starts_of(numbers.size(), sizes.size(), sizes.data());
    std::vector<Relaxation> all(sizes.size());
    for (size_t s = 0; s < all.size(); ++s) {
        Relaxation& job = all[s];
        job.geometry.positions.assign(positions.data() + 3 * starts[s], positions.data() + 3 * starts[s + 1]);
        std::memcpy(job.geometry.cell.data(), totals.data() + row_size * s, sizeof(Matrix));
        std::copy_n(pbc.data() + 3 * s, 3, job.periodic.begin());
        job.numbers = numbers.data() + starts[s];
        job.fixed = fixed.data() + starts[s];
    }
    const auto store = [&](size_t s, const Geometry& geometry) {
        std::copy(geometry.positions.begin(), geometry.positions.end(), positions.mutable_data() + 3 * starts[s]);
        std::memcpy(totals.mutable_data() + row_size * s, geometry.cell.data(), sizeof(Matrix));
    };
    if (surface.is_none()) {
        run_released(threads, [&](Team& team, Workspace& workspace) {
            relax(all, {terms, elements, max_neighbors}, goal, team, workspace);
        });
    } else {
        const Surface ask = [&](Geometry& at) {
            store(0, at);
            if (const py::object fault = surface(); !fault.is_none()) throw InputError(fault.cast<std::string>());
            std::copy_n(positions.data(), at.positions.size(), at.positions.begin());
            std::copy_n(forces.data(), at.forces.size(), at.forces.begin());
            std::memcpy(at.virial.data(), totals.data() + 9, sizeof(Matrix));
            at.energy = totals.data()[18];
        };
        const Compliance solve = [&](double* numbers) {
            std::copy_n(numbers, forces.size(), forces.mutable_data());
            compliance();
            std::copy_n(forces.data(), forces.size(), numbers);
        };
        try {
            minimize(all.at(0).geometry, all[0].periodic, all[0].fixed, goal, ask,
                     compliance.is_none() ? Compliance() : solve, all[0].descent);
        } catch (const InputError& error) {
            all[0].error = error.what();
        }
    }
    py::list failures;
    for (size_t s = 0; s < all.size(); ++s) {
        const Geometry& geometry = all[s].geometry;
        const Descent& descent = all[s].descent;
        store(s, geometry);
        std::copy(geometry.forces.begin(), geometry.forces.end(), forces.mutable_data() + 3 * starts[s]);
        double* const row = totals.mutable_data() + row_size * s;
        std::memcpy(row + 9, geometry.virial.data(), sizeof(Matrix));
        row[18] = geometry.energy, row[19] = descent.evaluated, row[20] = descent.converged;
        row[21] = static_cast<double>(descent.steps), row[22] = descent.residual;
        if (!all[s].error.empty()) failures.append(py::make_tuple(s, all[s].error, all[s].kind));
    }
    return failures;
}

}  // namespace

void define_relax(py::module_& module) {
    module.def("relax", relax_all);
    module.def("memory_depth", memory_depth);
    module.def("periodic_span", periodic_span);
    module.def("check_pressure", check_pressure);
}

}  // namespace ld::python
