// The loops for any CPU, and the choice among the instruction sets.
#include "simd.hpp"

#include <atomic>
#include <cstring>
#include <initializer_list>

#define LD_SIMD_NAME generic
#define LD_SIMD_WIDTH 2
#include "simd_loops.hpp"

namespace ld {

extern const Simd avx2_loops, avx512_loops;

namespace {

const Simd* supported(const char* name) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                        __builtin_cpu_supports("avx512dq");
    if (avx512 && !std::strcmp(name, "avx512")) return &avx512_loops;
    if (avx2 && !std::strcmp(name, "avx2")) return &avx2_loops;
#endif
    return std::strcmp(name, "generic") ? nullptr : &generic_loops;
}

std::atomic<const Simd*> selected{nullptr};

}  // namespace

bool select_simd(const char* name) {
    const Simd* loops = supported(name);
    if (loops) selected = loops;
    return loops;
}

const Simd& simd() {
    for (const char* name : {"avx512", "avx2", "generic"}) {
        if (selected || select_simd(name)) break;
    }
    return *selected;
}

}  // namespace ld
