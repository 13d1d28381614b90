// What the runtime throws. The first two become the Python exceptions of the same names.
#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>
#include <utility>

namespace ld {

struct InputError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct KernelError : std::runtime_error {
    KernelError(const std::string& message, std::string kind_)
        : std::runtime_error(message), kind(std::move(kind_)) {}

    std::string kind;  // libdescriptor/errors.py lists them.
};

struct Interrupted : std::runtime_error {
    Interrupted() : std::runtime_error("interrupted") {}
};

// A number as a message shows it.
inline std::string show(double value) {
    char text[32];
    std::snprintf(text, sizeof text, "%.6g", value);
    return text;
}

}  // namespace ld
