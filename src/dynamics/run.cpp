#include "run.hpp"

#include <utility>

#include "../errors.hpp"
#include "coupling.hpp"
#include "normals.hpp"
#include "quads.hpp"
#include "tensor.hpp"

namespace ld {
namespace {

using namespace tensor;

// Each block of atoms has its own sums and its own random numbers, so threads change neither.
constexpr int64_t block_size = Normals::atoms_a_stream, noise_per_block = 6 * block_size + Normals::at_once;

int64_t blocks_of(int64_t atoms) { return (atoms + block_size - 1) / block_size; }

// What a pass over the atoms adds up.
struct Sums {
    Quad rows[3];
};

// A matrix that multiplies rows of three from the right, or a multiple of the unit matrix.
template <bool full>
struct Map {
    explicit Map(const Matrix& m) {
        for (int k = 0; k < 3; ++k) rows[k] = Quad{m[k][0], m[k][1], m[k][2], 0};
        if (!full) rows[0] = m[0][0] * three_axes;
    }

    Quad operator()(const double* row) const {
        return full ? row[0] * rows[0] + row[1] * rows[1] + row[2] * rows[2] : quad_at(row) * rows[0];
    }

    Quad rows[3];
};

// Numbers in threes, with one to spare for `quad_at`.
double* triples(Buffer<double>& buffer, int64_t count) {
    double* const data = buffer.reserve(3 * count + 1);
    data[3 * count] = 0;
    return data;
}

// Runs body(atoms) on every block, and adds up what it returns.
template <class Body>
Sums for_blocks(int64_t atoms, Team& team, Buffer<double>& storage, Body body) {
    const int64_t blocks = blocks_of(atoms);
    Sums* const sums = reinterpret_cast<Sums*>(storage.reserve(blocks * sizeof(Sums) / sizeof(double)));
    const int tasks = team.tasks_for(atoms, 1024);
    team.run(tasks, [&](int task, int) {
        vectorised([&] {
            const Range own = share(blocks, task, tasks);
            for (int64_t k = own.begin; k < own.end; ++k)
                sums[k] = body(Range{k * block_size, std::min((k + 1) * block_size, atoms)});
        });
    });
    Sums all{};
    for (int64_t k = 0; k < blocks; ++k) {
        for (int row = 0; row < 3; ++row) all.rows[row] += sums[k].rows[row];
    }
    return all;
}

// J = Σ E v - Σ r (∂U/∂r · v), where r leads from the centre whose energy is U to the atom whose velocity is v.
// Fan et al., Phys. Rev. B 92, 094301 (2015). `momenta` is [atom][4].
HeatFlux sum_heat_flux(int64_t atoms, const double* inverse_masses, const double* momenta, const double* energies,
                       const double* virials, Team& team, Buffer<double>& storage) {
    const Sums sums = for_blocks(atoms, team, storage, [=](Range block) {
        Quad carried{}, along[3] = {};
        for (int64_t i = block.begin; i < block.end; ++i) {
            const Quad p = quad_at(momenta + 4 * i), v = p * inverse_masses[i];
            carried += (energies[i] + total(p * v) / 2) * v;
            for (int axis = 0; axis < 3; ++axis) along[axis] -= quad_at(virials + 3 * (axis * atoms + i)) * v;
        }
        return Sums{{carried, Quad{total(along[0]), total(along[1]), total(along[2]), 0}, {}}};
    });
    const auto part = [&](int row) { return Vector{sums.rows[row][0], sums.rows[row][1], sums.rows[row][2]}; };
    return {part(0), part(1)};
}

// Fills [atom] and [atom][4].
void load_atoms(const Structures& structures, const double* masses, const double* momenta, double* inverse_masses,
                double* padded) {
    for (int64_t i = 0, atoms = structures.atoms(); i < atoms; ++i) {
        const double* const p = momenta + 3 * i;
        check_atom(i, masses[i], p);
        inverse_masses[i] = 1 / masses[i];
        padded[4 * i] = p[0], padded[4 * i + 1] = p[1], padded[4 * i + 2] = p[2], padded[4 * i + 3] = 0;
    }
}

}  // namespace

// Writes a run's next state from its present one. The forces are the only thing that it overwrites.
class Step {
public:
    Step(Run& run, const Run::Engine& engine)
        : run_(run),
          engine_(engine),
          ensemble_(run.ensemble_),
          around_(run.next_.surroundings),
          timestep_(ensemble_.timestep) {}

