// The periodic box in which the smooth part of Coulomb's law is summed. engine/coulomb/split.py chooses it.
#pragma once

#include "kernel.hpp"

using ld::Vector;

constexpr double PI = 3.141592653589793;

struct Sizes {
    long atoms, periodic, modes;
    long grid[3];  // The points of the mesh, or for Ewald's sum the largest index, along each axis.
};

struct Setting {
    Vector cell[3];  // The periodic vectors come first. A wire's second is any direction across it.
    double width;    // Of the box along the open axes. A wire's is in units of its period.
    double strength;
    double center;        // The potential of a cloud at its middle.
    double inner, outer;  // The squared wave numbers between which the sum fades out.
    double radius, spectrum[28];  // Of the cloud, as engine/coulomb/cloud.py has them.
};

// v (1 + strain)
inline Vector strained(const Vector& v, const double* strain) {
    return v + v.x * ld::neighbor(strain, 0) + v.y * ld::neighbor(strain, 1) + v.z * ld::neighbor(strain, 2);
}

inline Vector with_length(const Vector& v, double length) { return length / ld::norm(v) * v; }

struct Box {
    Vector dual[3];  // dot(x, dual[axis]) is a fractional coordinate.
    double volume, width;

    Box(const Sizes& sizes, const Setting& setting, const double* strain) : width(setting.width) {
        Vector a = strained(setting.cell[0], strain), b = strained(setting.cell[1], strain),
               c = strained(setting.cell[2], strain);
        if (sizes.periodic == 0) a = {width, 0, 0}, b = {0, width, 0};
        if (sizes.periodic == 1) width *= ld::norm(a), b = with_length(cross(a, setting.cell[1]), width);
        if (sizes.periodic < 3) c = with_length(cross(a, b), width);
        const double determinant = dot(a, cross(b, c));
        dual[0] = cross(b, c) / determinant;
        dual[1] = cross(c, a) / determinant;
        dual[2] = cross(a, b) / determinant;
        volume = std::fabs(determinant);
    }

    // The same as `dual`, for positions before the strain.
    Vector unstrained(int axis, const double* strain) const {
        const Vector& d = dual[axis];
        return d + Vector{dot(ld::neighbor(strain, 0), d), dot(ld::neighbor(strain, 1), d),
                          dot(ld::neighbor(strain, 2), d)};
    }
};
