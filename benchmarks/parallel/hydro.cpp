// The Euler equations of an ideal gas in a periodic box, by finite volumes with Rusanov's flux.
// The gradient is that of the last kinetic energy by the whole first state.
#include "harness.hpp"

constexpr double GAMMA = 1.4, STEP = 0.1;  // The time step, over the width of a cell.

// A field has nx × ny cells, inside a halo that is one cell wide. Each rank of MPI has a band of the rows.
struct State {
    Array mass, momentum_x, momentum_y, energy;
    explicit State(int size) : mass(size), momentum_x(size), momentum_y(size), energy(size) {}
};

static void exchange_halo(double* field, int nx, int ny) {
    const int row = nx + 2;
    for (int j = 1; j <= ny; ++j) field[j * row] = field[j * row + nx], field[j * row + nx + 1] = field[j * row + 1];
#ifdef WITH_MPI
    const int below = (rank + ranks - 1) % ranks, above = (rank + 1) % ranks;
    MPI_Request requests[4];
    MPI_Irecv(field, row, MPI_DOUBLE, below, 0, team, &requests[0]);
    MPI_Irecv(field + (ny + 1) * row, row, MPI_DOUBLE, above, 1, team, &requests[1]);
    MPI_Isend(field + ny * row, row, MPI_DOUBLE, above, 0, team, &requests[2]);
    MPI_Isend(field + row, row, MPI_DOUBLE, below, 1, team, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
#else
    for (int i = 0; i < row; ++i) field[i] = field[ny * row + i], field[(ny + 1) * row + i] = field[row + i];
#endif
}

static void equation_of_state(const State& s, double* pressure, double* sound, int size) {
#pragma omp parallel for
    for (int c = 0; c < size; ++c) {
        const double twice_kinetic = (s.momentum_x[c] * s.momentum_x[c] + s.momentum_y[c] * s.momentum_y[c]) / s.mass[c];
        pressure[c] = (GAMMA - 1) * (s.energy[c] - 0.5 * twice_kinetic);
        sound[c] = std::sqrt(GAMMA * pressure[c] / s.mass[c]);
    }
}

// Through the face between cell c and cell c + step. `along` is the momentum in that direction.
static void fluxes(const State& s, const double* along, const double* across, const double* pressure,
                   const double* sound, double* mass, double* normal, double* tangential, double* energy, int step,
                   int nx, int ny) {
#pragma omp parallel for
    for (int j = 0; j <= ny; ++j)
        for (int i = 0; i <= nx; ++i) {
            const int a = j * (nx + 2) + i, b = a + step;
            const double u = along[a] / s.mass[a], v = along[b] / s.mass[b];
            const double speed = 0.5 * (std::fabs(u + v) + sound[a] + sound[b]);
            mass[a] = 0.5 * (along[a] + along[b] - speed * (s.mass[b] - s.mass[a]));
            normal[a] = 0.5 * (u * along[a] + pressure[a] + v * along[b] + pressure[b] - speed * (along[b] - along[a]));
            tangential[a] = 0.5 * (u * across[a] + v * across[b] - speed * (across[b] - across[a]));
            energy[a] = 0.5 * (u * (s.energy[a] + pressure[a]) + v * (s.energy[b] + pressure[b]) -
                               speed * (s.energy[b] - s.energy[a]));
        }
}

static void advance(double* field, const double* flux_x, const double* flux_y, int nx, int ny) {
#pragma omp parallel for
    for (int j = 1; j <= ny; ++j)
        for (int i = 1; i <= nx; ++i) {
            const int c = j * (nx + 2) + i;
            field[c] -= STEP * (flux_x[c] - flux_x[c - 1] + flux_y[c] - flux_y[c - (nx + 2)]);
        }
}

static double kinetic_energy(const double* first, int nx, int ny, int steps) {
    ny /= ranks, first += 4 * (nx + 2) * ny * rank;
    const int size = (nx + 2) * (ny + 2);
    State s(size), x(size), y(size);
    Array pressure(size), sound(size);
#pragma omp parallel for
    for (int c = 0; c < size; ++c) {
        s.mass[c] = first[4 * c], s.momentum_x[c] = first[4 * c + 1];
        s.momentum_y[c] = first[4 * c + 2], s.energy[c] = first[4 * c + 3];
    }
    for (int step = 0; step < steps; ++step) {
        exchange_halo(s.mass.data(), nx, ny);
        exchange_halo(s.momentum_x.data(), nx, ny);
        exchange_halo(s.momentum_y.data(), nx, ny);
        exchange_halo(s.energy.data(), nx, ny);
        equation_of_state(s, pressure.data(), sound.data(), size);
        fluxes(s, s.momentum_x.data(), s.momentum_y.data(), pressure.data(), sound.data(), x.mass.data(),
               x.momentum_x.data(), x.momentum_y.data(), x.energy.data(), 1, nx, ny);
        fluxes(s, s.momentum_y.data(), s.momentum_x.data(), pressure.data(), sound.data(), y.mass.data(),
               y.momentum_y.data(), y.momentum_x.data(), y.energy.data(), nx + 2, nx, ny);
        advance(s.mass.data(), x.mass.data(), y.mass.data(), nx, ny);
        advance(s.momentum_x.data(), x.momentum_x.data(), y.momentum_x.data(), nx, ny);
        advance(s.momentum_y.data(), x.momentum_y.data(), y.momentum_y.data(), nx, ny);
        advance(s.energy.data(), x.energy.data(), y.energy.data(), nx, ny);
    }
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int j = 1; j <= ny; ++j)
        for (int i = 1; i <= nx; ++i) {
            const int c = j * (nx + 2) + i;
            sum += 0.5 * (s.momentum_x[c] * s.momentum_x[c] + s.momentum_y[c] * s.momentum_y[c]) / s.mass[c];
        }
    return sum_over_ranks(sum);
}

// The arguments are the cells along each side, the steps, and the rounds of timing.
int main(int, char** arguments) {
    const int nx = std::atoi(arguments[1]), ny = nx, steps = std::atoi(arguments[2]);
    Array first;
    for (int j = 0; j < ny + 2; ++j)
        for (int i = 0; i < nx + 2; ++i) {
            const double x = (i - 0.4 * nx) / nx, y = (j - 0.45 * ny) / ny, blast = std::exp(-60 * (x * x + y * y));
            first.insert(first.end(), {1 + 0.3 * blast, 0.5 + 0.1 * y, 0.4 - 0.1 * x, 2.5 + blast});
        }
    measure(
        first, std::atoi(arguments[3]), [&](const double* x) { return kinetic_energy(x, nx, ny, steps); },
        [&](const double* x, double* bar) { __enzyme_autodiff((void*)kinetic_energy, x, bar, nx, ny, steps); });
}
