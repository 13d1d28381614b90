"""The C code that derivatives of BLAS and MPI call, fitted to the libraries that the program uses."""

from __future__ import annotations

from libdescriptor.cc.bodies import runtime
from libdescriptor.cc.text import renamed, symbols
from libdescriptor.compiler.autodiff.libraries.routines import STEP


def library_runtimes(text: str) -> list[str]:
    """LLVM modules that define what this one calls."""
    libraries = dict.fromkeys(found[2] for found in STEP.finditer(text))
    made = [_blas(library) for library in libraries]
    for prefix, flags in (("__ld_openmpi_", ("-DOPENMPI",)), ("__ld_mpich_", ())):
        made += [runtime("mpi/mpi.c", *flags)] if prefix in text else []
    return made


def _blas(library: str) -> str:
    before, after = library.split(".")
    flags = ["-DREAL=" + ("double" if before[-1] in "dD" else "float"), *["-DCBLAS"] * ("cblas_" in before)]
    text, names = runtime("blas.c", *flags), {}
    for name, _ in symbols(text):
        if name.startswith("__ld_blas_"):
            names[name] = f"{name}.{library}"
        elif name.startswith("blas_"):
            routine = name.removeprefix("blas_")
            names[name] = before + (routine.upper() if before[-1].isupper() else routine) + after
    return renamed(text, names)
