"""The measured parts of the cost model in docs/scale.md, and its projection to a billion atoms."""

from __future__ import annotations

from collections.abc import Mapping

from benchmarks.common import report
from benchmarks.common.kim import Collection
from benchmarks.scale.runs import CASES, LATTICE, SKIN, Case, run

ATOMS = 10**9
RANKS = (1024, 16384, 131072)
DENSITY = 8 / LATTICE**3
# Assumed, since one machine can't show them: a ghost's position and force at 100 MB/s a rank, and a step's
# twelve messages and one reduction.
NETWORK_PER_GHOST, LATENCY = 48 / 100e6, 100e-6


def ghost_fraction(atoms: float, reach: float) -> float:
    """For a rank that owns a cube."""
    return (1 + 2 * reach / (atoms / DENSITY) ** (1 / 3)) ** 3 - 1


def seconds_per_ghost(collection: Collection, rounds: int) -> float:
    """From the same run with its usual ghosts and with thirty times as many, which no kernel reads."""
    turns = [
        [run(collection, CASES["sw"], 200, ghost_reach=reach) for reach in (0, 60)] for _ in range(rounds)
    ]
    few, many = (min(runs, key=lambda each: each.cpu_seconds) for runs in zip(*turns, strict=True))
    return (many.cpu_seconds - few.cpu_seconds) / (many.ghosts - few.ghosts)


def print_costs(collection: Collection, cases: Mapping[str, Case], rounds: int) -> None:
    per_ghost = seconds_per_ghost(collection, rounds)
    measured, projected = [], []
    for name, case in cases.items():
        # Too large for the caches, as a rank's share of a large run is.
        cells, steps = (24, 3) if name == "snap" else (40, 100)
        small, large = run(collection, case, 1), run(collection, case, steps, cells=cells)
        per_atom = (large.cpu_seconds - per_ghost * large.ghosts) / large.atoms
        added = large.atoms + large.ghosts - small.atoms - small.ghosts
        per_particle = (large.peak_bytes - small.peak_bytes) / added
        per_rank = small.peak_bytes - per_particle * (small.atoms + small.ghosts)
        reach = case.build().cutoff + SKIN
        fractions = f"{large.ghosts / large.atoms:.3f} ({ghost_fraction(large.atoms, reach):.3f})"
        memory = f"{per_particle:.0f} B", f"{per_rank / 1e6:.0f} MB"
        measured.append((case.title, f"{large.atoms:,}", report.duration(per_atom), *memory, fractions))
        for ranks in RANKS:
            atoms = ATOMS / ranks
            ghosts = atoms * ghost_fraction(atoms, reach)
            step = atoms * per_atom + ghosts * (per_ghost + NETWORK_PER_GHOST) + LATENCY
            memory = f"{report.figure((per_rank + (atoms + ghosts) * per_particle) / 1e6)} MB"
            speed = report.duration(step), report.figure(86400e-6 / step)
            projected.append((case.title, f"{ranks:,}", f"{ghosts / atoms:.2f}", memory, *speed))
    header = ("Potential", "Atoms", "An atom's step", "A particle", "A rank", "Ghosts an atom (formula)")
    report.print_table(
        f"Measured, in CPU time. A ghost's step takes {report.duration(per_ghost)}", header, measured
    )
    header = ("Potential", "Ranks", "Ghosts an atom", "Memory a rank", "A step", "ns a day")
    report.print_table("Projected to a billion atoms, with steps of 1 fs", header, projected)
