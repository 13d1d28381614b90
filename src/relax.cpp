#include "relax.hpp"

#include <optional>

#include "errors.hpp"

namespace ld {
namespace {

// Most relaxations move no atom by half of this, and so search for neighbours once.
constexpr double skin = 0.5;  // Å
// From this size on, threads share a structure well.
constexpr size_t large = 2000;  // Atoms

void relax_one(Relaxation& job, const Potential& potential, const Goal& goal, Team& team, Workspace& workspace) {
    const auto atoms = static_cast<int64_t>(job.geometry.positions.size() / 3);
    std::optional<NeighborList> list;
    Buffer<double> energies;
    const Surface surface = [&](Geometry& at) {
        team.poll(0);
        if (list) {
            list->move(at.positions.data(), &at.cell, team);
        } else {
            const auto size = static_cast<int32_t>(std::min(atoms, max_slots));
            const std::vector<int32_t> species = potential.elements.species(job.numbers, starts_of(atoms, 1, &size));
            Structures structures;
            structures.assign(atoms, at.positions.data(), species.data(), 1, &size, &at.cell, &job.periodic);
            list.emplace(std::move(structures), skin, potential.max_neighbors);
        }
        double virial[9];
        Request request;
        request.sums = &at.energy;
        request.values = energies.reserve(atoms);
        request.gradient = at.forces.data();
        request.gradient_scale = -1;
        request.strain_gradient = virial;
        if (!atoms) return;
        evaluate(potential.terms, *list, request, team, workspace);
        std::memcpy(at.virial.data(), virial, sizeof virial);
    };
    try {
        minimize(job.geometry, job.periodic, job.fixed, goal, surface, {}, job.descent);
    } catch (const InputError& error) {
        job.error = error.what();
    } catch (const KernelError& error) {
        job.error = error.what();
        job.kind = error.kind;
    }
}

}  // namespace

void relax(std::vector<Relaxation>& all, const Potential& potential, const Goal& goal, Team& team,
           Workspace& workspace) {
    std::vector<Relaxation*> small;
    for (Relaxation& job : all) {
        if (all.size() == 1 || job.geometry.positions.size() >= 3 * large) {
            relax_one(job, potential, goal, team, workspace);
        } else {
            small.push_back(&job);
        }
    }
    if (small.empty()) return;
    std::atomic<size_t> next{0};
    team.run(team.tasks_for(small.size(), 1), [&](int, int worker) {
        // A team of one stops when this worker should.
        thread_local std::pair<Team*, int> parent;
        parent = {&team, worker};
        Team alone(1, [] { return parent.first->stop_requested(parent.second); });
        Workspace own;
        for (size_t k; (k = next++) < small.size();) relax_one(*small[k], potential, goal, alone, worker ? own : workspace);
    });
}

}  // namespace ld
