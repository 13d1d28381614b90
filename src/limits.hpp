// The limits that aren't adjustable.
#pragma once

#include <cstdint>

namespace ld {

// Atoms and their ghosts, in one call. A link to any of them fits in 32 bits.
constexpr int64_t max_slots = 1'000'000'000;

// Beyond this many Å, a double no longer resolves a bond.
constexpr double max_coordinate = 1e12;

// Atoms closer than this many Å coincide.
constexpr double coincident = 1e-6;

}  // namespace ld
