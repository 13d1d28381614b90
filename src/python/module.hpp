// What the parts of the Python module share.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <optional>

#include "calls.hpp"

namespace ld::python {

void define_lists(py::module_& module);
void define_relax(py::module_& module);
void define_programs(py::module_& module);
void define_tracker(py::module_& module);

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Doubles = Array<double>;
using Integers = Array<int32_t>;
using Shape = std::vector<py::ssize_t>;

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

}  // namespace ld::python