    void take(bool report, bool flux) {
        report_ = report, flux_ = flux;
        around_ = run_.now_.surroundings;
        if (ensemble_.friction) return langevin();
        ensemble_.barostat == Barostat::flexible ? deterministic<true>() : deterministic<false>();
    }

    // Scales momenta, and sets the run's Σ p ⊗ p / m from them.
    void measure(double* momenta, double scale) {
        const auto pass = [&](auto square) {
            return each_block([=](Range block) {
                for (int64_t i = block.begin; i < block.end; ++i)
                    put_quad(quad_at(momenta + 4 * i) * scale, momenta + 4 * i);
                return square(block);
            });
        };
        set_squares(ensemble_.barostat == Barostat::flexible ? pass(squares<true>(momenta))
                                                             : pass(squares<false>(momenta)));
    }

private:
    template <class Body>
    Sums each_block(Body body) {
        return for_blocks(run_.atoms_, engine_.team, run_.block_sums_, body);
    }

    // Short of `full`, only the diagonal is summed.
    template <bool full>
    struct Squares {
        const double *momenta, *inverse_masses;

        Sums operator()(Range block) const {
            Quad x{}, y{}, z{};
            for (int64_t i = block.begin; i < block.end; ++i) {
                const double* const p = momenta + 4 * i;
                const Quad v = quad_at(p) * inverse_masses[i];
                if (full) x += p[0] * v, y += p[1] * v, z += p[2] * v;
                if (!full) x += quad_at(p) * v;
            }
            return full ? Sums{{x, y, z}} : Sums{{Quad{x[0]}, Quad{0, x[1]}, Quad{0, 0, x[2]}}};
        }
    };

    template <bool full>
    Squares<full> squares(const double* momenta) const {
        return {momenta, run_.inverse_masses_.data()};
    }

    void set_squares(const Sums& sums) {
        run_.squares_ = of([&](int i, int j) { return sums.rows[i][j]; });
    }

    // Sets each next momentum to kick(atom), constrains them, and then calls after(block).
    template <class Kick, class After>
    Sums kick_and(Kick kick, After after) {
        double* const p = run_.next_.momenta.data();
        const bool free = ensemble_.constraints.empty();
        const Sums sums = each_block([=](Range block) {
            const Kick own = kick;  // A copy, which no store can change.
            for (int64_t i = block.begin; i < block.end; ++i) put_quad(own(i), p + 4 * i);
            return free ? after(block) : Sums{};
        });
        if (free) return sums;
        for (const Constraint& constraint : ensemble_.constraints) {
            if (constraint.center_of_mass) stop_center(p);
            for (const int64_t i : constraint.atoms) put_quad(Quad{}, p + 4 * i);
        }
        return each_block(after);
    }

    void stop_center(double* p) {
        const Sums momentum = each_block([=](Range block) {
            Quad sum{};
            for (int64_t i = block.begin; i < block.end; ++i) sum += quad_at(p + 4 * i);
            return Sums{{sum, {}, {}}};
        });
        const Quad velocity = momentum.rows[0] / run_.total_mass_;
        each_block([=, masses = ensemble_.masses](Range block) {
            for (int64_t i = block.begin; i < block.end; ++i)
                put_quad(quad_at(p + 4 * i) - masses[i] * velocity, p + 4 * i);
            return Sums{};
        });
    }

