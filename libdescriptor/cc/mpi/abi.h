// What we need of mpi.h, which the link step may not see: Open MPI's with OPENMPI, and otherwise MPICH's.
#ifdef OPENMPI
#define EXPORT(name) __attribute__((noinline)) __ld_openmpi_##name
#define HANDLE(symbol, number) ({ extern char ompi_##symbol; (Handle)&ompi_##symbol; })
#define IN_PLACE ((void*)1)
#define NO_STATUS ((Status*)0)
typedef void* Handle;
typedef struct { int source, tag, error, cancelled; long count; } Status;
enum { ANY_SOURCE = -1, PROC_NULL = -2, TAG_UB = 0, COMBINER_NAMED = 0 };
#else
#define EXPORT(name) __attribute__((noinline)) __ld_mpich_##name
#define HANDLE(symbol, number) ((Handle)number)
#define IN_PLACE ((void*)-1)
#define NO_STATUS ((Status*)1)
typedef int Handle;
typedef struct { int count[2], source, tag, error; } Status;
enum { ANY_SOURCE = -2, PROC_NULL = -1, TAG_UB = 0x64400001, COMBINER_NAMED = 1 };
#endif
enum { ANY_TAG = -1, UNDEFINED = -32766, LONGEST_NAME = 256 };

#define WORLD HANDLE(mpi_comm_world, 0x44000000)
#define NO_COMM HANDLE(mpi_comm_null, 0x04000000)
#define NO_TYPE HANDLE(mpi_datatype_null, 0x0c000000)
#define NO_REQUEST HANDLE(request_null, 0x2c000000)
#define BYTE HANDLE(mpi_byte, 0x4c00010d)
#define PACKED HANDLE(mpi_packed, 0x4c00010f)
#define INT HANDLE(mpi_int, 0x4c000405)
#define FLOAT HANDLE(mpi_float, 0x4c00040a)
#define DOUBLE HANDLE(mpi_double, 0x4c00080b)
#define DOUBLE_INT HANDLE(mpi_double_int, 0x8c000001)
#define MAX HANDLE(mpi_op_max, 0x58000001)
#define MIN HANDLE(mpi_op_min, 0x58000002)
#define SUM HANDLE(mpi_op_sum, 0x58000003)
#define MINLOC HANDLE(mpi_op_minloc, 0x5800000b)
#define MAXLOC HANDLE(mpi_op_maxloc, 0x5800000c)

typedef Handle Comm, Type, Op, Request;
typedef const int* Counts;

double MPI_Wtime(void);
int MPI_Abort(Comm, int);
int MPI_Comm_rank(Comm, int*), MPI_Comm_size(Comm, int*), MPI_Comm_test_inter(Comm, int*);
int MPI_Comm_get_attr(Comm, int, void*, int*), MPI_Comm_free(Comm*), MPI_Type_free(Type*);
int MPI_Type_size(Type, int*), MPI_Type_get_extent(Type, long*, long*), MPI_Type_get_name(Type, char*, int*);
int MPI_Type_get_envelope(Type, int*, int*, int*, int*);
int MPI_Type_get_contents(Type, int, int, int, int*, long*, Type*);
int MPI_Pack(const void*, int, Type, void*, int, int*, Comm);
int MPI_Unpack(const void*, int, int*, void*, int, Type, Comm);

int MPI_Isend(const void*, int, Type, int, int, Comm, Request*);
int MPI_Issend(const void*, int, Type, int, int, Comm, Request*);
int MPI_Recv(void*, int, Type, int, int, Comm, Status*);
int MPI_Irecv(void*, int, Type, int, int, Comm, Request*), MPI_Recv_init(void*, int, Type, int, int, Comm, Request*);
int MPI_Probe(int, int, Comm, Status*), MPI_Iprobe(int, int, Comm, int*, Status*);
int MPI_Get_count(const Status*, Type, int*);
int MPI_Wait(Request*, Status*), MPI_Test(Request*, int*, Status*);
int MPI_Request_get_status(Request, int*, Status*), MPI_Request_free(Request*);

int MPI_Bcast(void*, int, Type, int, Comm);
int MPI_Reduce(const void*, void*, int, Type, Op, int, Comm);
int MPI_Allreduce(const void*, void*, int, Type, Op, Comm);
int MPI_Reduce_scatter(const void*, void*, Counts, Type, Op, Comm);
int MPI_Reduce_scatter_block(const void*, void*, int, Type, Op, Comm);
int MPI_Gather(const void*, int, Type, void*, int, Type, int, Comm);
int MPI_Gatherv(const void*, int, Type, void*, Counts, Counts, Type, int, Comm);
int MPI_Scatter(const void*, int, Type, void*, int, Type, int, Comm);
int MPI_Scatterv(const void*, Counts, Counts, Type, void*, int, Type, int, Comm);
int MPI_Allgather(const void*, int, Type, void*, int, Type, Comm);
int MPI_Allgatherv(const void*, int, Type, void*, Counts, Counts, Type, Comm);
int MPI_Alltoall(const void*, int, Type, void*, int, Type, Comm);
int MPI_Alltoallv(const void*, Counts, Counts, Type, void*, Counts, Counts, Type, Comm);
