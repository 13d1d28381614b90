// Nonlinear diffusion on a ring of n cells, shared among the ranks unless SERIAL is defined.
#include <math.h>
#ifndef SERIAL
#include <mpi.h>
#endif

double spread(const double* first, int n, int steps) {
    double u[n + 2], v[n + 2], sum = 0, peak = -INFINITY;
    for (int i = 1; i <= n; i++) u[i] = first[i - 1];
    for (int step = 0; step < steps; step++) {
#ifdef SERIAL
        u[0] = u[n], u[n + 1] = u[1];
#else
        int rank, ranks;
        MPI_Request requests[4];
        MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
        MPI_Irecv(u, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 2 * step, MPI_COMM_WORLD, requests);
        MPI_Irecv(u + n + 1, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 2 * step + 1, MPI_COMM_WORLD, requests + 1);
        MPI_Isend(u + n, 1, MPI_DOUBLE, (rank + 1) % ranks, 2 * step, MPI_COMM_WORLD, requests + 2);
        MPI_Isend(u + 1, 1, MPI_DOUBLE, (rank + ranks - 1) % ranks, 2 * step + 1, MPI_COMM_WORLD, requests + 3);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
#endif
#pragma omp parallel for
        for (int i = 1; i <= n; i++) v[i] = u[i] + 0.2 * (sin(u[i + 1] - u[i]) + sin(u[i - 1] - u[i]));
        for (int i = 1; i <= n; i++) u[i] = v[i];
    }
    for (int i = 1; i <= n; i++) sum += u[i] * u[i], peak = fmax(peak, u[i]);
#ifndef SERIAL
#pragma omp parallel
#pragma omp master
    MPI_Allreduce(MPI_IN_PLACE, &peak, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
#endif
    return sum * peak;
}
