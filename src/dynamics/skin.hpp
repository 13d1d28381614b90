// Chooses the skin of a run's neighbour list. It counts steps and never reads a clock, so runs repeat.
#pragma once

#include <algorithm>
#include <cstdint>

namespace ld {

class Skin {
public:
    explicit Skin(double given) : given_(given), built_(given), next_(given) {}

    double next() const { return next_; }

    // After each step. A thick skin lengthens every step's lists, and a thin one needs many searches.
    // For each centre, the list has `listed` entries, and `ghosts` atoms and periodic images.
    void follow(bool rebuilt, double cutoff, double listed, double ghosts) {
        ++age_;
        if (!rebuilt) return;
        const double used = std::max(built_, thinnest) / age_;
        pace_ = pace_ > 0 ? (pace_ + used) / 2 : used;
        built_ = next_;
        age_ = 0;
        if (frozen_) return;
        const auto cost = [&](double skin) {
            const double growth = (cutoff + skin) / (cutoff + built_), count = listed * growth * growth * growth;
            return count + (search_per_slot * ghosts + search_per_entry * count) * std::min(pace_ / skin, 1.0);
        };
        // By small moves, since the pace changes with the skin where atoms only vibrate.
        const double least = std::max({thinnest, built_ / 1.5, built_ - 0.15 * cutoff});
        const double most = std::min(thickest, 2 * std::max(built_, least));
        next_ = least;
        for (double skin = least; skin <= most; skin *= 1.1) {
            if (cost(skin) < cost(next_)) next_ = skin;
        }
    }

    // Goes back for good to the calculator's skin, if that is thinner: ours must not break `max_neighbors`.
    bool give_up() {
        if (next_ <= given_) return false;
        next_ = given_;
        return frozen_ = true;
    }

private:
    static constexpr double thinnest = 0.1, thickest = 2.5;  // Å
    // The time of a search, in units of the time that a step spends on one entry of the list.
    static constexpr double search_per_slot = 25, search_per_entry = 2.5;

    double given_, built_, next_;
    double pace_ = 0;  // The skin that a step uses up.
    int64_t age_ = 0;
    bool frozen_ = false;
};

}  // namespace ld
