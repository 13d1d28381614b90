// The part of a step that touches no atom: its thermostat and its barostat. The CPU and devices share it.
#pragma once

#include "../errors.hpp"
#include "run.hpp"
#include "tensor.hpp"

namespace ld::tensor {

inline void check_atom(int64_t atom, double mass, const double* p) {
    if (mass > 0 && std::isfinite(mass + p[0] + p[1] + p[2])) return;
    throw InputError("atom " + std::to_string(atom) +
                     (mass > 0 && std::isfinite(mass)
                          ? " has a momentum that is not finite"
                          : " has a mass of " + show(mass) + ", but needs a positive and finite one"));
}

inline void check_barostat(const Ensemble& ensemble, const Surroundings& surroundings) {
    if (ensemble.barostat != Barostat::none && volume(surroundings.cell) == 0)
        throw InputError("a barostat needs a cell that has a volume");
}

// Changes `around`, before and after velocity Verlet. `squares` is Σ p ⊗ p / m.
struct Coupling {
    // The momenta are scaled first. Then the forces drive them for half a step, on either side of the drift.
    struct Moves {
        double scale;
        Flow of_momenta, of_positions;
    };

    const Ensemble& ensemble;
    Surroundings& around;
    int64_t atoms;

    Moves open(const Matrix& squares, const Matrix& virial) const {
        const double timestep = ensemble.timestep, half = timestep / 2, scale = thermostat_atoms(squares);
        if (ensemble.barostat == Barostat::none)
            return {scale, {diagonal(1), diagonal(half)}, {diagonal(1), diagonal(timestep)}};
        thermostat_cell();
        push_cell(scale * scale * squares, virial);
        const Matrix rate = 1 / ensemble.cell_mass * around.cell_momenta;
        if (!(squared_norm(timestep * rate) < 1)) refuse_barostat();  // That is the strain of this step.
        const Flow of_positions = flow(rate, timestep);
        around.cell = around.cell * of_positions.carried;
        return {scale, flow(-1 * (rate + diagonal(trace(rate) / (3 * atoms))), half), of_positions};
    }

    // Returns the last factor for the momenta.
    double close(const Matrix& squares, const Matrix& virial) const {
        if (ensemble.barostat != Barostat::none) push_cell(squares, virial), thermostat_cell();
        return thermostat_atoms(squares);
    }

private:
    // Half a step of the force on the cell.
    void push_cell(const Matrix& squares, const Matrix& virial) const {
        const double uniform = trace(squares) / (3 * atoms) - ensemble.pressure * volume(around.cell);
        Matrix force = diagonal(uniform) + of([&](int i, int j) {
                           return (squares[i][j] + squares[j][i] - virial[i][j] - virial[j][i]) / 2;
                       });
        if (ensemble.barostat == Barostat::isotropic) force = diagonal(trace(force));
        around.cell_momenta = around.cell_momenta + ensemble.timestep / 2 * force;
    }

    // Half a step. Returns the factor for the atoms' momenta.
    double thermostat_atoms(const Matrix& squares) const {
        const double scale = around.thermostat.advance(trace(squares), ensemble.timestep / 2);
        if (std::isfinite(scale) && around.thermostat.is_finite()) return scale;
        throw InputError(
            "the thermostat has become unstable. Shorten the time step or lengthen tdamp, which is usually "
            "100 time steps. Both are in ASE's unit of time: multiply femtoseconds by ase.units.fs");
    }

    [[noreturn]] static void refuse_barostat() {
        throw InputError(
            "the barostat has become unstable. Shorten the time step or lengthen pdamp, which is usually 1,000 "
            "time steps, and check that pressure_au is in eV/Å³: multiply gigapascals by ase.units.GPa");
    }

    void thermostat_cell() const {
        Matrix& momenta = around.cell_momenta;
        const double squares = squared_norm(momenta) / (ensemble.barostat == Barostat::isotropic ? 3 : 1);
        momenta = around.cell_thermostat.advance(squares / ensemble.cell_mass, ensemble.timestep / 2) * momenta;
        if (!std::isfinite(squared_norm(momenta)) || !around.cell_thermostat.is_finite()) refuse_barostat();
    }
};

}  // namespace ld::tensor
