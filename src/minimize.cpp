#include "minimize.hpp"

#include <algorithm>
#include <cmath>

#include "descent.hpp"
#include "errors.hpp"

namespace ld {
namespace {

using Numbers = std::vector<double>;

constexpr Matrix identity{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};

double dot(const Numbers& a, const Numbers& b) {
    double sums[4] = {};  // Apart, so that none waits for another.
    const size_t size = a.size();
    size_t k = 0;
    for (; k + 4 <= size; k += 4) {
#pragma GCC unroll 4
        for (int lane = 0; lane < 4; ++lane) sums[lane] += a[k + lane] * b[k + lane];
    }
    for (; k < size; ++k) sums[0] += a[k] * b[k];
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

void add_scaled(double factor, const Numbers& from, Numbers& to) {
    const double* const a = from.data();
    double* const b = to.data();
    const size_t size = to.size();
    size_t k = 0;
    for (; k + 2 <= size; k += 2) {  // In pairs, which -O2 vectorises.
        const double first = b[k] + factor * a[k], second = b[k + 1] + factor * a[k + 1];
        b[k] = first, b[k + 1] = second;
    }
    if (k < size) b[k] += factor * a[k];
}

// The last steps, and what each did to the gradient. Nocedal, Math. Comp. 35, 773 (1980).
class Memory {
public:
    explicit Memory(size_t size) : depth_(memory_depth(size)) {}

    bool empty() const { return pairs_.empty(); }

    void forget() {
        pairs_.clear();
        pace_.forget();
    }

    // It takes the two vectors, and leaves others to fill.
    void learn(Numbers& step, Numbers& change) {
        const double curvature = dot(step, change);
        if (!pace_.learn(curvature, dot(change, change), dot(step, step))) return;
        if (pairs_.size() < depth_) {
            pairs_.emplace_back();
        } else {
            std::rotate(pairs_.begin(), pairs_.begin() + 1, pairs_.end());
        }
        pairs_.back().step.swap(step);
        pairs_.back().change.swap(change);
        pairs_.back().curvature = curvature;
    }

    // Where the minimum seems to be.
    void propose(const Numbers& gradient, const Compliance& compliance, size_t atoms, Numbers& step) {
        step.assign(gradient.size(), 0.0);
        add_scaled(-pace_.haste, gradient, step);
        for (auto pair = pairs_.rbegin(); pair != pairs_.rend(); ++pair) {
            pair->share = dot(pair->step, step) / pair->curvature;
            add_scaled(-pair->share, pair->change, step);
        }
        if (compliance) compliance(step.data());
        const double softness = compliance ? 1 / first_stiffness : pace_.softness;
        for (size_t k = compliance ? 3 * atoms : 0; k < step.size(); ++k) step[k] *= softness;
        for (const Pair& pair : pairs_)
            add_scaled(pair.share - dot(pair.change, step) / pair.curvature, pair.step, step);
    }

private:
    struct Pair {
        Numbers step, change;
        double curvature, share;
    };

    size_t depth_;
    std::vector<Pair> pairs_;
    Pace pace_;
};

// A point of the search. Its coordinates are the positions before the strain, and then any strain.
struct Place {
    Numbers x, gradient;
    Height height;
};

// Between coordinates and geometries.
class Chart {
public:
    Chart(const Geometry& start, const Periodic& periodic, const bool* fixed, const Goal& goal)
        : atoms_(start.positions.size() / 3),
          strain_{static_cast<long>(atoms_), goal.cell && atoms_ && periodic != Periodic{}, goal.pressure, start.cell, {}},
          fixed_(fixed) {
        if (strain_.is_free) strain_.span = periodic_span(start.cell, periodic);
    }

    size_t size() const { return 3 * atoms_ + 9 * strain_.is_free; }

    // The most of a step that may be taken.
    double allowed(const Numbers& step) const {
        return strain_.allowed(longest_row(step.data(), atoms_), step.data() + 3 * atoms_);
    }

    void shape(const Place& place, Geometry& geometry) const {
        const Matrix stretch = strain_.stretch(place.x.data() + 3 * atoms_);
        transform(place.x.data(), atoms_, stretch, geometry.positions.data());
        geometry.cell = product(strain_.cell, stretch);
    }

    // Sets all of a place but its strain.
    void read(const Geometry& geometry, Place& place) const {
        const Matrix stretch = strain_.stretch(place.x.data() + 3 * atoms_);
        transform(geometry.positions.data(), atoms_, symmetric_inverse(stretch), place.x.data());
        for (size_t k = 0; k < 3 * atoms_; ++k) place.gradient[k] = fixed_[k / 3] ? 0 : -geometry.forces[k];
        place.height = {geometry.energy, longest_row(place.gradient.data(), atoms_)};
        if (!strain_.is_free) return;
        transform(place.gradient.data(), atoms_, stretch, place.gradient.data());
        strain_.read(stretch, geometry.virial, volume(geometry.cell), &place.gradient[3 * atoms_], place.height);
    }

private:
    size_t atoms_;
    Strain strain_;
    const bool* fixed_;
};

void subtract(const Numbers& a, const Numbers& b, Numbers& out) {
    out = a;
    add_scaled(-1, b, out);
}

}  // namespace

size_t memory_depth(size_t coordinates) { return std::clamp<size_t>(30000 / (coordinates + 1), 12, 60); }

Matrix periodic_span(const Matrix& cell, const Periodic& periodic) {
    if (periodic == Periodic{true, true, true}) return identity;
    check_cell(cell, periodic);
    const Lattice lattice = reduced_lattice(cell, periodic);
    Matrix span = identity;
    for (int axis = 0; axis < 3; ++axis) {
        const Vector& open = lattice.basis[axis];
        for (int k = 0; !lattice.periodic[axis] && k < 9; ++k) span[k / 3][k % 3] -= open[k / 3] * open[k % 3];
    }
    return span;
}

void check_pressure(double pressure, const Periodic& periodic) {
    if (pressure != 0 && periodic != Periodic{true, true, true})
        throw InputError("a pressure needs a structure that is periodic in all three directions");
}

void minimize(Geometry& geometry, const Periodic& periodic, const bool* fixed, const Goal& goal,
              const Surface& surface, const Compliance& compliance, Descent& descent) {
    check_pressure(goal.pressure, periodic);
    geometry.forces.resize(geometry.positions.size());
    Geometry trial = geometry;
    surface(trial);
    geometry = trial;
    descent.evaluated = true;

    const Chart chart(geometry, periodic, fixed, goal);
    Memory memory(chart.size());
    Place here{Numbers(chart.size()), Numbers(chart.size()), {}}, there = here;
    chart.read(geometry, here);
    Numbers step, change;

    // Tries ever less of `step`, and says whether `there` is lower.
    const auto search = [&] {
        Line line{dot(here.gradient, step), chart.allowed(step)};
        while (line.is_open() && descent.steps < goal.steps) {
            there.x = here.x;
            add_scaled(line.fraction, step, there.x);
            chart.shape(there, trial);
            ++descent.steps;
            surface(trial);
            chart.read(trial, there);
            if (line.accepts(here.height, there.height, dot(there.gradient, step))) return true;
        }
        return false;
    };

    for (int64_t harmonic = 0;; harmonic += here.height.residual < harmonic_residual) {
        descent.residual = here.height.residual;
        descent.converged = here.height.residual < goal.fmax;
        if (descent.converged || descent.steps >= goal.steps || harmonic >= goal.patience) return;
        memory.propose(here.gradient, compliance, geometry.positions.size() / 3, step);
        if (!search()) {
            if (memory.empty()) return;
            memory.forget();
            continue;
        }
        subtract(there.x, here.x, step);
        subtract(there.gradient, here.gradient, change);
        memory.learn(step, change);
        std::swap(here, there);
        std::swap(geometry, trial);
    }
}

}  // namespace ld
