// Ways to use MPI. The objective is the sum of all ranks' results, and its derivatives are checked against
// differences of the plain program. With NESTED, so are second derivatives and several directions at once.
#include <mpi.h>

#include <cmath>
#include <cstdio>
#include <vector>

#define WORLD MPI_COMM_WORLD
constexpr int N = 6, MOST = 4, LONG = 40000;
using Array = std::vector<double>;
static int rank, ranks, left, right;

static double weighed(const double* y, int n) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += std::sin(y[i] + i + rank);
    return sum;
}

// Both sides send before they receive, and the buffer is used again.
static double blocking(const double* x) {
    double y[N + 2] = {}, sum = 0;
    for (int round = 1; round <= 2; round++) {
        for (int i = 0; i < N; i++) y[i] = x[i] * (y[i] + round);
        MPI_Send(y, N, MPI_DOUBLE, ranks > 1 ? right : MPI_PROC_NULL, 3, WORLD);
        MPI_Recv(y, N + 2, MPI_DOUBLE, ranks > 1 ? left : MPI_PROC_NULL, 3, WORLD, MPI_STATUS_IGNORE);
        sum += weighed(y, N + 2);
    }
    return sum;
}

// Messages of one tag are waited for out of order, among others of integers and to no rank.
static double nonblocking(const double* x) {
    Array a(LONG, x[0]), b(LONG);
    double c[3], d[3], none = x[5];
    int own = rank + 1, other;
    MPI_Request requests[8];
    MPI_Irecv(c, 3, MPI_DOUBLE, left, 0, WORLD, requests);
    MPI_Irecv(&other, 1, MPI_INT, left, 0, WORLD, requests + 1);
    MPI_Irecv(d, 3, MPI_DOUBLE, left, 0, WORLD, requests + 2);
    MPI_Irecv(b.data(), LONG, MPI_DOUBLE, right, 1, WORLD, requests + 3);
    MPI_Isend(a.data(), LONG, MPI_DOUBLE, left, 1, WORLD, requests + 4);
    MPI_Isend(x, 3, MPI_DOUBLE, right, 0, WORLD, requests + 5);
    MPI_Isend(&own, 1, MPI_INT, right, 0, WORLD, requests + 6);
    MPI_Send(x + 2, 3, MPI_DOUBLE, right, 0, WORLD);
    MPI_Irecv(&none, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, WORLD, requests + 7);
    MPI_Wait(requests + 2, MPI_STATUS_IGNORE);
    const double first = weighed(d, 3);
    MPI_Status statuses[8];
    MPI_Waitall(8, requests, statuses);
    return first * weighed(c, 3) * other + b[7] * b[LONG - 1] * none + statuses[3].MPI_TAG * x[1];
}

// The last rank is done, and answers, while the first still listens to anyone.
static double wildcards(const double* x) {
    double y[N], z[N], sum = 0;
    if (rank == 0 && ranks > 1) MPI_Send(x, 2, MPI_DOUBLE, ranks - 1, 9, WORLD);
    if (rank) MPI_Send(x, rank, MPI_DOUBLE, 0, rank, WORLD), MPI_Send(x + 1, rank, MPI_DOUBLE, 0, rank, WORLD);
    if (rank && rank == ranks - 1)
        MPI_Recv(y, N, MPI_DOUBLE, 0, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE), sum = weighed(y, 2);
    for (int k = 1, seen[MOST] = {}; rank == 0 && k < ranks; k++) {
        MPI_Request request;
        MPI_Status statuses[2];
        MPI_Irecv(y, N, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, statuses + 1);
        MPI_Recv(z, N, MPI_DOUBLE, statuses[1].MPI_SOURCE, statuses[1].MPI_TAG, WORLD, statuses + 1);
        MPI_Wait(&request, statuses);
        for (int i = 0, count; i < 2; i++) {
            MPI_Get_count(statuses + i, MPI_DOUBLE, &count);
            sum += weighed(i ? z : y, count) * statuses[i].MPI_TAG * ++seen[statuses[i].MPI_SOURCE];
        }
    }
    MPI_Barrier(WORLD);
    return sum;
}

