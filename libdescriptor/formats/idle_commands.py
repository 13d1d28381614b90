"""The commands of LAMMPS that leave the potential energy as it is, and why the others don't."""

from __future__ import annotations

import re

from libdescriptor.formats.commands import Command

RUNS = frozenset(
    "dynamical_matrix hyper minimize neb prd rerun run tad temper temper/npt third_order".split()
)
IDLE = RUNS | frozenset(
    """
    atom_modify atom_style balance boundary box change_box comm_modify comm_style compute compute_modify
    create_atoms delete_atoms displace_atoms dump dump_modify echo fix_modify info lattice log mass min_modify
    min_style neighbor newton package pair_write print processors read_dump region replicate reset_atom_ids
    reset_atoms reset_ids reset_timestep restart run_style special_bonds suffix thermo thermo_modify
    thermo_style timer timestep uncompute undump unfix velocity write_coeff write_data write_dump
    """.split()
)
# Integrators, thermostats, barostats, constraints, changes of the structure, and output.
_IDLE_FIXES = frozenset(
    """
    add/heat append/atoms atom/swap balance box/relax brownian controller deform deform/pressure deposit
    dt/reset ehex electron/stopping electron/stopping/fit evaporate ffl gcmc gjf gld gle halt heat heat/flow
    hmc ipi langevin lineforce momentum momentum/chunk move msst neb neighbor/swap nonaffine/displacement
    nphug numdiff numdiff/virial nvk oneway pair phonon planeforce print property/atom qbmsst qtb recenter
    saed/vtk setforce sgcmc tfmc thermal/conductivity ttm ttm/grid ttm/mod tune/kspace vector viscosity
    viscous wall/flow wall/piston wall/reflect wall/reflect/stochastic widom
    """.split()
)
_IDLE_FAMILIES = ("ave", "nph", "npt", "nve", "nvt", "pimd", "press", "rigid", "store", "temp")
_ACCELERATOR = re.compile(r"/(?:gpu|intel|kk|kk/device|kk/host|omp|opt)$")
_BONDED = re.compile(r"(?:bond|angle|dihedral|improper)_(?:style|coeff)|create_bonds|delete_bonds|molecule")


def plain_style(style: str) -> str:
    """An accelerated style computes what the plain one does."""
    return _ACCELERATOR.sub("", style)


def pass_over(command: Command) -> None:
    """Refuse it, unless it only sets up, runs or reports a simulation."""
    match command.words:
        case [name, *_] if name in IDLE:
            pass
        case ["fix", _, _, style, *_]:
            if plain_style(style) not in _IDLE_FIXES and style.partition("/")[0] not in _IDLE_FAMILIES:
                raise command.error(f"fix {style:.40} is not supported: it may add forces or change charges")
        case ["neigh_modify", *words]:
            for word, value in zip(words, [*words[1:], ""], strict=False):
                if word in ("exclude", "include") and (word, value) not in (
                    ("exclude", "none"),
                    ("include", "all"),
                ):
                    raise command.error(f"neigh_modify {word} is not supported: it leaves out pairs of atoms")
        case ["dimension", "3"]:
            pass
        case [name, *words] if _BONDED.fullmatch(name):
            if words != ["none"]:
                shown = " ".join(command.words[:2])
                raise command.error(f"{shown:.60} is not supported: there are no bonds or molecules here")
        case ["python" | "plugin" as name, *_]:
            raise command.error(f"{name} is not supported: nothing is run, and it may change the potential")
        case _:
            raise command.error(f"the command {' '.join(command.words)[:40]!r} is not supported")
