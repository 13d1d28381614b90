"""Made-up NEP and n2p2 models, and their oracles.

`python -m tests.calculators.networks` stores the oracles' results, so that the tests run without them.
"""

import itertools
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from benchmarks.common import lammps
from benchmarks.common.networks import hdnnp, nep_calculator
from libdescriptor import N2P2, NEP
from tests.calculators.cases import DATA, STRUCTURES

REFERENCES = DATA / "networks.json"
UNITS = {"length_unit": 0.8, "energy_unit": 2.5}  # Of the n2p2 models.


def noise(count, phase=0.0):
    """From -1 to 1. They follow no random generator, so stored results never go out of date."""
    return np.sin(phase + np.arange(1.0, count + 1) ** 2).round(6)


def mixed(atoms, symbols):
    atoms = atoms.copy()
    atoms.symbols = [symbols[i % 5 % len(symbols)] for i in range(len(atoms))]
    return atoms


def structures(symbols):
    """The dimer is close enough for any ZBL."""
    few = {"dimer": Atoms("H2", [(0, 0, 0), (0.5, 0.6, 0.7)]), "atom": Atoms("H")}
    return {name: mixed(atoms, symbols) for name, atoms in (STRUCTURES | few).items()}


def results_of(calculator, atoms):
    keys = ["energy", "forces", *["stress"] * bool(atoms.pbc.all())]
    return {key: calculator.get_property(key, atoms) for key in keys}


def assert_agrees(calculator, atoms, expected):
    """To 1e-8 of the largest entry. A lone atom's forces are all 0."""
    for key, value in results_of(calculator, atoms).items():
        tolerance = 1e-8 * max(np.abs(expected[key]).max(), 1e-6)
        np.testing.assert_allclose(value, expected[key], rtol=0, atol=tolerance, err_msg=key)


def in_nep_peer(peer, path, atoms):
    boxed = atoms.copy()
    boxed.set_cell(np.where(atoms.pbc[:, None], atoms.cell, 40 * np.eye(3)))
    boxed.pbc, boxed.calc = True, nep_calculator(peer, path)
    found = {"energy": boxed.get_potential_energy(), "forces": boxed.get_forces()}
    return found | ({"stress": boxed.get_stress()} if atoms.pbc.all() else {})


def in_lammps(folder, atoms, symbols, cutoff, units):
    with lammps.Lammps(atoms, hdnnp(folder, symbols, cutoff, **units), symbols) as session:
        found = {key: value for key, value in session.results().items() if key in ("energy", "forces")}
        return found | ({"stress": session.stress()} if atoms.pbc.all() else {})