static double polling(const double* x) {
    double y[3 * MOST], sum = 0;
    MPI_Request requests[3][MOST], sends[3 * MOST];
    for (int k = 0; k < 3; k++)
        for (int r = 0; r < ranks; r++) {
            MPI_Irecv(y + k * ranks + r, 1, MPI_DOUBLE, r, k, WORLD, &requests[k][r]);
            MPI_Isend(x + (k + r) % N, 1, MPI_DOUBLE, r, k, WORLD, sends + k * ranks + r);
        }
    for (int k = 0, index; k < ranks; k++) {
        MPI_Waitany(ranks, requests[0], &index, MPI_STATUS_IGNORE);
        sum += y[index] * y[index] * (index + 1);
    }
    for (int count = 0, indices[MOST]; count != MPI_UNDEFINED;)
        MPI_Waitsome(ranks, requests[1], &count, indices, MPI_STATUSES_IGNORE);
    for (int done = 0; !done;) MPI_Test(requests[2], &done, MPI_STATUS_IGNORE);
    for (int done = 0; !done;) MPI_Testall(ranks, requests[2], &done, MPI_STATUSES_IGNORE);
    MPI_Waitall(3 * ranks, sends, MPI_STATUSES_IGNORE);
    return sum + weighed(y, 3 * ranks);
}

// A column, between ranks in an open chain, on a communicator and a datatype that are freed at once.
static double columns(const double* x) {
    double grid[3][2] = {{x[0], x[1]}, {x[2], x[3]}, {x[4], x[5]}};
    MPI_Datatype column;
    MPI_Comm chain;
    int from, to, is_periodic = 0, size = ranks;
    MPI_Type_vector(3, 1, 2, MPI_DOUBLE, &column), MPI_Type_commit(&column);
    MPI_Cart_create(WORLD, 1, &size, &is_periodic, 0, &chain), MPI_Cart_shift(chain, 0, 1, &from, &to);
    MPI_Sendrecv(&grid[0][1], 1, column, to, 0, &grid[0][0], 1, column, from, 0, chain, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(grid[1], 3, MPI_DOUBLE, from, 1, to, 1, chain, MPI_STATUS_IGNORE);
    MPI_Type_free(&column), MPI_Comm_free(&chain);
    return weighed(grid[0], N);
}

// One side of each message is a constant.
static double constants(const double* x) {
    static const double table[2] = {0.5, 1.5};
    double y[2];
    MPI_Sendrecv(rank % 2 ? table : x, 2, MPI_DOUBLE, right, 0, y, 2, MPI_DOUBLE, left, 0, WORLD, MPI_STATUS_IGNORE);
    int count = 1;
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_PROD, WORLD);
    MPI_Scan(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, WORLD);
    return y[0] * y[1] * x[3] * count;
}

static double tree(double own, int step) {
    double other = 1;
    if (step >= ranks) return own;
    if (rank & step) return MPI_Send(&own, 1, MPI_DOUBLE, rank - step, 0, WORLD), own * own;
    if (rank + step < ranks) MPI_Recv(&other, 1, MPI_DOUBLE, rank + step, 0, WORLD, MPI_STATUS_IGNORE);
    return std::sin(tree(own * other, 2 * step)) + other;
}

static double reductions(const double* x) {
    double sum = 0;
    for (MPI_Op op : {MPI_SUM, MPI_MIN, MPI_MAX}) {
        double y[N] = {x[0], x[1], x[2], x[3], x[4], x[5]}, z[N] = {x[1]};
        MPI_Reduce(x, z, 2, MPI_DOUBLE, op, ranks - 1, WORLD);
        MPI_Reduce(rank ? y : MPI_IN_PLACE, y, 3, MPI_DOUBLE, op, 0, WORLD);
        MPI_Allreduce(x + 2, z + 2, 2, MPI_DOUBLE, op, WORLD);
        MPI_Allreduce(MPI_IN_PLACE, y + 3, 2, MPI_DOUBLE, op, WORLD);
        MPI_Reduce_scatter_block(x + 1, z + 4, 1, MPI_DOUBLE, op, WORLD);
        const int counts[MOST] = {1, 0, 1, 1};
        MPI_Reduce_scatter(x, z + 5, counts, MPI_DOUBLE, op, WORLD);
        sum += weighed(y, N) * weighed(z, N);
        MPI_Bcast(z, 3, MPI_DOUBLE, ranks / 2, WORLD);
        sum += weighed(z, N);
    }
    return sum;
}