    // The pass that sets the next positions from the next momenta.
    template <bool full>
    auto drift(const Flow& flow) const {
        const double *const x = run_.now_.positions.data(), *const p = run_.next_.momenta.data();
        const double* const inverse_masses = run_.inverse_masses_.data();
        return [=, next = run_.next_.positions.data()](Range block) {
            const Map<full> carried(flow.carried), driven(flow.driven);
            const auto moved = [=](int64_t i) { return carried(x + 3 * i) + driven(p + 4 * i) * inverse_masses[i]; };
            // Each store spills into the next atom's place, which past the block may be another thread's.
            for (int64_t i = block.begin; i < block.end - 1; ++i) put_quad(moved(i), next + 3 * i);
            const Quad last = moved(block.end - 1);
            std::memcpy(next + 3 * (block.end - 1), &last, 3 * sizeof(double));
            return Sums{};
        };
    }

    void find_forces() {
        NeighborList& list = engine_.list;
        const int64_t builds = list.builds;
        list.move(run_.next_.positions.data(), &around_.cell, engine_.team);
        run_.find_forces(report_, flux_, engine_);
        const auto centers = static_cast<double>(list.centers);
        run_.skin_.follow(list.builds != builds, list.least_reach, list.entries / centers, list.slots / centers);
    }

    // Velocity Verlet, inside whichever of a thermostat and a barostat there are.
    template <bool full>
    void deterministic() {
        const bool thermostat = !around_.thermostat.links.empty();
        const Coupling coupling{ensemble_, around_, run_.atoms_};
        const Coupling::Moves moves = coupling.open(run_.squares_, run_.virial);
        const auto kick = [&](const double* p, double factor) {
            const Map<full> carried(factor * moves.of_momenta.carried), driven(moves.of_momenta.driven);
            return [=, f = run_.forces.data()](int64_t i) { return carried(p + 4 * i) + driven(f + 3 * i); };
        };
        double* const next = run_.next_.momenta.data();
        kick_and(kick(run_.now_.momenta.data(), moves.scale), drift<full>(moves.of_positions));
        find_forces();
        const Sums sums = kick_and(kick(next, 1), [thermostat, square = squares<full>(next)](Range block) {
            return thermostat ? square(block) : Sums{};
        });
        if (!thermostat) return;
        set_squares(sums);
        measure(next, coupling.close(run_.squares_, run_.virial));
    }

    // The atoms drift with momenta that include their random jumps, so that constraints act on those too.
    void langevin() {
        const Friction* const friction = ensemble_.friction;
        float* const noise = run_.noise_.reserve(blocks_of(run_.atoms_) * noise_per_block);
        struct Random {
            Quad jump, push;
        };
        const auto random = [=](int64_t i) {
            const float* const own = noise + 6 * i + uint64_t(i) / block_size * Normals::at_once;
            const Quad xi = quad_at(own), eta = quad_at(own + 3);
            return Random{friction[i].jump * eta, friction[i].xi * xi - friction[i].eta * eta};
        };
        const bool centered = ensemble_.centered_noise;
        const Sums sums = each_block([=, key = *run_.ensemble_.keys++](Range block) {
            const int64_t index = block.begin / block_size;
            Normals(key, index).fill(noise + index * noise_per_block, 6 * (block.end - block.begin) + 1);
            Quad jumps{}, pushes{};
            for (int64_t i = block.begin; centered && i < block.end; ++i) {
                const Random own = random(i);
                jumps += own.jump, pushes += own.push;
            }
            return Sums{{jumps, pushes, {}}};
        });
        const auto atoms = static_cast<double>(run_.atoms_);
        const Quad mean_jump = sums.rows[0] / atoms, mean_push = sums.rows[1] / atoms;
        const double gain = centered ? std::sqrt(atoms / (atoms - 1)) : 1, rate = gain / timestep_;
        const double *const f = run_.forces.data(), *const masses = ensemble_.masses;
        const auto kick = [=](const double* p, double before, double after) {
            return [=](int64_t i) {
                const Random own = random(i);
                const Quad jump = (own.jump - mean_jump) * masses[i];
                return (friction[i].kept * (quad_at(p + 4 * i) + before * jump) + after * jump +
                        friction[i].time * quad_at(f + 3 * i) + gain * (own.push - mean_push)) *
                       three_axes;
            };
        };
        kick_and(kick(run_.now_.momenta.data(), 0, rate), drift<false>({diagonal(1), diagonal(timestep_)}));
        find_forces();
        kick_and(kick(run_.next_.momenta.data(), -rate, 0), [](Range) { return Sums{}; });
    }