class Nep(NamedTuple):
    kind: str = "nep4_zbl"
    symbols: tuple[str, ...] = ("Ge", "C", "Si")
    zbl: str = "1.1 2.4"
    cutoff: str = "5 4 4.4 3.2 4.8 4.2 90 60"
    l_max: tuple[int, ...] = (2, 2, 1)
    neurons: tuple[int, int] = (3, 0)
    sizes: tuple[int, ...] = (1, 1, 3, 2)  # Of n_max and basis_size.
    peer: str = "calorine"
    modern: dict[str, str] | None = None  # For a form that the peers have dropped: the same model in theirs.

    def text(self, shares_network=False):
        count, (first, second), (n, m, k, l) = len(self.symbols), self.neurons, self.sizes
        width = n + 1 + (m + 1) * (self.l_max[0] + np.count_nonzero(self.l_max[1:]))
        network = (width + 1) * first + ((first + 2) * second if second else first) + ("5" in self.kind)
        own = 1 if "3" in self.kind else count
        networks = [noise(network, 0 if shares_network else i) for i in range(own)]
        coefficients = noise(1 + count**2 * ((n + 1) * (k + 1) + (m + 1) * (l + 1)), -1)
        numbers = [*np.ravel(networks), *coefficients, *(0.7 + 0.4 * noise(width))]
        for pair in range(count * (count + 1) // 2 if self.zbl == "0 0" else 0):
            numbers += [
                *np.array([0.9, 2.2, 0.2, 3, 0.5, 0.9, 0.3, 0.4, 0.03, 0.2]) * (1 + noise(10, pair) / 5)
            ]
        header = [
            f"{self.kind} {count} {' '.join(self.symbols)}",
            *[f"zbl {self.zbl}"] * ("zbl" in self.kind),
            f"cutoff {self.cutoff}\nn_max {n} {m}\nbasis_size {k} {l}",
            f"l_max {' '.join(map(str, self.l_max))}\nANN {first} {second}",
        ]
        return "\n".join([*header, *(f"{x:15.7e}" for x in numbers), ""])

    def save(self, folder):
        (path := folder / "nep.txt").write_text(self.text())
        return path

    def load(self, path, **options):
        return NEP(path, **options)

    def oracle(self, path, atoms):
        if self.modern:
            path = path.with_name("modern.txt")
            path.write_text(self._replace(**self.modern).text(shares_network="3" in self.kind))
        return in_nep_peer(self.peer, path, atoms)


class N2p2(NamedTuple):
    functions: str  # Lines of symfunction_short, less that word.
    keywords: str
    layers: dict[str, tuple[int, ...]]  # The hidden ones of each element.

    @property
    def symbols(self):
        return tuple(self.layers)

    def save(self, folder):
        lines = [line.strip() for line in self.functions.strip().split("\n")]
        head = (
            f"# Made up for tests.\nnumber_of_elements {len(self.layers)}\nelements {' '.join(self.layers)}\n"
        )
        keywords = "".join(f"{line.strip()}\n" for line in self.keywords.split(";"))
        (folder / "input.nn").write_text(head + keywords + "".join(f"symfunction_short {x}\n" for x in lines))
        scaling = ""
        for index, symbol in enumerate(sorted(self.layers, key=atomic_numbers.get), 1):
            width = sum(line.split()[0] == symbol for line in lines)
            for i, x in enumerate(noise(width, index), 1):
                scaling += f"{index} {i:3} {x / 4:11.7f} {3 + x:11.7f} {1 + x / 2:11.7f} {2 + x:11.7f}\n"
            count = sum((a + 1) * b for a, b in itertools.pairwise([width, *self.layers[symbol], 1]))
            weights = "".join(f"{x:15.7e}\n" for x in 0.5 * noise(count, index))
            (folder / f"weights.{atomic_numbers[symbol]:03d}.data").write_text(weights)
        (folder / "scaling.data").write_text(scaling)
        return folder

    def load(self, path, **options):
        return N2P2(path, **UNITS, **options)

    def oracle(self, path, atoms):
        return in_lammps(path, atoms, self.symbols, 5.3, UNITS)


# Out of n2p2's order, and with ties in each field that it sorts by.
BEHLER = """
    Si 3 Ge Si 0.04 -1 2 5.5
    Ge 2 Ge 0.3 2.5 6.5
    Si 2 Ge 0.1 0 6.5
    Si 3 Si Ge 0.02 1 1 5.5
    Si 2 Si 0.3 0 5
    Ge 9 Si Si 0.02 -1 1.5 5
    Si 2 Si 0.1 0 6.5
    Si 3 Si Ge 0.04 1 1 5.5
    Ge 2 Si 0.3 3 6.5
    Ge 9 Si Si 0.02 1 1.5 5
"""
EVERY_TYPE = """
    Si 25 1 6 0 180 p1
    Si 24 -6 6 -90 90 p2a
    Si 23 1.5 5 p3
    Si 23 1 6 p3
    Si 22 Ge Si 0 5 90 270 e
    Si 21 Si Si 1 6.2 20 170 p4a
    Si 21 Si Si 1 6.2 10 175 p4a
    Si 20 Si 2 5 p3a
    Si 20 Ge 1 6 p3
    Si 20 Si 1 6.5 p3
    Ge 13 0.02 1.5 -1 2 5.5
    Ge 12 0.1 2 6
    Ge 9 Ge Si 0.05 1 3 5 1.5
    Ge 3 Si Si 0.05 1 2.5 6 2
    Ge 2 Si 0.2 1 6
"""
_NETWORK = "global_hidden_layers_short 2; global_nodes_short 3 2; global_activation_short t p l"
_RANGE = "scale_min_short -0.5; scale_max_short 1"
_NORMALISED = "mean_energy -1.5; conv_energy 3; conv_length 1.7"


def behler(keywords):
    return N2p2(BEHLER, f"cutoff_type 3; {_NETWORK}; {keywords}", {"Ge": (3, 2), "Si": (3, 2)})


def with_cutoff(kind, *more):
    keywords = f"cutoff_type {kind}; global_hidden_layers_short 1; global_nodes_short 2"
    return N2p2(
        "\n".join(["Si 2 Si 0.1 0 6", *more]), f"{keywords}; global_activation_short t l", {"Si": (2,)}
    )


# Those of one row share a kernel.
NEPS = [
    {
        "universal": Nep(),
        "flexible": Nep(zbl="0 0"),
        "typewise": Nep(zbl="1.1 2.1 0.9"),
        # The radii are 1.45333, 1 and 1.38667 Å, and no ZBL's reach is below 1.6 Å.
        "factors": Nep(
            zbl="0.3 1.5",
            cutoff="9 8 90 60 1.75 1.5 0.8",
            modern={"zbl": "0.75 1.5", "cutoff": "5.086655 4.35999 3.5 3 4.853345 4.16001 90 60"},
        ),
    },
    {
        "version 3": Nep(
            "nep3",
            ("Si", "Ge"),
            cutoff="5 4",
            l_max=(4, 2, 0),
            modern={"kind": "nep4", "cutoff": "5 4 90 60"},
        )
    },
    {"version 5": Nep("nep5_zbl", ("Si", "Ge"), cutoff="5 4 90 60", l_max=(8, 0, 1), peer="nep-adapters")},
    {"more terms": Nep("nep4", ("Si",), cutoff="5 4 90 60", l_max=(4, 1, 1, 1, 1, 1, 1), sizes=(0, 0, 2, 2))},
    {
        "two layers": Nep(
            "nep4", ("Si",), cutoff="5 4 90 60", l_max=(1, 0, 0), neurons=(3, 2), peer="nep-adapters"
        )
    },
]
N2P2S = [
    {
        "plain": behler("atom_energy Ge -2.5"),
        "range": behler(f"scale_symmetry_functions; {_RANGE}; {_NORMALISED}; atom_energy Si 0.7"),
        "centred": behler("center_symmetry_functions"),
        "both": behler(f"center_symmetry_functions; scale_symmetry_functions; {_RANGE}"),
        "sigma": behler(f"scale_symmetry_functions_sigma; {_RANGE}; nnp_type 0"),
    },
    {
        "every type": N2p2(
            EVERY_TYPE,
            "cutoff_type 6 0.3; global_hidden_layers_short 2; global_nodes_short 3 2;"
            "global_activation_short c h l; element_nodes_short Ge 2 4; center_symmetry_functions",
            {"Ge": (3, 4), "Si": (3, 2)},
        )
    },
    *({f"cutoff {kind}": with_cutoff(kind)} for kind in ("4 0.1", "7 0.5", "8")),
    {
        "small": N2p2(
            "Si 2 Ge 0.1 0 6\nGe 3 Si Si 0.02 -1 2 6",
            f"cutoff_type 5; {_NETWORK}; atom_energy Ge -2.5",
            {"Ge": (3, 2), "Si": (3, 2)},
        )
    },
    # No atom reaches its own images: n2p2 leaves out triplets that rounding puts exactly in line.
    {"angles": with_cutoff("1 0.4", "Si 9 Si Si 0.05 1 2.5 6", "Si 22 Si Si 0 3.3 90 270 e")},
    {
        "activations": N2p2(
            "Si 2 Si 0.2 0 4\nSi 2 Si 0.5 2 5",
            "cutoff_type 0; global_hidden_layers_short 4; global_nodes_short 4 3 2 2;"
            "global_activation_short r g s e S; normalize_nodes",
            {"Si": (4, 3, 2, 2)},
        )
    },
]
MODELS = {name: model for row in (*NEPS, *N2P2S) for name, model in row.items()}


def stored(name, structure):
    return json.loads(REFERENCES.read_text())[f"{name}: {structure}"]


if __name__ == "__main__":
    rows = []
    for name, model in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            path = model.save(Path(folder))
            for structure, atoms in structures(model.symbols).items():
                rounded = np.vectorize(lambda x: float(f"{x:.11e}"))
                results = {key: rounded(x).tolist() for key, x in model.oracle(path, atoms).items()}
                rows.append(f'"{name}: {structure}": {json.dumps(results)}')
    REFERENCES.write_text("{\n" + ",\n".join(rows) + "\n}\n")