static double gathers(const double* x) {
    // On one rank, the MPI_Allgatherv of MPICH 4.0 ignores the start.
    const int counts[MOST] = {2, 0, 1, 2}, starts[MOST] = {5 * (ranks > 1), 0, 3, 0}, overlapping[MOST] = {1, 0, 2, 2};
    const int root = ranks - 1;
    int each[MOST], places[MOST];
    for (int r = 0; r < ranks; r++) each[r] = (r + rank) % 2 + 1, places[r] = 2 * (ranks - 1 - r);
    double sum = 0;
    for (int k = 0; k < 16; k++) {
        double y[2 * MOST], z[2 * MOST];
        for (int i = 0; i < 2 * MOST; i++) y[i] = x[i % N] * (i + 1), z[i] = x[(i + 1) % N];
        const void *all = k % 2 ? MPI_IN_PLACE : y, *at_root = rank == root ? all : y;
        void* own = k % 2 && rank == root ? MPI_IN_PLACE : z;
        switch (k / 2) {
            case 0: MPI_Gather(at_root, 2, MPI_DOUBLE, z, 2, MPI_DOUBLE, root, WORLD); break;
            case 1: MPI_Gatherv(at_root, counts[rank], MPI_DOUBLE, z, counts, starts, MPI_DOUBLE, root, WORLD); break;
            case 2: MPI_Allgather(all, 2, MPI_DOUBLE, z, 2, MPI_DOUBLE, WORLD); break;
            case 3: MPI_Allgatherv(all, counts[rank], MPI_DOUBLE, z, counts, starts, MPI_DOUBLE, WORLD); break;
            case 4: MPI_Scatter(y, 2, MPI_DOUBLE, own, 2, MPI_DOUBLE, root, WORLD); break;
            case 5: MPI_Scatterv(y, counts, overlapping, MPI_DOUBLE, own, counts[rank], MPI_DOUBLE, root, WORLD); break;
            case 6: MPI_Alltoall(all, 2, MPI_DOUBLE, z, 2, MPI_DOUBLE, WORLD); break;
            case 7: MPI_Alltoallv(all, each, places, MPI_DOUBLE, z, each, places, MPI_DOUBLE, WORLD); break;
        }
        sum += weighed(y, 2 * MOST) * weighed(z, 2 * MOST);
    }
    return sum;
}

// The reverse sweep puts this array back as it was, messages included, in place of taping its reads.
static double stencil(const double* x) {
    const int n = 20 + ranks;
    double u[26], v[26];
    for (int i = 0; i < n + 2; i++) u[i] = x[i % N] + 0.1 * i;
    for (int step = 0; step < 2 + ranks % 2; step++) {
        MPI_Request request;
        MPI_Irecv(u, 1, MPI_DOUBLE, left, 0, WORLD, &request);
        MPI_Sendrecv(u + 1, 1, MPI_DOUBLE, left, 1, u + n + 1, 1, MPI_DOUBLE, right, 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Send(u + n, 1, MPI_DOUBLE, right, 0, WORLD), MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, u + 3, 2, MPI_DOUBLE, MPI_SUM, WORLD);
        for (int i = 1; i <= n; i++) v[i] = (u[i - 1] * u[i + 1] + 1) / (2 + u[i] * u[i]);
        for (int i = 1; i <= n; i++) u[i] += 0.1 * v[i];
    }
    return weighed(v + 1, n);
}