    Run& run_;
    const Run::Engine& engine_;
    const Ensemble& ensemble_;
    Surroundings& around_;
    const double timestep_;
    bool report_ = false, flux_ = false;
};

void Run::start(Ensemble ensemble, const Surroundings& surroundings, const double* momenta, bool moved,
                const Engine& engine) {
    const Structures& structures = engine.list.structures;
    check_barostat(ensemble, surroundings);
    ensemble_ = std::move(ensemble);
    atoms_ = structures.atoms();
    now_.surroundings = surroundings;
    for (State* state : {&now_, &next_}) triples(state->positions, atoms_), state->momenta.reserve(4 * atoms_);
    load_atoms(structures, ensemble_.masses, momenta, inverse_masses_.reserve(atoms_), now_.momenta.data());
    total_mass_ = 0;
    for (int64_t i = 0; i < atoms_ && !ensemble_.constraints.empty(); ++i) total_mass_ += ensemble_.masses[i];
    if (!surroundings.thermostat.links.empty()) Step(*this, engine).measure(now_.momenta.data(), 1);
    if (!moved) return;
    std::copy(structures.positions.begin(), structures.positions.end(), now_.positions.data());
    triples(forces, atoms_);
    find_forces(false, false, engine);
}

void Run::step(bool report, HeatFlux* flux, const Engine& engine) {
    Step(*this, engine).take(report, flux);
    if (flux) {
        *flux = sum_heat_flux(atoms_, inverse_masses_.data(), next_.momenta.data(), energies.data(),
                              neighbor_virials_.data(), engine.team, block_sums_);
    }
    std::swap(now_, next_);
}

void Run::store(double* positions, double* momenta) const {
    std::copy_n(now_.positions.data(), 3 * atoms_, positions);
    for (int64_t i = 0; i < atoms_; ++i) std::memcpy(momenta + 3 * i, &now_.momenta[4 * i], 3 * sizeof(double));
}

void Run::find_forces(bool report, bool flux, const Engine& engine) {
    if (engine.instead) return engine.instead(*this);
    Request request;
    request.sums = &energy;  // Also unasked, since an energy that isn't finite is an error.
    request.gradient = forces.data();
    request.gradient_scale = -1;
    double strain_gradient[9];
    if (report || flux) request.values = energies.reserve(atoms_);
    if (report || ensemble_.barostat != Barostat::none) request.strain_gradient = strain_gradient;
    if (flux) request.neighbor_virials = triples(neighbor_virials_, 3 * atoms_);
    for (;;) {
        try {
            engine.list.set_skin(skin_.next());
            evaluate(engine.terms, engine.list, request, engine.team, engine.workspace);
            break;
        } catch (const InputError&) {
            if (!skin_.give_up()) throw;
        }
    }
    if (request.strain_gradient) std::memcpy(virial.data(), strain_gradient, sizeof virial);
}

HeatFlux heat_flux(const double* masses, const double* momenta, const Run::Engine& engine) {
    const int64_t atoms = engine.list.structures.atoms();
    Buffer<double> inverse_masses, padded, energies, gradient, virials, sums;
    load_atoms(engine.list.structures, masses, momenta, inverse_masses.reserve(atoms), padded.reserve(4 * atoms));
    Request request;
    request.values = energies.reserve(atoms);
    request.gradient = triples(gradient, atoms);
    request.neighbor_virials = triples(virials, 3 * atoms);
    evaluate(engine.terms, engine.list, request, engine.team, engine.workspace);
    return sum_heat_flux(atoms, inverse_masses.data(), padded.data(), energies.data(), virials.data(), engine.team,
                         sums);
}

}  // namespace ld
