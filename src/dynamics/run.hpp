// Molecular dynamics. The steps are those of ASE's classes of the same ensembles.
#pragma once

#include "../evaluate.hpp"
#include "chain.hpp"
#include "skin.hpp"

namespace ld {

struct Constraint {
    bool center_of_mass;  // Otherwise it fixes `atoms`.
    std::vector<int64_t> atoms;
};

// An atom's coefficients in Langevin dynamics: Vanden-Eijnden and Ciccotti, Chem. Phys. Lett. 429, 310
// (2006), equation 23. With normal ξ and η, a step moves it by `jump` η beyond its drift, and each half of the
// step takes its momentum p to `kept` p + `time` force + `xi` ξ - `eta` η.
struct Friction {
    double kept, time, xi, eta, jump;
};

enum class Barostat { none, isotropic, flexible };

// What no step changes.
struct Ensemble {
    double timestep = 0;
    const double* masses = nullptr;
    std::vector<Constraint> constraints;  // They act in this order.

    const Friction* friction = nullptr;  // [atom], or null.
    const uint64_t* keys = nullptr;      // [step]: the seed of its random numbers.
    bool centered_noise = false;

    // Martyna, Tobias and Klein, J. Chem. Phys. 101, 4177 (1994).
    Barostat barostat = Barostat::none;
    double pressure = 0, cell_mass = 0;
};

// What a step changes, besides the atoms.
struct Surroundings {
    Matrix cell{}, cell_momenta{};  // An isotropic barostat has a multiple of the unit matrix.
    Chain thermostat, cell_thermostat;
};

// The two parts of the heat flux times the volume.
struct HeatFlux {
    Vector convective, conductive;
};

// One system, from step to step. Its numbers don't depend on how the steps are divided among calls.
class Run {
public:
    // What the forces need.
    struct Engine {
        const std::vector<Program>& terms;
        NeighborList& list;
        Team& team;
        Workspace& workspace;
        // If set, this takes the place of the terms: it sets `forces` and `virial` for the list's structure.
        std::function<void(Run&)> instead = nullptr;
    };

    explicit Run(double skin) : skin_(skin) {}

    // Takes the positions from the list. Unless `moved`, they are those of the last step, whose forces are kept.
    void start(Ensemble ensemble, const Surroundings& surroundings, const double* momenta, bool moved,
               const Engine& engine);

    // If this throws, `store` and `surroundings` give the state before it, and the next `start` has `moved`.
    // With `report`, it leaves `energies` and `virial` too. `flux` may be null.
    void step(bool report, HeatFlux* flux, const Engine& engine);

    void store(double* positions, double* momenta) const;
    const Surroundings& surroundings() const { return now_.surroundings; }

    double energy = 0;
    Matrix virial{};
    Buffer<double> forces, energies;

private:
    friend class Step;

    struct State {
        Buffer<double> positions;  // [atom][3]
        Buffer<double> momenta;    // [atom][4]
        Surroundings surroundings;
    };

    void find_forces(bool report, bool flux, const Engine& engine);

    Ensemble ensemble_;
    int64_t atoms_ = 0;
    double total_mass_ = 0;
    State now_, next_;
    Matrix squares_{};  // Σ p ⊗ p / m, for a thermostat.
    Skin skin_;
    Buffer<double> inverse_masses_, neighbor_virials_, block_sums_;
    Buffer<float> noise_;
};

// For the structure in a list. `momenta` is [atom][3].
HeatFlux heat_flux(const double* masses, const double* momenta, const Run::Engine& engine);

}  // namespace ld
