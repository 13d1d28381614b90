#include "structures.hpp"

#include <cmath>

#include "errors.hpp"

namespace ld {

std::vector<int32_t> starts_of(int64_t atoms, int64_t count, const int32_t* sizes) {
    if (atoms > max_slots) throw InputError("one call takes at most " + std::to_string(max_slots) + " atoms");
    std::vector<int32_t> starts{0};
    int64_t total = 0;
    for (int64_t s = 0; s < count; ++s) {
        if (sizes[s] < 0) throw InputError("structure " + std::to_string(s) + " has a negative size");
        total += sizes[s];
        starts.push_back(static_cast<int32_t>(std::min(total, atoms)));
    }
    if (total != atoms) {
        throw InputError("the structures' sizes add up to " + std::to_string(total) + ", but there are " +
                         std::to_string(atoms) + " atoms");
    }
    return starts;
}

void Structures::assign(int64_t atoms, const double* new_positions, const int32_t* new_species, int64_t count,
                        const int32_t* sizes, const Matrix* new_cells, const Periodic* new_periodic) {
    starts = starts_of(atoms, count, sizes);
    positions.resize(3 * atoms + 1);
    std::copy_n(new_positions, 3 * atoms, positions.begin());
    species.assign(new_species, new_species + atoms);
    cells.assign(new_cells, new_cells + count);
    periodic.assign(new_periodic, new_periodic + count);
    for (int32_t s = 0; s < count; ++s) check_cell(s, cells[s]);
    int32_t largest = -1;
    for (int32_t atom = 0; atom < atoms; ++atom) {
        const double* p = &positions[3 * int64_t{atom}];
        if (!(std::abs(p[0]) + std::abs(p[1]) + std::abs(p[2]) < max_coordinate)) check_position(atom);
        if (species[atom] < 0 || species[atom] == INT32_MAX) {
            throw InputError(name(atom) + " has the invalid species code " + std::to_string(species[atom]));
        }
        largest = std::max(largest, species[atom]);
    }
    species_count = largest + 1;
}

void Structures::check_position(int32_t atom) const {
    const double* p = &positions[3 * int64_t{atom}];
    for (int axis = 0; axis < 3; ++axis) {
        if (std::abs(p[axis]) < max_coordinate) continue;
        const std::string rule =
            std::isfinite(p[axis]) ? "below " + show(max_coordinate) + " Å" : "finite (no NaN or inf)";
        throw InputError("positions must be " + rule + ", but " + name(atom) + " is at (" + show(p[0]) +
                         ", " + show(p[1]) + ", " + show(p[2]) + ")");
    }
}

void Structures::check_cell(int32_t structure, const Matrix& cell) const {
    try {
        ld::check_cell(cell, periodic[structure]);
    } catch (const InputError& error) {
        throw InputError(prefix(structure) + error.what());
    }
}

std::string Structures::name(int32_t atom) const {
    const int32_t s = structure_of(atom);
    return "atom " + std::to_string(atom - starts[s]) +
           (starts.size() > 2 ? " of structure " + std::to_string(s) : "");
}

std::string Structures::name_pair(int32_t first, int32_t second) const {
    const int32_t start = starts[structure_of(first)];
    return "atoms " + std::to_string(std::min(first, second) - start) + " and " +
           name(std::max(first, second)).substr(sizeof "atom");
}

std::string Structures::prefix(int32_t structure) const {
    return starts.size() > 2 ? "structure " + std::to_string(structure) + ": " : "";
}

Elements::Elements(std::vector<std::string> symbols, std::vector<std::string> species)
    : symbols_(std::move(symbols)), species_(std::move(species)) {
    for (const std::string& symbol : symbols_) {
        const auto found = std::find(species_.begin(), species_.end(), symbol);
        codes_.push_back(found == species_.end() ? -1 : static_cast<int32_t>(found - species_.begin()));
    }
}

void Elements::refuse(int64_t number, int32_t atom, const std::vector<int32_t>& starts) const {
    Structures names;
    names.starts = starts;
    const bool element = static_cast<uint64_t>(number) < symbols_.size();
    std::string known;
    for (const std::string& symbol : species_) known += (known.empty() ? "" : ", ") + symbol;
    throw InputError(names.name(atom) +
                     (element ? " is " + symbols_[number] : " has atomic number " + std::to_string(number)) +
                     ", which is not among the known species: " + known);
}

}  // namespace ld
