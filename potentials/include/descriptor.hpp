// What the built-in descriptors share.
//
// Each descriptor's header defines, in a namespace of its own, `describe` and perhaps `prepare` with
// its `derived_size`. Its .cpp file only exports them, so another kernel can call them too.
#ifndef LIBDESCRIPTOR_DESCRIPTOR_HPP
#define LIBDESCRIPTOR_DESCRIPTOR_HPP

#include "kernel.hpp"

namespace ld {

// A descriptor's cutoff is one number, or a symmetric matrix with a row for each species.
template <bool PER_PAIR>
double pair_cutoff(const double* cutoff, int a, int b) {
    return cutoff[PER_PAIR ? a * LD_SPECIES + b : 0];
}

// Calls visit(j) for each neighbour j in a channel. A channel is a species, unless there is only one.
template <int CHANNELS, class Visit>
void for_each_in_channel(int n, const int* species, int channel, Visit visit) {
    if constexpr (CHANNELS == 1) {
        for (int j = 0; j < n; ++j) visit(j);
    } else {
        // Listing them first keeps the costly loop as short as the channel.
        int members[n + 1];
        int count = 0;
        for (int j = 0; j < n; ++j)
            if (species[j] == channel) members[count++] = j;
        for (int i = 0; i < count; ++i) visit(members[i]);
    }
}

// One term of a sum of triple products: weight * x[a] * y[b] * z[c].
struct Triple {
    int a, b, c;
    double weight;
};

}  // namespace ld

#endif
