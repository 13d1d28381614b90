"""Derivatives through MPI, against differences and against the serial program."""

import re
import sys
from pathlib import Path

import pytest

from libdescriptor.errors import NotDifferentiableError

HERE = Path(__file__).parent
SLOW = pytest.mark.slow


def using(*libraries):
    return pytest.mark.parametrize("mpi", libraries, indirect=True)


def assert_all_right(output, count):
    assert [line for line in output.splitlines() if not line.startswith("right")] == []
    assert output.count("right") == count


@SLOW
@pytest.mark.parametrize(
    ("mpi", "flags", "count"), [("mpich", "-O0", 22), ("openmpi", "-O2 -DNESTED", 55)], indirect=["mpi"]
)
def test_every_call_on_one_to_four_ranks(mpi, flags, count):
    mpi.build(*flags.split(), HERE / "messages.cpp")
    for ranks in (1, 2, 3, 4, 4):
        assert_all_right(mpi.run(ranks, "./a.out").stdout, count)


@using("openmpi", pytest.param("mpich", marks=SLOW))
def test_a_derivative_that_would_be_lost_stops_the_program(mpi):
    mpi.build("-O2", HERE / "mistakes.c")
    assert mpi.run(2, "./a.out", "0").stdout == "6\n"  # Both ranks' results count.
    assert mpi.run(2, "./a.out", "0", "forward").stdout == "3\n"
    for arguments, said in {
        "1": r":14:\d+: this MPI_Send sends active data to memory that has no shadow",
        "1 forward": r":15:\d+: this MPI_Recv sends active data to memory that has no shadow",
        "2": r":16:\d+: this MPI_Bcast sends active data to memory that has no shadow",
        "3": r":17:\d+: this MPI_Irecv is not waited for",
        "4": r":18:\d+: this MPI_Bcast moves active data with a datatype",
    }.items():
        done = mpi.run(2, "./a.out", *arguments.split(), check=False)
        assert done.returncode and not done.stdout and re.search(said, done.stderr), done.stderr


@using("mpich")
@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("MPI_Scan(x, x + 1, 1, MPI_DOUBLE, MPI_SUM, WORLD)", "'MPI_Scan': there is no rule"),
        ("MPI_Request r; MPI_Ibcast(x, 1, MPI_DOUBLE, 0, WORLD, &r)", "'MPI_Ibcast': there is no rule"),
        ("int n; MPI_Request r; MPI_Recv_init(&n, 1, MPI_INT, 0, 0, WORLD, &r)", "'MPI_Recv_init'"),
        ("MPI_Bcast(x, 8, MPI_BYTE, 0, WORLD)", "MPI_Bcast moves active data, but its datatype"),
        ("MPI_Allreduce(x, x + 1, 1, MPI_DOUBLE, MPI_PROD, WORLD)", "MPI_Allreduce moves active data"),
        ("*fixed = *x; MPI_Send(fixed, 1, MPI_DOUBLE, 0, 0, WORLD)", "'fixed', which has no shadow"),
        ("double y = 0; __enzyme_autodiff(g, x, &y); *x += y", "a gradient of a gradient through MPI"),
    ],
)
def test_the_rest_is_refused_by_name(mpi, shop, statement, said):
    shop.write(
        main_c=f"""#include <mpi.h>
        #define WORLD MPI_COMM_WORLD
        void __enzyme_autodiff(void*, ...); extern int enzyme_const;
        double g(double* x) {{ MPI_Bcast(x, 1, MPI_DOUBLE, 0, WORLD); return *x * *x; }}
        double f(double* x, double* fixed) {{ {statement}; return *x; }}
        int main() {{ double x[2], bar[2], fixed; __enzyme_autodiff(f, x, bar, enzyme_const, &fixed); }}"""
    )
    with pytest.raises(NotDifferentiableError, match=rf"main\.c:[45]:.*{said}"):
        shop.cc("main.c", *mpi.flags())


@SLOW
@using("mpich")
def test_ad_with_threads_equals_the_serial_program(mpi, shop, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    shop.write(
        world_c="""#include <mpi.h>
        int rank() { int n; MPI_Comm_rank(MPI_COMM_WORLD, &n); return n; }
        int ranks() { int n; MPI_Comm_size(MPI_COMM_WORLD, &n); return n; }"""
    )
    flags = " ".join(["-fopenmp", *mpi.flags()])
    for ranks in (1, 2, 3, 4):
        done = mpi.run(ranks, sys.executable, HERE / "ranks.py", HERE / "diffusion.c", flags, "libmpich.so")
        assert_all_right(done.stdout, ranks)
