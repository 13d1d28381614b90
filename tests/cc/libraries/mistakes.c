// What only a run can show. The argument chooses a mistake, of which 0 is none.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

double __enzyme_autodiff(void*, ...), __enzyme_fwddiff(void*, ...);
extern int enzyme_const;
static int rank;

static double f(double* x, double* fixed, int mistake, MPI_Datatype type) {
    double y;
    MPI_Request request;
    if (mistake != 2 || rank) MPI_Bcast(fixed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    if (mistake == 1 && rank == 0) MPI_Send(x, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
    if (mistake == 1 && rank == 1) MPI_Recv(fixed, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (mistake == 2 && rank == 0) MPI_Bcast(x, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD), MPI_Wtime();
    if (mistake == 3) MPI_Irecv(&y, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &request);
    MPI_Bcast(x, 1, type, 0, MPI_COMM_WORLD);
    return *x * *fixed;
}

int main(int count, char** words) {
    MPI_Init(0, 0), MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const int mistake = atoi(words[1]);
    MPI_Datatype type = mistake == 4 ? MPI_BYTE : MPI_DOUBLE;
    double x = 2, dual = count > 2, fixed = 3 + rank;
    if (count > 2)
        dual = __enzyme_fwddiff(f, &x, &dual, enzyme_const, &fixed, mistake, enzyme_const, type);
    else
        __enzyme_autodiff(f, &x, &dual, enzyme_const, &fixed, mistake, enzyme_const, type);
    MPI_Barrier(MPI_COMM_WORLD);
    if (!rank) printf("%g\n", dual);
    MPI_Finalize();
}
