// Structures as the caller gave them, joined end to end.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "lattice.hpp"

namespace ld {

struct Structures {
    std::vector<int32_t> starts;    // Structure s has atoms [starts[s], starts[s + 1]).
    std::vector<double> positions;  // [atom][3], and one more number, so that a row can be read as four.
    std::vector<int32_t> species;
    std::vector<Matrix> cells;
    std::vector<Periodic> periodic;
    int32_t species_count = 0;  // One more than the largest code.

    // Copies the arrays, and throws InputError unless they make sense.
    void assign(int64_t atoms, const double* positions, const int32_t* species, int64_t count,
                const int32_t* sizes, const Matrix* cells, const Periodic* periodic);

    int32_t count() const { return static_cast<int32_t>(cells.size()); }
    int32_t atoms() const { return starts.back(); }

    void check_position(int32_t atom) const;
    void check_cell(int32_t structure, const Matrix& cell) const;

    // "atom 3", or "atom 3 of structure 2" if there are several.
    std::string name(int32_t atom) const;
    std::string name_pair(int32_t first, int32_t second) const;
    // "structure 2: " if there are several.
    std::string prefix(int32_t structure) const;

    int32_t structure_of(int32_t atom) const {
        return static_cast<int32_t>(std::upper_bound(starts.begin(), starts.end(), atom) - starts.begin()) -
               1;
    }
};

// Prefix sums of the structures' sizes. Throws InputError unless they add up to `atoms`.
std::vector<int32_t> starts_of(int64_t atoms, int64_t count, const int32_t* sizes);

// The mapping from atomic numbers to a kernel's species.
class Elements {
public:
    // `symbols` is the periodic table, by atomic number.
    Elements(std::vector<std::string> symbols, std::vector<std::string> species);

    // `starts` serves to name an atom whose element is unknown.
    template <class Integer>
    std::vector<int32_t> species(const Integer* numbers, const std::vector<int32_t>& starts) const {
        std::vector<int32_t> result(starts.back());
        for (size_t atom = 0; atom < result.size(); ++atom) {
            const int64_t number = numbers[atom];
            result[atom] = static_cast<uint64_t>(number) < codes_.size() ? codes_[number] : -1;
            if (result[atom] < 0) refuse(number, static_cast<int32_t>(atom), starts);
        }
        return result;
    }

private:
    [[noreturn]] void refuse(int64_t number, int32_t atom, const std::vector<int32_t>& starts) const;

    std::vector<std::string> symbols_, species_;
    std::vector<int32_t> codes_;
};

}  // namespace ld
