#pragma once

#include <cstdint>

namespace ld {

struct Range {
    int64_t begin, end;
};

// Share number `task` of `count` items, cut into `tasks` equal shares.
inline Range share(int64_t count, int task, int tasks) {
    return {count * task / tasks, count * (task + 1) / tasks};
}

}  // namespace ld
