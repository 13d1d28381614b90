#include "minimize.hpp"

#include <algorithm>
#include <cmath>

#include "errors.hpp"

namespace ld {
namespace {

using Numbers = std::vector<double>;

// Longer steps could cross into another basin.
constexpr double longest_move = 0.2, largest_strain = 0.04;  // Å, and a fraction
constexpr double first_stiffness = 20;                       // eV/Å²
constexpr double harmonic_residual = 3e-3;                   // eV/Å
// Strain is measured by how far it moves the ends of a rod this long, times the root of the number of atoms.
// Then in most solids it is about as stiff as an atom's position.
constexpr double rod = 1.6;  // Å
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

// Row vectors times a matrix.
void transform(const double* rows, size_t count, const Matrix m, double* out) {
    for (size_t k = 0; k < 3 * count; k += 3) {
        const double x = rows[k], y = rows[k + 1], z = rows[k + 2];
#pragma GCC unroll 3
        for (int c = 0; c < 3; ++c) out[k + c] = x * m[0][c] + y * m[1][c] + z * m[2][c];
    }
}

Matrix product(const Matrix& a, const Matrix& b) {
    Matrix out;
    for (int row = 0; row < 3; ++row) transform(a[row].data(), 1, b, out[row].data());
    return out;
}

Matrix symmetric_inverse(const Matrix& m) {
    Matrix out;
    for (int a = 0; a < 3; ++a) {
        const Vector &u = m[(a + 1) % 3], &v = m[(a + 2) % 3];
        out[a] = {u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]};
    }
    const double determinant = m[0][0] * out[0][0] + m[0][1] * out[0][1] + m[0][2] * out[0][2];
    for (Vector& row : out) {
        for (double& entry : row) entry /= determinant;
    }
    return out;
}

double square(const double* v) { return v[0] * v[0] + v[1] * v[1] + v[2] * v[2]; }

double longest_row(const double* rows, size_t count) {
    double most = 0;
    for (size_t k = 0; k < count; ++k) most = std::max(most, square(rows + 3 * k));
    return std::sqrt(most);
}

// Projects onto the span of the periodic vectors.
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

// The last steps, and what each did to the gradient. Nocedal, Math. Comp. 35, 773 (1980).
class Memory {
public:
    // A small structure keeps all that can help, and a large one what is cheap beside its forces.
    explicit Memory(size_t size) : depth_(std::clamp<size_t>(30000 / (size + 1), 12, 60)) {}

    bool empty() const { return pairs_.empty(); }

    void forget() {
        pairs_.clear();
        softness_ = 1 / first_stiffness;
    }

    // It takes the two vectors, and leaves others to fill.
    void learn(Numbers& step, Numbers& change) {
        const double curvature = dot(step, change), squared = dot(change, change);
        if (!(curvature > 1e-8 * std::sqrt(squared * dot(step, step)))) {
            haste_ = std::min(2 * haste_, 1e6);  // The ground falls away ever faster.
            return;
        }
        haste_ = 1;
        if (pairs_.size() < depth_) {
            pairs_.emplace_back();
        } else {
            std::rotate(pairs_.begin(), pairs_.begin() + 1, pairs_.end());
        }
        pairs_.back().step.swap(step);
        pairs_.back().change.swap(change);
        pairs_.back().curvature = curvature;
        softness_ = curvature / squared;
    }

    // Where the minimum seems to be.
    void propose(const Numbers& gradient, const Compliance& compliance, size_t atoms, Numbers& step) {
        step.assign(gradient.size(), 0.0);
        add_scaled(-haste_, gradient, step);
        for (auto pair = pairs_.rbegin(); pair != pairs_.rend(); ++pair) {
            pair->share = dot(pair->step, step) / pair->curvature;
            add_scaled(-pair->share, pair->change, step);
        }
        if (compliance) compliance(step.data());
        const double softness = compliance ? 1 / first_stiffness : softness_;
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
    double softness_ = 1 / first_stiffness, haste_ = 1;
};

// A point of the search. Its coordinates are the positions before the strain, and then any strain.
struct Place {
    Numbers x, gradient;
    double enthalpy, residual;
};

// Between coordinates and geometries. The strain is symmetric, so the structure never turns.
class Chart {
public:
    Chart(const Geometry& start, const Periodic& periodic, const bool* fixed, const Goal& goal)
        : atoms_(start.positions.size() / 3),
          strains_(goal.cell && atoms_ && periodic != Periodic{}),
          scale_(rod * std::sqrt(atoms_)),
          pressure_(goal.pressure),
          cell_(start.cell),
          span_(strains_ ? periodic_span(start.cell, periodic) : Matrix{}),
          fixed_(fixed) {}

