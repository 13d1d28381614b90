import os
import shutil
from pathlib import Path

import pytest


class Mpi:
    """Builds with the library's own wrapper, and runs ranks on this machine that yield when they are idle."""

    def __init__(self, shop, wrapper, launcher):
        self.shop, self.wrapper, self.launcher = shop, wrapper, launcher

    def flags(self):
        return [
            x for x in self.shop.run(self.wrapper, "-show").stdout.split() if x.startswith(("-I", "-L", "-l"))
        ]

    def build(self, *arguments):
        self.shop.run(self.wrapper, *map(str, arguments))

    def run(self, ranks, *command, check=True):
        if "yielding.so" in self.launcher[-1] and not Path(self.launcher[-1]).exists():
            self.shop.cc("-shared -fPIC -o yielding.so", Path(__file__).with_name("yielding.c"))
        return self.shop.run("timeout", "120", *self.launcher, "-n", str(ranks), *command, check=check)


@pytest.fixture
def mpi(request, shop, monkeypatch):
    """The parameter is "mpich" or "openmpi"."""
    folders = [Path(os.environ.get("LIBDESCRIPTOR_LAMMPS", "/absent"), "bin")] * (request.param == "openmpi")
    found = [shutil.which(f"{x}.{request.param}") for x in ("mpicxx", "mpiexec")]
    found = next(([x / "mpicxx", x / "mpiexec"] for x in folders if (x / "ompi_info").exists()), found)
    if not all(found):
        pytest.skip(f"needs {request.param}")
    settings = dict.fromkeys(["MPICH_CXX", "OMPI_CXX"], "libdescriptor cc")
    settings |= {"UCX_TLS": "self,posix", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"}
    settings |= {"OMPI_MCA_mpi_yield_when_idle": "1"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    options = {
        "openmpi": ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
        "mpich": ["-launcher", "fork", "-genv", "LD_PRELOAD", str(shop.folder / "yielding.so")],
    }[request.param]
    return Mpi(shop, str(found[0]), [str(found[1]), *options])
