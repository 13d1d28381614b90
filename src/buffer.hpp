// Storage for arrays that are refilled on every call.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace ld {

// Unlike std::vector it is aligned to 64 bytes and never initialised, so untouched pages cost nothing.
template <class T>
class Buffer {
public:
    // Makes room for `count` elements. If it has to grow, only the first `keep` survive.
    T* reserve(size_t count, size_t keep = 0) {
        if (count > capacity_ || !data_) grow(count + (keep ? count : count / 8), keep);
        return data();
    }

    T* zeros(size_t count) { return static_cast<T*>(std::memset(reserve(count), 0, count * sizeof(T))); }

    T* data() const { return data_.get(); }
    T& operator[](size_t index) const { return data_.get()[index]; }

private:
    struct Free {
        void operator()(T* memory) const { std::free(memory); }
    };

    void grow(size_t capacity, size_t keep) {
        constexpr size_t huge_page = size_t{2} << 20;
        const size_t bytes = capacity * sizeof(T) + 1;
        const bool large = bytes > 4 * huge_page;
        if (!keep) {
            data_.reset();
            capacity_ = 0;
        }
        void* memory = nullptr;
        if (posix_memalign(&memory, large ? huge_page : 64, bytes)) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
        // Atoms in a random order would otherwise miss the TLB on every access.
        if (large) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
        if (keep) std::memcpy(memory, data(), keep * sizeof(T));
        data_.reset(static_cast<T*>(memory));
        capacity_ = capacity;
    }

    std::unique_ptr<T, Free> data_;
    size_t capacity_ = 0;
};

}  // namespace ld
