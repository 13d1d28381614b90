// Drives the runtime without Python, on random structures, for the sanitizers. See sanitize.sh.
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>

#include "dynamics/run.hpp"
#include "errors.hpp"
#include "prepare.hpp"
#include "sparse.hpp"
#include "tracker.hpp"

extern "C" LdKernel embedding_of_width(int width);

namespace {

using namespace ld;
using Numbers = std::vector<double>;

constexpr double cutoff = 3.0;
std::mt19937 generator(1);

double uniform(double low, double high) {
    return std::uniform_real_distribution<double>(low, high)(generator);
}
int below(int count) { return static_cast<int>(generator() % count); }

void expect(bool holds, const char* what) {
    if (holds) return;
    std::fprintf(stderr, "failed: %s\n", what);
    std::exit(1);
}

void expect_close(const Numbers& a, const Numbers& b, const char* what) {
    expect(a.size() == b.size(), what);
    double scale = 1;
    for (const double value : a) scale = std::max(scale, std::abs(value));
    for (size_t k = 0; k < a.size(); ++k) expect(std::abs(a[k] - b[k]) <= 1e-9 * scale, what);
}

template <class Error, class Body>
void expect_throw(const char* what, Body body) {
    try {
        body();
    } catch (const Error&) {
        return;
    }
    expect(false, what);
}

Program program_for(int width, unsigned writes, double scratch = 0, double failing_count = -1) {
    Program program;
    program.kernel = embedding_of_width(width);
    program.width = program.parameter_lanes = width;
    program.writes = writes;
    program.parameters = {0.01, scratch, failing_count, 0, cutoff};
    const double cutoffs[] = {cutoff, 2.5, 2.8, cutoff};
    program.set_cutoffs(2, cutoffs);
    return program;
}

Structures random_structures(int count, int largest) {
    std::vector<int32_t> sizes, species;
    std::vector<Matrix> cells;
    std::vector<Periodic> periodic;
    Numbers positions;
    for (int s = 0; s < count; ++s) {
        sizes.push_back(below(largest + 1));
        const double side = std::cbrt(12.0 * (sizes.back() + 1));
        cells.push_back({{{side, 0, 0}, {side * below(9), side, 0}, {uniform(-side, side), 1, -side}}});
        periodic.push_back({below(3) > 0, below(3) > 0, below(3) > 0});
        for (int k = 0; k < 3 * sizes.back(); ++k)
            positions.push_back(uniform(0, side) + (below(300) ? 0 : 1e4));
        for (int k = 0; k < sizes.back(); ++k) species.push_back(below(2));
    }
    Structures structures;
    structures.assign(species.size(), positions.data(), species.data(), count, sizes.data(), cells.data(),
                      periodic.data());
    return structures;
}

// The values, the gradient, the strain's gradient and that of the parameters, joined.
Numbers first_order(const Program& program, NeighborList& list, int threads, Workspace& workspace) {
    const size_t centers = list.centers, atoms = list.structures.atoms(),
                 structures = list.structures.count();
    Numbers all(centers + 3 * atoms + 9 * structures + program.parameters.size()), virials(9 * centers);
    Request request;
    request.values = all.data();
    request.gradient = request.values + centers;
    request.strain_gradient = request.gradient + 3 * atoms;
    request.parameters_bar = request.strain_gradient + 9 * structures;
    if (below(2)) request.center_virials = virials.data();
    Team team(threads);
    evaluate(program, list, request, team, workspace);
    return all;
}

Numbers times(const BlockMatrix& matrix, int height, const Numbers& vector) {
    Numbers product(height * (matrix.starts.size() - 1));
    for (size_t row = 0; row + 1 < matrix.starts.size(); ++row) {
        for (int64_t block = matrix.starts[row]; block < matrix.starts[row + 1]; ++block) {
            for (int e = 0; e < 3 * height; ++e) {
                product[height * row + e / 3] +=
                    matrix.blocks[3 * height * block + e] * vector[3 * matrix.columns[block] + e % 3];
            }
        }
    }
    return product;
}

void check_sparse(NeighborList& list, int width, int threads, Workspace& workspace) {
    const Program program = program_for(width, writes_out_dot | writes_r_bar | writes_r_bar_dot);
    Numbers tangent(3 * list.structures.atoms()), hvp(tangent.size()), jvp(list.centers);
    for (double& entry : tangent) entry = uniform(-1, 1);
    const Numbers no_strain(9 * list.structures.count());
    Request request;
    request.positions_dot = tangent.data();
    request.strain_dot = no_strain.data();
    request.gradient = hvp.data();
    request.values_dot = jvp.data();
    Team team(threads);
    evaluate(program, list, request, team, workspace);
    expect_close(hvp, times(hessian(program, list, nullptr, team, workspace), 3, tangent), "the Hessian");
    for (const unsigned writes : {writes_out_dot, writes_r_bar}) {
        expect_close(jvp, times(jacobian(program_for(width, writes), list, team, workspace), 1, tangent),
                     "the Jacobian");
    }
}

constexpr unsigned gradients = writes_out | writes_r_bar | writes_parameters_bar;

// Passes a searched list back as a caller's, with its ghosts as atoms.
void check_given(NeighborList& list, const Numbers& expected, int width, int threads, Workspace& workspace) {
    Numbers positions;
    std::vector<int32_t> species;
    for (int32_t slot = 0; slot < list.slots; ++slot) {
        const Point& point = list.points[slot];
        positions.insert(positions.end(), {point.x, point.y, point.z});
        species.push_back(static_cast<int32_t>(point.species));
    }
    std::vector<int32_t> center_of(list.centers);
    for (int32_t c = 0; c < list.centers; ++c) center_of[list.output_of(c)] = c;
    NeighborList given;
    std::vector<int32_t> row;
    given.give(list.slots, positions.data(), species.data(), list.centers, list.slot_of.data(),
               [&](int32_t atom) {
                   const Link* links = list.listed[center_of[atom]];
                   row.resize(list.counts[center_of[atom]]);
                   std::transform(links, links + row.size(), row.begin(), slot_at);
                   return NeighborList::Row{row.data(), static_cast<int32_t>(row.size())};
               });
    const Numbers got = first_order(program_for(width, gradients), given, threads, workspace);
    Numbers folded(got.begin(), got.begin() + list.centers);
    folded.resize(4 * list.centers);
    for (int32_t k = 0; k < 3 * list.slots; ++k)
        folded[list.centers + 3 * list.atom_in(k / 3) + k % 3] += got[list.centers + k];
    expect_close(folded, {expected.begin(), expected.begin() + folded.size()}, "a caller's list");
    check_sparse(given, width, threads, workspace);
}

// A pair term with 0.5 p d² for each neighbour, times the values of the two atoms if it reads them.
template <int W, bool with_values>
int32_t spring(const LdGang* gang) {
    constexpr int rows = 1 + with_values;
    for (int lane = 0; lane < gang->lanes; ++lane) {
        for (int j = 0; j < gang->n[lane] / rows; ++j) {
            const auto at = [=](int k) { return (3 * rows * j + k) * W + lane; };
            const double stiffness = gang->parameters[0] * (with_values ? gang->r[at(3)] * gang->r[at(4)] : 1);
            if (gang->out) gang->out[j * W + lane] = 0;
            for (int k = 0; k < 3; ++k) {
                if (gang->out) gang->out[j * W + lane] += 0.5 * stiffness * gang->r[at(k)] * gang->r[at(k)];
                if (gang->r_bar) gang->r_bar[at(k)] = stiffness * gang->r[at(k)];
                if (gang->r_bar_dot) gang->r_bar_dot[at(k)] = stiffness * gang->r_dot[at(k)];
            }
        }
    }
    return LD_OK;
}

template <bool with_values>
Program spring_program(int width, double reach, unsigned writes) {
    constexpr LdKernel kernels[] = {spring<1, with_values>, spring<2, with_values>, spring<4, with_values>,
                                    spring<8, with_values>};
    Program program;
    program.kernel = kernels[__builtin_ctz(width)];
    program.width = width;
    program.writes = writes;
    program.pair_rows = 4;
    program.reads_values = with_values;
    program.parameters = {0.3};
    const double cutoffs[] = {reach, reach, reach, reach};
    program.set_cutoffs(2, cutoffs);
    return program;
}

// Two pair terms on the half list, against a sum over the full one.
void check_pairs(NeighborList& list, int width, int threads, Workspace& workspace) {
    const size_t atoms = list.structures.atoms();
    std::vector<Program> terms{spring_program<false>(width, cutoff, writes_out | writes_r_bar),
                               spring_program<true>(width, below(2) ? 2.0 : 3.2, writes_out | writes_r_bar)};
    for (size_t atom = 0; atom < atoms; ++atom) terms[1].atom_values.push_back(uniform(-1, 1));
    Team team(threads);
    Numbers expected(4 * atoms), got(4 * atoms), virials(9 * atoms), tangent(3 * atoms), hvp(3 * atoms);
    for (double& entry : tangent) entry = uniform(-1, 1);
    for (const Program& term : terms) {
        const Pairs found = pairs(term, list, team, workspace);
        for (size_t k = 0; k < found.i.size(); ++k) {
            const int32_t i = found.i[k], j = found.j[k];
            const Matrix& cell = list.structures.cells[list.structures.structure_of(i)];
            const double stiffness = 0.3 * (term.reads_values ? term.atom_values[i] * term.atom_values[j] : 1);
            for (int c = 0; c < 3; ++c) {
                double r = list.structures.positions[3 * j + c] - list.structures.positions[3 * i + c];
                for (int a = 0; a < 3; ++a) r += static_cast<double>(found.shifts[3 * k + a]) * cell[a][c];
                expected[i] += 0.5 * stiffness * r * r;
                expected[atoms + 3 * i + c] -= 2 * stiffness * r;
                if (!term.reads_values) hvp[3 * i + c] += 2 * stiffness * (tangent[3 * i + c] - tangent[3 * j + c]);
            }
        }
    }
    Request request;
    request.values = got.data();
    request.gradient = got.data() + atoms;
    if (below(2)) request.center_virials = virials.data();
    evaluate(terms, list, request, team, workspace);
    expect_close(got, expected, "pair terms");
    const Program second = spring_program<false>(width, cutoff, writes_r_bar | writes_r_bar_dot);
    expect_close(times(hessian(second, list, nullptr, team, workspace), 3, tangent), hvp, "a pair term's Hessian");
}

void check_round(int round, Workspace& workspace) {
    const int width = 1 << below(4), threads = 1 + below(4);
    NeighborList list(random_structures(round % 3 ? 1 : below(30), round % 3 == 1 ? 3000 : 70), 0.4, 2000);
    const Program program = program_for(width, gradients, round % 7 ? 0 : 5e6);
    Team team(threads);
    for (int step = 0; step < 3; ++step) {
        Numbers positions = list.structures.positions;
        std::vector<Matrix> cells = list.structures.cells;
        for (double& x : positions) x += uniform(-0.06, 0.06);
        for (Matrix& cell : cells) cell[0][0] *= 1 + 1e-7 * step;
        list.move(positions.data(), cells.data(), team);
        const Numbers got = first_order(program, list, threads, workspace);
        NeighborList fresh(list.structures, 0, 2000);
        Workspace unused;
        expect_close(got, first_order(program_for(1, gradients), fresh, 1, unused),
                     "widths, threads and the skin");
        if (step < 2) continue;
        const Pairs found = pairs(program, list, team, workspace);
        expect(std::is_sorted(found.i.begin(), found.i.end()), "pairs are sorted");
        check_sparse(list, width, threads, workspace);
        check_given(list, got, width, threads, workspace);
        check_pairs(list, width, threads, workspace);
    }
}

// Each of the five ensembles, with the heat flux. The atoms are heavy, since random ones are close together.
void check_dynamics(int kind, Workspace& workspace) {
    Structures structures;
    do structures = random_structures(1, kind % 2 ? 2600 : 70);
    while (structures.atoms() < 2);
    const size_t atoms = structures.atoms();
    const Numbers masses(atoms, 1e4);
    Numbers momenta(3 * atoms);
    for (double& p : momenta) p = uniform(-300, 300);
    const std::vector<Friction> friction(atoms, {0.9, 0.5, 1, 0.1, 0.01});
    const uint64_t keys[] = {1, 2, 3, 4, 5, 6};
    Ensemble ensemble;
    ensemble.timestep = 1, ensemble.masses = masses.data(), ensemble.cell_mass = 1e9;
    if (kind == 1) ensemble.friction = friction.data(), ensemble.keys = keys, ensemble.centered_noise = true;
    if (kind == 1 || kind == 2) ensemble.constraints = {{false, {0}}, {true, {}}};
    if (kind > 2) ensemble.barostat = kind == 3 ? Barostat::isotropic : Barostat::flexible;
    Surroundings around;
    around.cell = structures.cells[0];
    if (kind > 1) around.thermostat = {{{0, 0, 1e-7}, {0, 0, 1e-3}}, 1, 3.0 * atoms, 2};
    if (kind > 2) around.cell_thermostat = around.thermostat;
    const auto end = [&](int width, int threads) {
        const std::vector<Program> terms(2, program_for(width, writes_out | writes_r_bar));
        NeighborList list(structures, 0.1, 2000);
        Team team(threads);
        const Run::Engine engine{terms, list, team, workspace};
        Run run(0.1);
        run.start(ensemble, around, momenta.data(), true, engine);
        HeatFlux flux;
        for (int step = 0; step < 6; ++step) run.step(step == 3, step % 2 ? &flux : nullptr, engine);
        Numbers all(6 * atoms);
        run.store(all.data(), all.data() + 3 * atoms);
        all.insert(all.end(), flux.conductive.begin(), flux.conductive.end());
        return all;
    };
    expect_close(end(1 << below(4), 3), end(1, 1), "dynamics");
}

void check_errors(Workspace& workspace) {
    Tracker tracker(std::make_shared<Elements>(std::vector<std::string>{"X", "H", "He"},
                                               std::vector<std::string>{"H", "He"}),
                    0.3, 50);
    Numbers positions{0, 0, 0, 1, 1, 1};
    std::vector<int64_t> numbers{1, 2};
    Frame frame{2, positions.data(), numbers.data(), {{{4, 0, 0}, {0, 4, 0}, {0, 0, 4}}}, {true, true, true}};
    const auto run = [&](const Program& program = program_for(8, gradients)) {
        Team team(2);
        return first_order(program, tracker.follow(frame, tracker.compare(frame), team), 2, workspace);
    };
    const Numbers expected = run();
    const auto refused = [&](auto& field, auto bad, const char* what) {
        const auto good = field;
        field = bad;
        expect_throw<InputError>(what, [&] { run(); });
        field = good;
        expect_close(run(), expected, "the call after an error");
    };
    for (const double bad : {double{NAN}, HUGE_VAL, 1e300}) {
        refused(positions[4], bad, "a bad position");
        refused(frame.cell[1][1], bad, "a bad cell");
    }
    for (const double thin : {0.0, 1e-20, 1e-3}) refused(frame.cell[2][2], thin, "a flat cell");
    for (const int64_t bad : {int64_t{0}, int64_t{-1}, INT64_MAX}) refused(numbers[1], bad, "a bad element");
    expect_throw<KernelError>("a failing kernel", [&] { run(program_for(8, gradients, 0, 1)); });
    Program greedy = program_for(8, gradients, 1e9);
    greedy.max_scratch = 1 << 24;
    expect_throw<KernelError>("a greedy kernel", [&] { run(greedy); });
    expect(run_prepare(program_for(1, writes_out, 5e6), nullptr, nullptr, nullptr) == Numbers{0.0},
           "prepare");
}

}  // namespace

int main() {
    Workspace workspace;
    for (const char* name : {"generic", "avx2", "avx512"}) {
        if (!select_simd(name)) continue;
        for (int round = 0; round < 24; ++round) check_round(round, workspace);
        for (int kind = 0; kind < 5; ++kind) check_dynamics(kind, workspace);
        check_errors(workspace);
        std::printf("%s: passed\n", name);
    }
}
