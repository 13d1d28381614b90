#include "pairs.hpp"

namespace ld {
namespace {

template <class T>
T* shifted(T* array, int64_t by) {
    return array ? array + by : nullptr;
}

}  // namespace

void PairCall::reserve(const Program& program, int32_t rows) {
    const int64_t piece = int64_t{program.pair_rows} * program.width;
    const int64_t size = (rows / program.pair_rows + 1) * piece;
    out = storage_.reserve(6 * size);
    out_dot = out + size, out_bar = out + 2 * size, out_bar_dot = out + 3 * size, values_bar = out + 4 * size;
    if (!program.reads_values) return;
    doubled_.zeros(4 * 6 * piece);
    no_species_.zeros(2 * piece);
}

int32_t PairCall::run(const Program& program, const NeighborList& list, const Lanes& lanes, const LdGang& gang) {
    const int64_t width = program.width;
    alignas(64) int32_t n[max_width];
    for (int32_t first = 0; first < lanes.rows; first += program.pair_rows) {
        for (int lane = 0; lane < width; ++lane)
            n[lane] = std::clamp(lanes.n[lane] - first, 0, program.pair_rows) * (1 + program.reads_values);
        const int64_t at = first * width;
        LdGang piece = gang;
        // A lost bet starts the gang again, and the earlier pieces would then be summed twice.
        if (gang.parameters_bar || gang.parameters_bar_dot) piece.lockstep = 0;
        piece.n = n;
        piece.species += at;
        piece.r += 3 * at;
        piece.r_dot = shifted(gang.r_dot, 3 * at);
        piece.r_dash = shifted(gang.r_dash, 3 * at);
        piece.r_bar = shifted(gang.r_bar, 3 * at);
        piece.r_bar_dot = shifted(gang.r_bar_dot, 3 * at);
        if (gang.out) piece.out = out + at;
        if (gang.out_dot) piece.out_dot = out_dot + at;
        if (gang.out_bar) piece.out_bar = out_bar + at;
        if (gang.out_bar_dot) piece.out_bar_dot = out_bar_dot + at;
        const int32_t status =
            program.reads_values ? run_with_values(program, list, lanes, first, piece) : program.kernel(&piece);
        if (status != LD_OK) return status;
    }
    const GangLoops& loops = simd().gang(program.width);
    if (gang.out) loops.sum_rows(lanes, out, gang.out);
    if (gang.out_dot) loops.sum_rows(lanes, out_dot, gang.out_dot);
    return LD_OK;
}

// Each vector is followed by a row that holds the values of its two atoms. Their tangents stay zero.
int32_t PairCall::run_with_values(const Program& program, const NeighborList& list, const Lanes& lanes,
                                  int32_t first, LdGang piece) {
    const int64_t width = program.width, row = 3 * width, size = 2 * row * program.pair_rows;
    const int64_t rows = std::min(lanes.rows - first, program.pair_rows);
    const LdGang single = piece;
    double *const r = doubled_.data(), *const r_dot = r + size;
    piece.r = r;
    piece.species = no_species_.data();
    if (single.r_dot) piece.r_dot = r_dot;
    if (single.r_bar) piece.r_bar = r + 2 * size;
    if (single.r_bar_dot) piece.r_bar_dot = r + 3 * size;
    const auto copy = [&](const double* from, int64_t from_step, double* to, int64_t to_step, int64_t count) {
        for (int64_t j = 0; j < rows; ++j) std::copy_n(from + j * from_step, count, to + j * to_step);
    };
    copy(single.r, row, r, 2 * row, row);
    if (single.r_dot) copy(single.r_dot, row, r_dot, 2 * row, row);
    const auto value_at = [&](Link link) { return program.atom_values[list.atom_in(slot_at(link))]; };
    for (int lane = 0; lane < width; ++lane) {
        const double own = value_at(lanes.center[lane]);
        for (int64_t j = 0; j < rows; ++j) {
            r[(2 * j + 1) * row + lane] = own;
            r[(2 * j + 1) * row + width + lane] = value_at(lanes.neighbors[lane][first + j]);
        }
    }
    const int32_t status = program.kernel(&piece);
    if (single.r_bar) copy(piece.r_bar, 2 * row, single.r_bar, row, row);
    if (single.r_bar_dot) copy(piece.r_bar_dot, 2 * row, single.r_bar_dot, row, row);
    if (single.parameters_bar || single.parameters_bar_dot) {
        const double* const adjoints = single.r_bar_dot ? piece.r_bar_dot : piece.r_bar;
        if (adjoints) copy(adjoints + row, 2 * row, values_bar + 2 * width * first, 2 * width, 2 * width);
    }
    return status;
}

}  // namespace ld
