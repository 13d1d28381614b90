/* The C interface of a compiled kernel. libdescriptor/compiler/kernels/abi.py mirrors it.
 *
 * One call evaluates a gang: up to W centres of one species, W being the kernel's width. Per-lane
 * arrays are [index][lane] and aligned to 64 bytes, so component c of the vector from the centre
 * in lane l to its neighbour j is r[(3 * j + c) * W + l]. They have room for the largest n of the
 * gang. Entries of dead lanes, and entries past a lane's own n, may hold anything on entry (NaN
 * too) and on return.
 *
 * A kernel is compiled for a set of given inputs and a set of wanted outputs, and touches no other
 * optional field. A name in _dot is a tangent, _bar an adjoint, _bar_dot the tangent of an adjoint.
 */
#ifndef LIBDESCRIPTOR_KERNEL_ABI_H
#define LIBDESCRIPTOR_KERNEL_ABI_H

#include <stdint.h>

typedef struct LdGang {
    int64_t lanes;  /* Lanes 0 to lanes - 1 are live. At least 1. */
    int64_t center; /* The species of every centre. */
    int64_t lockstep; /* Unless it is 0, the kernel may bet that its lanes take the same branches. */
    const int32_t* n;         /* [W] neighbour counts, each at most LD_MOST_NEIGHBORS */
    const double* r;          /* [3n][W] */
    const int32_t* species;   /* [n][W]. Not read by a kernel compiled for one species. */
    const double* parameters; /* Shared by the lanes. The output of `prepare`, if there is one. */

    /* Optional inputs. K is the number of outputs: 1 for a potential. */
    const double* r_dot;          /* [3n][W] */
    const double* parameters_dot; /* Shared by the lanes. */
    double* out_bar;              /* [K][W], and may be overwritten. All ones if not given. */
    double* out_bar_dot;          /* [K][W], and may be overwritten. */
    /* [3n][W]: a second direction. With it, an output in _dot is the derivative along both. */
    const double* r_dash;

    /* Optional outputs. The kernel sets them: they need not be cleared. */
    double* out;       /* [K][W] */
    double* out_dot;   /* [K][W] */
    double* r_bar;     /* [3n][W] */
    double* r_bar_dot; /* [3n][W] */

    /* Optional sums, which live lanes add to. Each is [parameter][L], where L (1 or W) is the
     * kernel's parameter_lanes. The caller clears them once per thread and adds up the L columns. */
    double* parameters_bar;
    double* parameters_bar_dot;

    char* arena; /* Scratch, aligned to 64 bytes. Nothing in it outlives a call. */
    int64_t arena_size;

    /* Optional. A long loop calls interrupted(caller) now and then, and stops unless that gives 0. */
    int32_t (*interrupted)(void*);
    void* caller;
} LdGang;

enum { LD_MOST_NEIGHBORS = 1 << 28 };

enum {
    LD_DISCORD = -2, /* It lost that bet. Call it again, with `lockstep` 0. */
    LD_INTERRUPTED = -1,
    LD_OK = 0,
    /* Nothing written is valid, the sums included. Start again with a larger arena. */
    LD_ARENA_FULL = 1,
    /* The kernel threw, or failed a check. status - LD_FAILED indexes its list of failure messages. */
    LD_FAILED = 2
};

typedef int32_t (*LdKernel)(const LdGang*);

#endif
