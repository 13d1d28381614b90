// What clang calls for OpenMP's constructs, in terms of a few hooks. LLVM inlines these, and so sees the
// bounds of each loop. regions.py then replaces the hooks, and teams.c has them for code that needs no derivative.
#include <stdint.h>

#define KEPT_APART __attribute__((nomerge, convergent, nothrow))

// `twice_size` is 0 when no chunk is left, and odd for the last chunk.
struct Chunk {
    int64_t first, twice_size;
};

__attribute__((const)) int __ld_omp_thread(void);
__attribute__((const)) int __ld_omp_sharers(void);  // How many threads share the work.
KEPT_APART void __ld_omp_request(int threads);
KEPT_APART void __ld_omp_barrier(void);
KEPT_APART void __ld_omp_combine(void);  // Until __ld_omp_combined, the threads take turns.
KEPT_APART void __ld_omp_combined(void);
KEPT_APART void __ld_omp_lock(void* name);
KEPT_APART void __ld_omp_unlock(void* name);
KEPT_APART void __ld_omp_deal(int64_t first, int64_t count, int64_t chunk);
KEPT_APART struct Chunk __ld_omp_next(void);

enum { KIND = 0xffff, STATIC_CHUNKED = 33, DYNAMIC = 35, SIMD_CHUNKED = 45 };

// Compilers number the iterations themselves, so the increment is always 1.
#define LOOPS(suffix, Index, Unsigned)                                                                             \
    void __kmpc_for_static_init_##suffix(void* place, int id, int schedule, int* is_last, Index* lower,            \
                                         Index* upper, Index* stride, Index increment, Index chunk) {              \
        const Unsigned thread = __ld_omp_thread(), threads = __ld_omp_sharers();                                   \
        const Unsigned count = (Unsigned)*upper - (Unsigned)*lower + 1;                                            \
        Unsigned size;                                                                                             \
        if ((schedule & KIND) == STATIC_CHUNKED || (schedule & KIND) == SIMD_CHUNKED) {                            \
            size = chunk < 1 || !count ? 1 : (Unsigned)chunk < count ? (Unsigned)chunk : count;                    \
            const Unsigned chunks = (count + size - 1) / size;                                                     \
            *is_last = thread == (chunks - 1) % threads;                                                           \
            *lower += (thread < chunks ? thread : chunks) * size;                                                  \
            *stride = (threads < chunks ? threads : chunks) * size;                                                \
        } else {                                                                                                   \
            const Unsigned least = count / threads, extra = count % threads;                                       \
            size = least + (thread < extra);                                                                       \
            *is_last = thread + 1 == (count < threads ? count : threads);                                          \
            *lower += thread * least + (thread < extra ? thread : extra);                                          \
            *stride = count;                                                                                       \
        }                                                                                                          \
        *upper = (Unsigned)*lower + size - 1;                                                                      \
    }                                                                                                              \
                                                                                                                   \
    void __kmpc_dispatch_init_##suffix(void* place, int id, int schedule, Index lower, Index upper,                \
                                       Index increment, Index chunk) {                                             \
        const int64_t count = (Unsigned)upper - (Unsigned)lower + 1, least = chunk < 1 ? 1 : chunk;                \
        const int64_t share = (schedule & KIND) == DYNAMIC ? 0 : count / (8 * __ld_omp_sharers());                 \
        __ld_omp_deal(lower, count, share > least ? share : least);                                                \
    }                                                                                                              \
                                                                                                                   \
    int __kmpc_dispatch_next_##suffix(void* place, int id, int* is_last, Index* lower, Index* upper,               \
                                      Index* stride) {                                                             \
        const struct Chunk chunk = __ld_omp_next();                                                                \
        *lower = chunk.first, *upper = chunk.first + (chunk.twice_size >> 1) - 1, *stride = 1;                     \
        *is_last |= chunk.twice_size & 1;                                                                          \
        return chunk.twice_size != 0;                                                                              \
    }

LOOPS(4, int32_t, uint32_t)
LOOPS(4u, uint32_t, uint32_t)
LOOPS(8, int64_t, uint64_t)
LOOPS(8u, uint64_t, uint64_t)

void __kmpc_for_static_fini(void* place, int id) {}
void __kmpc_dispatch_deinit(void* place, int id) {}
void __kmpc_push_proc_bind(void* place, int id, int policy) {}
void __kmpc_push_num_threads(void* place, int id, int threads) { __ld_omp_request(threads); }
void __kmpc_barrier(void* place, int id) { __ld_omp_barrier(); }

int __kmpc_single(void* place, int id) { return __ld_omp_sharers() && __ld_omp_thread() == 0; }
int __kmpc_master(void* place, int id) { return __ld_omp_thread() == 0; }
int __kmpc_masked(void* place, int id, int thread) { return __ld_omp_thread() == thread; }
void __kmpc_end_single(void* place, int id) {}
void __kmpc_end_master(void* place, int id) {}
void __kmpc_end_masked(void* place, int id) {}

void __kmpc_critical(void* place, int id, void* name) { __ld_omp_lock(name); }
void __kmpc_critical_with_hint(void* place, int id, void* name, uint32_t hint) { __ld_omp_lock(name); }
void __kmpc_end_critical(void* place, int id, void* name) { __ld_omp_unlock(name); }

// The answer 1 has each thread add its own part to the result.
#define REDUCTION(suffix, ending)                                                                                  \
    int __kmpc_reduce##suffix(void* place, int id, int count, uintptr_t size, void* parts, void* add, void* name) { \
        __ld_omp_combine();                                                                                        \
        return 1;                                                                                                  \
    }                                                                                                              \
    void __kmpc_end_reduce##suffix(void* place, int id, void* name) {                                              \
        __ld_omp_combined();                                                                                       \
        ending;                                                                                                    \
    }

REDUCTION(, __ld_omp_barrier())
REDUCTION(_nowait, )
