// The passes over the atoms in a step of molecular dynamics, as in src/dynamics/run.cpp. steps.py launches these.
#define LD_NORMAL_LANES 1
#include "dynamics/normals.hpp"

constexpr long COLUMNS = 64;

// Calls body(atom, sums) for a thread's share of the atoms. `totals` is [sum][column].
template <int count, class Body>
static void add_over(long thread, long threads, long atoms, double* totals, Body body) {
    double sums[count] = {};
    for (long atom = thread; atom < atoms; atom += threads) body(atom, sums);
    for (int k = 0; k < count; ++k) atomic_add(totals + k * COLUMNS + thread % COLUMNS, sums[k]);
}

// For each sum.
extern "C" void add_row(long thread, const double* totals, double* sums) {
    double sum = 0;
    for (long k = 0; k < COLUMNS; ++k) sum += totals[thread * COLUMNS + k];
    sums[thread] = sum;
}

// `flow` has a matrix for each of the two rows.
static void advance(const double* flow, const double* carried, double scale, const double* driving, double rate,
                    double* out) {
    for (int c = 0; c < 3; ++c) {
        double kept = 0, gained = 0;
        for (int k = 0; k < 3; ++k) kept += carried[k] * flow[3 * k + c], gained += driving[k] * flow[9 + 3 * k + c];
        out[c] = scale * kept + rate * gained;
    }
}

// For each atom. `moves` has the flow of the momenta, and then that of the positions.
extern "C" void kick(long thread, const double* moves, const double* momenta, double scale, const double* forces,
                     double* kicked) {
    advance(moves, momenta + 3 * thread, scale, forces + 3 * thread, 1, kicked + 3 * thread);
}

extern "C" void drift(long thread, const double* moves, const double* positions, const double* momenta,
                      const double* masses, double* moved) {
    advance(moves + 18, positions + 3 * thread, 1, momenta + 3 * thread, 1 / masses[thread], moved + 3 * thread);
}

// For each fixed atom.
extern "C" void hold(long thread, const long* fixed, double* momenta) {
    for (int c = 0; c < 3; ++c) momenta[3 * fixed[thread] + c] = 0;
}

extern "C" void add_momenta(long thread, long threads, long atoms, const double* momenta, const double* masses,
                            double* totals) {
    add_over<4>(thread, threads, atoms, totals, [&](long atom, double* sums) {
        for (int c = 0; c < 3; ++c) sums[c] += momenta[3 * atom + c];
        sums[3] += masses[atom];
    });
}

extern "C" void stop_center(long thread, const double* sums, const double* masses, double* momenta) {
    for (int c = 0; c < 3; ++c) momenta[3 * thread + c] -= masses[thread] * (sums[c] / sums[3]);
}

// Σ p ⊗ p / m
extern "C" void add_squares(long thread, long threads, long atoms, const double* momenta, const double* masses,
                            double* totals) {
    add_over<9>(thread, threads, atoms, totals, [&](long atom, double* sums) {
        const double *const p = momenta + 3 * atom, inverse = 1 / masses[atom];
        for (int k = 0; k < 9; ++k) sums[k] += p[k / 3] * p[k % 3] * inverse;
    });
}

// The convective part and the rest. `virials` are by neighbour.
extern "C" void add_heat_flux(long thread, long threads, long atoms, const double* momenta, double scale,
                              const double* masses, const double* energies, const double* virials, double* totals) {
    add_over<6>(thread, threads, atoms, totals, [&](long atom, double* sums) {
        double v[3], energy = energies[atom];
        for (int c = 0; c < 3; ++c) {
            v[c] = scale * momenta[3 * atom + c] / masses[atom];
            energy += masses[atom] * v[c] * v[c] / 2;
        }
        for (int c = 0; c < 3; ++c) sums[c] += energy * v[c];
        for (int k = 0; k < 9; ++k) sums[3 + k / 3] -= virials[9 * atom + k] * v[k % 3];
    });
}

// For each lane of each stream. `noise` has six numbers for each atom, and room for a whole last draw.
extern "C" void draw(long thread, long key, long atoms, float* noise) {
    constexpr long lanes = ld::Normals::at_once / 2, size = 6 * ld::Normals::atoms_a_stream;
    const long stream = thread / lanes, left = 6 * atoms - stream * size;
    ld::Normals(key, stream, thread % lanes).fill(noise + stream * size + thread % lanes, left < size ? left : size);
}

// As in src/dynamics/run.hpp.
struct Friction {
    double kept, time, xi, eta, jump;

    double jump_of(const float* noise) const { return jump * noise[3]; }
    double push_of(const float* noise) const { return xi * noise[0] - eta * noise[3]; }
};

extern "C" void add_noise(long thread, long threads, long atoms, const double* coefficients, const float* noise,
                          double* totals) {
    add_over<6>(thread, threads, atoms, totals, [&](long atom, double* sums) {
        const Friction& own = reinterpret_cast<const Friction*>(coefficients)[atom];
        for (int c = 0; c < 3; ++c)
            sums[c] += own.jump_of(noise + 6 * atom + c), sums[3 + c] += own.push_of(noise + 6 * atom + c);
    });
}

// For each atom. The first half adds the random jump to the momentum, and the second takes it away.
// `noise_sums` is null unless the noise is centred.
extern "C" void kick_in_bath(long thread, long atoms, const double* coefficients, const float* noise,
                             const double* noise_sums, double timestep, long is_first, const double* momenta,
                             const double* masses, const double* forces, double* kicked) {
    const Friction own = reinterpret_cast<const Friction*>(coefficients)[thread];
    const double gain = noise_sums ? __builtin_sqrt(atoms / (atoms - 1.0)) : 1, share = 1.0 / atoms;
    const double weight = (is_first ? 1 : -own.kept) * gain / timestep * masses[thread];
    for (long c = 0, k = 3 * thread; c < 3; ++c, ++k) {
        const double jump = own.jump_of(noise + 6 * thread + c) - (noise_sums ? share * noise_sums[c] : 0);
        const double push = own.push_of(noise + 6 * thread + c) - (noise_sums ? share * noise_sums[3 + c] : 0);
        kicked[k] = own.kept * momenta[k] + weight * jump + own.time * forces[k] + gain * push;
    }
}
