// A roomy stack for each thread, for derivatives that need more than their functions do (see stack.py).
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>

static _Thread_local struct {
    char* start;
    uintptr_t size;
} roomy;

static void unmap_stack(void* unused) {
    munmap(roomy.start, roomy.size);
    roomy.start = 0, roomy.size = 0;
}

// Only address space, until it is used. Its lowest pages trap an overflow.
static void map_stack(void) {
    enum { TIMES = 64, GUARD = 1 << 20 };
    const uintptr_t least = 8 << 20, most = 1 << 30;
    struct rlimit limit = {least};
    getrlimit(RLIMIT_STACK, &limit);
    const uintptr_t usual = limit.rlim_cur < least ? least : limit.rlim_cur > most ? most : limit.rlim_cur;
    for (uintptr_t size = TIMES * usual; size > usual; size /= 2) {
        char* start = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (start == MAP_FAILED) continue;
        mprotect(start, GUARD, PROT_NONE);
        roomy.start = start, roomy.size = size;
        __cxa_thread_atexit_impl(unmap_stack, 0, &__dso_handle);
        return;
    }
}

// An array of the right size, perhaps negative, moves the stack pointer there. Exceptions pass as usual.
__attribute__((noinline)) void __ld_with_room(void (*function)(void*), void* frame) {
    if (!roomy.start) map_stack();
    const uintptr_t here = (uintptr_t)__builtin_frame_address(0), start = (uintptr_t)roomy.start;
    char* gap = __builtin_alloca(!start || here - start < roomy.size ? 16 : here - (start + roomy.size - 4096));
    __asm__ volatile("" : : "r"(gap) : "memory");
    function(frame);
    __asm__ volatile("" : : "r"(gap) : "memory");
}