static double floats(const double* x) {
    float y[2] = {float(x[0] * x[1] + rank % 3), float(x[2])}, z[2];
    MPI_Sendrecv(y, 2, MPI_FLOAT, right, 0, z, 2, MPI_FLOAT, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(z, y, 2, MPI_FLOAT, MPI_MAX, WORLD);
    MPI_Bcast(z, 1, MPI_FLOAT, 0, WORLD);
    return y[0] * y[1] * z[0] + z[1] * x[3];
}

static const char* const NAMES[] = {"floats",  "blocking", "nonblocking", "wildcards", "polling", "constants",
                                    "columns", "tree",     "reductions",  "stencil",   "gathers"};

static double f(const double* x, int which) {
    switch (which) {
        case 0: return floats(x);
        case 1: return blocking(x);
        case 2: return nonblocking(x);
        case 3: return wildcards(x);
        case 4: return polling(x);
        case 5: return constants(x);
        case 6: return columns(x);
        case 7: return tree(x[0] * x[1], 1);
        case 8: return reductions(x);
        case 9: return stencil(x);
        default: return gathers(x);
    }
}

void __enzyme_autodiff(void*, ...);
double __enzyme_fwddiff(void*, ...);
void __enzyme_fwddiff_void(void*, ...);
extern int enzyme_width;

static void gradient(const double* x, double* bar, int which) { __enzyme_autodiff((void*)f, x, bar, which); }
static double slope(const double* x, const double* u, int which) { return __enzyme_fwddiff((void*)f, x, u, which); }

static double total(double own) { return MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_DOUBLE, MPI_SUM, WORLD), own; }

static double dot(const Array& a, const Array& b) {
    double sum = 0;
    for (int i = 0; i < N; i++) sum += a[i] * b[i];
    return total(sum);
}

template <class Function> static double difference(Function function, const Array& x, const Array& u, double h) {
    Array above = x, below = x;
    for (int i = 0; i < N; i++) above[i] += h * u[i], below[i] -= h * u[i];
    const double first = total(function(above.data()));
    return (first - total(function(below.data()))) / (2 * h);
}

static void expect(int which, const char* what, double found, double right, double tolerance) {
    const bool holds = std::fabs(found - right) <= tolerance * (1 + std::fabs(right));
    if (!rank)
        std::printf("%s %s %s: %.17g, expected %.17g\n", holds ? "right" : "WRONG", NAMES[which], what, found, right);
}

int main() {
    MPI_Init(0, 0), MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &ranks);
    left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    Array x(N), u(N), v(N);
    for (int i = 0; i < N; i++)
        x[i] = std::sin(1.7 * i + 2.3 * rank + 0.4), u[i] = std::cos(i + 5 * rank), v[i] = std::sin(3 * i - rank);
    for (int which = 0; which < 11; which++) {
        const double h = which ? 1e-6 : 1e-2, tolerance = which ? 1e-7 : 1e-3, rounding = which ? 1e-13 : 1e-6;
        Array bar(N);
        gradient(x.data(), bar.data(), which);
        const double reversed = dot(bar, u);
        expect(which, "reverse", reversed, difference([&](double* y) { return f(y, which); }, x, u, h), tolerance);
        expect(which, "forward", total(slope(x.data(), u.data(), which)), reversed, rounding);
#ifdef NESTED
        const double second = difference([&](double* y) { return slope(y, v.data(), which); }, x, u, h);
        Array seed(N), change(N), other(N), first(N), again(N);
        __enzyme_fwddiff_void((void*)gradient, x.data(), u.data(), seed.data(), change.data(), which);
        expect(which, "forward over reverse", dot(change, v), second, tolerance);
        __enzyme_autodiff((void*)slope, x.data(), other.data(), v.data(), seed.data(), which);
        expect(which, "reverse over forward", dot(other, u), second, tolerance);
        __enzyme_autodiff((void*)f, enzyme_width, 2, x.data(), first.data(), again.data(), which);
        expect(which, "two directions", dot(first, u) + dot(again, u), 2 * reversed, rounding);
#endif
    }
    MPI_Finalize();
}