    size_t size() const { return 3 * atoms_ + 9 * strains_; }

    // The most of a step that may be taken.
    double allowed(const Numbers& step) const {
        const double strain = strains_ ? longest_row(&step[3 * atoms_], 3) / scale_ : 0;
        return 1 / std::max({1.0, longest_row(step.data(), atoms_) / longest_move, strain / largest_strain});
    }

    void shape(const Place& place, Geometry& geometry) const {
        const Matrix stretch = stretch_at(place);
        transform(place.x.data(), atoms_, stretch, geometry.positions.data());
        geometry.cell = product(cell_, stretch);
    }

    // Sets all of a place but its strain.
    void read(const Geometry& geometry, Place& place) const {
        const Matrix stretch = stretch_at(place), inverse = symmetric_inverse(stretch);
        transform(geometry.positions.data(), atoms_, inverse, place.x.data());
        for (size_t k = 0; k < 3 * atoms_; ++k) place.gradient[k] = fixed_[k / 3] ? 0 : -geometry.forces[k];
        place.residual = longest_row(place.gradient.data(), atoms_);
        place.enthalpy = geometry.energy;
        if (!strains_) return;
        transform(place.gradient.data(), atoms_, stretch, place.gradient.data());
        const double work = pressure_ * volume(geometry.cell);
        place.enthalpy += work;
        Matrix excess = geometry.virial;
        for (int axis = 0; axis < 3; ++axis) excess[axis][axis] += work;
        excess = symmetric(product(span_, product(excess, span_)));
        const Matrix slope = symmetric(product(inverse, excess));
        for (const Vector& row : excess)
            place.residual = std::max(place.residual, std::sqrt(square(row.data())) / atoms_);
        for (int k = 0; k < 9; ++k) place.gradient[3 * atoms_ + k] = slope[k / 3][k % 3] / scale_;
    }

private:
    static Matrix symmetric(const Matrix& m) {
        Matrix out;
        for (int k = 0; k < 9; ++k) out[k / 3][k % 3] = (m[k / 3][k % 3] + m[k % 3][k / 3]) / 2;
        return out;
    }

    Matrix stretch_at(const Place& place) const {
        Matrix stretch = identity;
        for (int k = 0; strains_ && k < 9; ++k) stretch[k / 3][k % 3] += place.x[3 * atoms_ + k] / scale_;
        return stretch;
    }

    size_t atoms_;
    bool strains_;
    double scale_, pressure_;
    Matrix cell_, span_;
    const bool* fixed_;
};

void subtract(const Numbers& a, const Numbers& b, Numbers& out) {
    out = a;
    add_scaled(-1, b, out);
}

}  // namespace

void minimize(Geometry& geometry, const Periodic& periodic, const bool* fixed, const Goal& goal,
              const Surface& surface, const Compliance& compliance, Descent& descent) {
    if (goal.pressure != 0 && periodic != Periodic{true, true, true})
        throw InputError("a pressure needs a structure that is periodic in all three directions");
    geometry.forces.resize(geometry.positions.size());
    Geometry trial = geometry;
    surface(trial);
    geometry = trial;
    descent.evaluated = true;

    const Chart chart(geometry, periodic, fixed, goal);
    Memory memory(chart.size());
    Place here{Numbers(chart.size()), Numbers(chart.size()), 0, 0}, there = here;
    chart.read(geometry, here);
    Numbers step, change;

    // Tries ever less of `step`, and says whether `there` is lower.
    const auto search = [&] {
        const double slope = dot(here.gradient, step);
        double fraction = chart.allowed(step);
        for (int tries = 0; tries < 12 && slope < 0 && descent.steps < goal.steps; ++tries) {
            there.x = here.x;
            add_scaled(fraction, step, there.x);
            chart.shape(there, trial);
            ++descent.steps;
            surface(trial);
            chart.read(trial, there);
            // The slopes may vouch for a step too. They still tell where rounding hides the fall of the energy,
            // or where the energy jumps at a cutoff. Hager and Zhang, SIAM J. Optim. 16, 170 (2005).
            const double ahead = dot(there.gradient, step);
            if (there.enthalpy < here.enthalpy + 1e-4 * fraction * slope || ahead < -0.8 * slope) return true;
            fraction *= std::max(0.1, slope / (slope - ahead));
        }
        return false;
    };

    for (int64_t harmonic = 0;; harmonic += here.residual < harmonic_residual) {
        descent.residual = here.residual;
        descent.converged = here.residual < goal.fmax;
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
