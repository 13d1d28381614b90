// Follows one structure from call to call, as an ASE calculator sees it.
#pragma once

#include <memory>

#include "neighbor_list.hpp"

namespace ld {

// A view of the caller's arrays.
struct Frame {
    int64_t atoms;
    const double* positions;
    const int64_t* numbers;
    Matrix cell;
    Periodic periodic;
};

enum Changes : unsigned {
    changed_positions = 1,
    changed_numbers = 2,
    changed_cell = 4,
    changed_pbc = 8,
    changed_all = 15,
};

class Tracker {
public:
    Tracker(std::shared_ptr<const Elements> elements, double skin, int64_t max_neighbors)
        : elements_(std::move(elements)), skin_(skin), max_neighbors_(max_neighbors) {}

    // What differs, bit for bit, from the last frame followed.
    unsigned compare(const Frame& frame) const;

    // Moves the list to `frame`, whose differences are `changes`, or starts another.
    NeighborList& follow(const Frame& frame, unsigned changes, Team& team);

    // The same settings, with nothing followed yet.
    Tracker unused() const { return {elements_, skin_, max_neighbors_}; }

    double skin() const { return skin_; }
    NeighborList* list() const { return list_.get(); }
    const std::vector<int64_t>& numbers() const { return numbers_; }
    int64_t builds() const { return earlier_builds_ + (list_ ? list_->builds : 0); }

private:
    std::shared_ptr<const Elements> elements_;
    double skin_;
    int64_t max_neighbors_;
    std::unique_ptr<NeighborList> list_;
    std::vector<int64_t> numbers_;
    int64_t earlier_builds_ = 0;
};

}  // namespace ld
