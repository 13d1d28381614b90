// Who shares the work: the ranks of MPI with WITH_MPI, OpenBLAS's threads with WITH_BLAS, and otherwise OpenMP's, if any.
static int rank = 0, ranks = 1;

#ifdef WITH_MPI
#include <mpi.h>
#include <unistd.h>

static MPI_Comm team;

// Whether this process is one of them. The others sleep until the next call.
static bool use_workers(int count) {
    int is_done;
    MPI_Request request;
    MPI_Initialized(&is_done);
    if (!is_done) MPI_Init(0, 0), std::atexit([] { MPI_Finalize(); });
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &is_done, MPI_STATUS_IGNORE), !is_done) usleep(1000);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    ranks = count, team = count == 1 ? MPI_COMM_SELF : MPI_COMM_WORLD;
    return rank < count;
}

static void wait_for_all() { MPI_Barrier(team); }

// On the first rank. The others get 0.
static double sum_over_ranks(double own) {
    double sum = 0;
    MPI_Reduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, team);
    return sum;
}
#else
#ifdef WITH_BLAS
#include <cblas.h>
static bool use_workers(int count) { return openblas_set_num_threads(count), true; }
#elif defined(_OPENMP)
#include <omp.h>
static bool use_workers(int count) { return omp_set_num_threads(count), true; }
#else
static bool use_workers(int count) { return count == 1; }
#endif
static void wait_for_all() {}
static double sum_over_ranks(double own) { return own; }
#endif
