// Chooses the machine code when a model loads, since the node that runs it may not be the one that built it.
#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "errors.hpp"
#include "model.hpp"
#include "simd.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace ld {
namespace {

#if defined(__x86_64__)
// How many of the psABI's four levels this processor and its operating system support.
size_t runnable_levels() {
    unsigned a, b, d, basic = 0, extended = 0, structured = 0, unused;
    __get_cpuid(1, &a, &b, &basic, &d);
    __get_cpuid(0x80000001, &a, &b, &extended, &d);
    __get_cpuid_count(7, 0, &a, &structured, &unused, &d);
    const auto all = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
    constexpr unsigned lahf = 1, lzcnt = 1 << 5;
    if (!all(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B) ||
        !all(extended, lahf)) {
        return 1;
    }
    if (!all(basic, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_XSAVE | bit_OSXSAVE) ||
        !all(structured, bit_AVX2 | bit_BMI | bit_BMI2) || !all(extended, lzcnt)) {
        return 2;
    }
    // The registers that the operating system saves. A virtual machine may show instructions without them.
    constexpr unsigned ymm = 0x06, zmm = 0xe6;
    unsigned saved;
    asm volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    if (!all(saved, ymm)) return 2;
    const unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    return all(structured, avx512) && all(saved, zmm) ? 4 : 3;
}
#else
size_t runnable_levels() { return 1; }
#endif

// LIBDESCRIPTOR_TARGET, with the spellings that the Python package takes.
std::string requested_level() {
    std::string name;
    for (const char* at = std::getenv("LIBDESCRIPTOR_TARGET"); at && *at; ++at) {
        const auto letter = static_cast<unsigned char>(*at);
        if (!std::isspace(letter)) name += letter == '_' ? '-' : static_cast<char>(std::tolower(letter));
    }
    const char* const aliases[][2] = {{"native", ""},
                                      {"sse2", "x86-64"},
                                      {"avx2", "x86-64-v3"},
                                      {"avx512", "x86-64-v4"},
                                      {"arm64", "aarch64"}};
    for (const auto& [alias, meaning] : aliases) {
        if (name == alias) return meaning;
    }
    return name;
}

}  // namespace

size_t choose_level() {
    const std::vector<const char*>& levels = contents().levels;
    const size_t runnable = std::min(runnable_levels(), levels.size());
    const std::string requested = requested_level();
    std::string choices;
    for (size_t k = runnable; k-- > 0;) {
        if (requested.empty() || requested == levels[k]) {
            select_simd(k == 3 ? "avx512" : k == 2 ? "avx2" : "generic");
            return k;
        }
        choices += std::string(", ") + levels[k];
    }
    throw InputError("LIBDESCRIPTOR_TARGET is '" + requested + "', but this processor runs only native" +
                     choices);
}

}  // namespace ld
