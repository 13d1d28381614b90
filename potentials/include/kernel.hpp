// Conveniences for writing a kernel. Using them is optional.
#ifndef LIBDESCRIPTOR_KERNEL_HPP
#define LIBDESCRIPTOR_KERNEL_HPP

#include <cmath>

namespace ld {

struct Vector {
    double x, y, z;
};

inline Vector operator+(const Vector& a, const Vector& b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
inline Vector operator-(const Vector& a, const Vector& b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
inline Vector operator*(double s, const Vector& a) { return {s * a.x, s * a.y, s * a.z}; }
inline Vector operator*(const Vector& a, double s) { return s * a; }
inline Vector operator/(const Vector& a, double s) { return (1.0 / s) * a; }

inline double dot(const Vector& a, const Vector& b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
inline double norm(const Vector& a) { return std::sqrt(dot(a, a)); }
inline Vector cross(const Vector& a, const Vector& b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

inline double square(double x) { return x * x; }

// The vector from the centre to its neighbour j.
inline Vector neighbor(const double* r, int j) { return {r[3 * j], r[3 * j + 1], r[3 * j + 2]}; }

// An array of doubles seen as a struct of doubles, so that parameters have names.
// Keys of the parameters' dictionary that are the struct's field names go to those fields, in any order.
template <class T>
const T& view(const double* values) {
    return *reinterpret_cast<const T*>(values);
}

template <class T>
T& view(double* values) {
    return *reinterpret_cast<T*>(values);
}

// Throw this where the input lies beyond what a model covers. The KernelError's kind is "extrapolation".
struct Extrapolation {
    const char* what;
};

// For a kernel's `cutoffs`, which is also where it refuses parameters that make no sense.
#define LD_REQUIRE(condition, message) \
    if (!(condition)) throw message

// The number of doubles in such a struct.
template <class T>
constexpr int size_in_doubles = sizeof(T) / sizeof(double);

}  // namespace ld

#endif
