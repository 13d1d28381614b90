// Elements and neighbour lists, for Python.
#include "../sparse.hpp"
#include "module.hpp"

namespace ld::python {
namespace {

std::vector<Matrix> cells_of(const Doubles& array) {
    std::vector<Matrix> cells(array.size() / 9);
    if (!cells.empty()) std::memcpy(cells.data(), array.data(), cells.size() * sizeof(Matrix));
    return cells;
}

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

// [structure][combination, basis, inverse], for a search on a device.
Doubles reduced_cells(const Doubles& cells, const Integers& pbc) {
    std::vector<Matrix> found;
    py::ssize_t count = 0;
    for (const Matrix& cell : cells_of(cells)) {
        const Periodic periodic{pbc.at(count, 0) != 0, pbc.at(count, 1) != 0, pbc.at(count, 2) != 0};
        check_cell(cell, periodic);
        const Lattice lattice = reduced_lattice(cell, periodic);
        found.insert(found.end(), {lattice.combination, lattice.basis, lattice.inverse});
        ++count;
    }
    return Doubles(Shape{count, 3, 3, 3}, reinterpret_cast<const double*>(found.data()));
}

}  // namespace

void define_lists(py::module_& module) {
    module.def("reduced_cells", reduced_cells);
    py::class_<Elements, std::shared_ptr<Elements>>(module, "Elements")
        .def(py::init<std::vector<std::string>, std::vector<std::string>>())
        .def("species", [](const Elements& self, const Integers& numbers, const Integers& sizes) {
            return adopt(self.species(numbers.data(), starts_of(numbers.size(), sizes.size(), sizes.data())));
        });

    py::class_<SharedList>(module, "NeighborList")
        .def_static("search", search_list)
        .def_static("given", given_list)
        .def_property_readonly("atoms", [](const SharedList& self) { return self.peek().structures.atoms(); })
        .def_property_readonly("centers", [](const SharedList& self) { return self.peek().centers; })
        .def_property_readonly("structures",
                               [](const SharedList& self) { return self.peek().structures.count(); })
        .def_property_readonly("builds", [](const SharedList& self) { return self.peek().builds; })
        .def("move", move_list)
        .def("reach_at_least",
             [](SharedList& self, double reach) {
                 self.use(1, [=](NeighborList& list, Team&, Workspace&) { list.least_reach = reach; });
             })
        .def("pairs", list_pairs)
        .def("mean_neighbors", mean_neighbors);
}

}  // namespace ld::python
