"""Exported models in a private KIM collection, and the `lmp` program under MPI, for tests and benchmarks."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.common import lammps


class Collection:
    """A folder that KIM takes for its `environment` collection. The user's own collections stay untouched."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        (self.folder / "models").mkdir(parents=True, exist_ok=True)
        self.variables = lammps.environment() | {
            "KIM_API_PORTABLE_MODELS_DIR": str(self.folder / "models"),
            "KIM_API_CONFIGURATION_FILE": str(self.folder / "kim" / "config"),
            "KIM_API_CMAKE_PREFIX_DIR": str(lammps.prefix()),
            # CI runs as root.
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }
        # KIM's CMake wants the compilers that activating the environment would name.
        for variable, program in (("CC", "cc"), ("CXX", "c++")):
            found = sorted(lammps.prefix().glob(f"bin/*-conda-linux-gnu-{program}"))
            self.variables[variable] = str(found[0]) if found else os.environ.get(variable, program)

    def install(self, model: Path, variables: Mapping[str, str] | None = None) -> None:
        # KIM's tool would look online for a path that has a space, or isn't a folder.
        command = ["kim-api-collections-management", "install", "--force", "environment", "."]
        self.run(command, variables, folder=model)

    def lmp(self, script: str, ranks: int = 1, variables: Mapping[str, str] | None = None) -> str:
        """Run an input in `folder`, and return what LAMMPS printed."""
        (self.folder / "in.run").write_text(script)
        launch = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", str(ranks)] if ranks > 1 else []
        return self.run([*launch, "lmp", "-nocite", "-log", "none", "-in", "in.run"], variables)

    def run(
        self,
        command: Sequence[str | Path],
        variables: Mapping[str, str] | None = None,
        seconds: float = 600,
        folder: Path | None = None,
    ) -> str:
        """The output of a command, or a RuntimeError that holds it."""
        with subprocess.Popen(
            command,
            cwd=folder or self.folder,
            env=os.environ | self.variables | dict(variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                output = process.communicate(timeout=seconds)[0]
            finally:
                process.terminate()  # Unlike a kill, this lets mpirun end its ranks.
        if process.returncode:
            raise RuntimeError(f"{command[0]} ended with status {process.returncode}:\n{output[-4000:]}")
        return output
