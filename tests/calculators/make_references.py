"""Write the made-up tables in data/, and LAMMPS's results for every model there and for each dialect.

python -m tests.calculators.make_references
"""

import itertools
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import lammps
from tests.calculators import meam_options
from tests.calculators.cases import DATA, MODELS, STRUCTURES
from tests.calculators.dialects import ATOMS, DIALECTS, copy_with
from tests.calculators.electrostatics import lammps_ewald, quartz


def rows(values):
    return "".join(" ".join(f"{x:.10e}" for x in values[i : i + 5]) + "\n" for i in range(0, len(values), 5))


def write_eam_files():
    def grids(nrho, drho, nr, dr, cutoff):
        r = dr * np.arange(nr)
        taper = np.clip(1 - (r / cutoff) ** 4, 0, 1) ** 3
        return f"{nrho} {drho} {nr} {dr} {cutoff}\n", drho * np.arange(nrho), r, taper

    for name, number, grid in (("Si", 14, (32, 0.3, 41, 0.12, 4.6)), ("Ge", 32, (28, 0.4, 48, 0.1, 4.5))):
        line, rho, r, taper = grids(*grid)
        tables = [
            -np.sqrt(rho + number / 50),
            number * np.exp(-1.7 * r) * taper,
            number * np.exp(-2 * r) * taper,
        ]
        head = f"A made-up element for tests\n{number} 50.0 5.4 dia\n{line}"
        (DATA / f"{name}.eam").write_text(head + "".join(map(rows, tables)))

    line, rho, r, taper = grids(33, 0.25, 42, 0.115, 4.6)
    for style, hosts in (("alloy", 1), ("fs", 2)):
        text = f"A made-up alloy for tests\n\n\n2 Si Ge\n{line}"
        for i, number in enumerate((14, 32)):
            text += f"{number} 50.0 5.4 dia\n" + rows(-(2 + i) * np.sqrt(rho + 0.2) + 0.02 * rho**2)
            text += "".join(rows((3 + i + 2 * j) * np.exp(-r) * taper) for j in range(hosts))
        for pair in range(3):
            decay = np.exp(-1.2 * (r - 2.3 - 0.1 * pair))
            text += rows(0.3 * r * (decay**2 - 2 * decay) * taper)
        (DATA / f"SiGe.eam.{style}").write_text(text)

    # F starts at -0.1, so a lone atom lies in its first interval.
    (DATA / "SiGe.eam.he").write_text(text.replace(line, f"{line.rstrip()} 7.9\n"))
    angular = [rows((0.1 + 0.03 * n) * np.cos(r + n) * np.exp(-r / 3) * taper) for n in range(6)]
    (DATA / "SiGe.adp").write_text((DATA / "SiGe.eam.alloy").read_text() + "".join(angular))


def write_snap_coefficients():
    rng = np.random.default_rng(0)

    def chem_coefficients():
        # LAMMPS's forces follow from its energy only if components that are equal have equal coefficients.
        channels = itertools.product(range(2), repeat=3)
        keys = [
            tuple(sorted(zip(js, each, strict=True))) for each in channels for js in ((0, 0, 0), (1, 0, 1))
        ]
        kinds = [keys.index(key) for key in keys]
        alpha = rng.normal(0, 0.03, (16, 16))
        alpha = (alpha + alpha.T)[np.ix_(kinds, kinds)]
        return [-1.0, *rng.normal(0, 0.05, 16)[kinds], *alpha[np.triu_indices(16)]]

    for name, draw in (("SiGe", lambda: rng.normal(0, 0.05, 15)), ("chem", chem_coefficients)):
        blocks = {element: draw() for element in ("Si 0.5 1", "Ge 0.55 0.8")}
        text = f"# Random coefficients for tests.\n2 {len(blocks['Si 0.5 1'])}\n"
        for element, values in blocks.items():
            text += element + "\n" + "".join(f"{x:.3f}\n" for x in values)
        (DATA / f"{name}.snapcoeff").write_text(text)


def reference(model, atoms, folder=DATA, skin=0.3):
    with lammps.Lammps(atoms, [f'shell cd "{folder}"', *model.commands], model.types, skin) as peer:
        results = peer.results()
    keys = [key for key in ("energy", "forces", "stress") if key in results]
    return {key: np.vectorize(lambda x: float(f"{x:.13e}"))(results[key]).tolist() for key in keys}


if __name__ == "__main__":
    write_eam_files()
    write_snap_coefficients()
    lines = [
        f'"{name} {kind}": {json.dumps(reference(model, model.decorate(atoms)))}'
        for name, model in MODELS.items()
        for kind, atoms in STRUCTURES.items()
    ]
    (DATA / "lammps.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    lines = []
    for name in DIALECTS:
        with tempfile.TemporaryDirectory() as folder:
            results = reference(copy_with(name, Path(folder)), ATOMS, folder)
        lines.append(f'"{name}": {json.dumps(results)}')
    (DATA / "dialects.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    lines = []
    for name in meam_options.OPTIONS:
        with tempfile.TemporaryDirectory() as folder:
            # Atoms past rc screen in LAMMPS only if its neighbour list holds them.
            results = reference(meam_options.copy_with(name, Path(folder)), ATOMS, folder, skin=2)
        lines.append(f'"{name}": {json.dumps(results)}')
    (DATA / "meam.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (DATA / "ewald.json").write_text(json.dumps(lammps_ewald(quartz())) + "\n")
