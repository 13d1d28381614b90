#include "tracker.hpp"

namespace ld {
namespace {

template <class T>
bool differ(const T* a, const T* b, int64_t count) {
    return count && std::memcmp(a, b, count * sizeof(T));
}

}  // namespace

unsigned Tracker::compare(const Frame& frame) const {
    if (!list_) return changed_all;
    const Structures& last = list_->structures;
    const bool resized = frame.atoms != last.atoms();
    unsigned changes = 0;
    if (resized || differ(frame.positions, last.positions.data(), 3 * frame.atoms))
        changes |= changed_positions;
    if (resized || differ(frame.numbers, numbers_.data(), frame.atoms)) changes |= changed_numbers;
    if (frame.cell != last.cells[0]) changes |= changed_cell;
    if (frame.periodic != last.periodic[0]) changes |= changed_pbc;
    return changes;
}

NeighborList& Tracker::follow(const Frame& frame, unsigned changes, Team& team) {
    if (changes & (changed_numbers | changed_pbc)) {
        earlier_builds_ = builds();
        list_.reset();
        const auto size = static_cast<int32_t>(std::min(frame.atoms, max_slots));
        const std::vector<int32_t> species =
            elements_->species(frame.numbers, starts_of(frame.atoms, 1, &size));
        Structures structures;
        structures.assign(frame.atoms, frame.positions, species.data(), 1, &size, &frame.cell,
                          &frame.periodic);
        numbers_.assign(frame.numbers, frame.numbers + frame.atoms);
        list_ = std::make_unique<NeighborList>(std::move(structures), skin_, max_neighbors_);
    } else if (changes) {
        list_->set_skin(skin_);  // Dynamics leaves its own.
        list_->move(frame.positions, &frame.cell, team);
    }
    return *list_;
}

}  // namespace ld
