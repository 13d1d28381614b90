"""Small ACE and MTP models of our own, as text.

`python -m tests.calculators.expansions` stores LAMMPS's results for them, so that the tests run without it.
"""

import itertools
import json
import tempfile
from math import factorial, prod, sqrt
from pathlib import Path

import numpy as np
from ase import Atoms

from benchmarks.common import lammps
from tests.calculators.cases import DATA, MODELS, STRUCTURES, dimer

REFERENCES = DATA / "expansions.json"


def numbers(seed, *shape):
    return np.sin(seed + np.arange(prod(shape), dtype=float) ** 2).round(4).reshape(shape).tolist()


def three_j(ls, ms):
    """Racah's formula, less a factor that depends on `ls` alone."""
    (a, b, c), (x, y, _) = ls, ms
    rows = ((k, a + b - c - k, a - x - k, b + y - k, c - b + x + k, c - a - y + k) for k in range(a + b + 1))
    total = sum((-1) ** row[0] / prod(map(factorial, row)) for row in rows if min(row) >= 0)
    size = sqrt(prod(factorial(l + m) * factorial(l - m) for l, m in zip(ls, ms, strict=True)))
    return (-1) ** (a - b + x + y) * size * total


def coupling(ls):
    """The weights, by m, of an invariant. Longer ones are products of a pair's and the rest's."""
    if len(ls) > 3:
        pairs = itertools.product(coupling(ls[:2]).items(), coupling(ls[2:]).items())
        return {m + n: x * y for (m, x), (n, y) in pairs}
    all_ms = (ms for ms in itertools.product(*(range(-l, l + 1) for l in ls)) if sum(ms) == 0)
    return {ms: three_j(ls, ms) if len(ls) == 3 else (-1.0) ** ms[0] for ms in all_ms}


def functions(center, elements, densities, term_by_term=False):
    shapes = [[0]] * 4 + [[0, 0], [1, 1], [2, 2], [2, 2], [1, 1, 2], [0, 1, 1], [1, 1, 2, 2], [1, 1, 0, 1, 1]]
    for i, ls in enumerate(shapes):
        rank, weights = len(ls), coupling(ls)
        head = {
            "mu0": center,
            "rank": rank,
            "ndensity": densities,
            "mus": [(center + i + k // 2) % elements for k in range(rank)],
            "ns": [i + 1] if rank == 1 else [1 + (i + k * k // 3) % 2 for k in range(rank)],
            "ls": ls,
        }
        scale = np.array(numbers(i + 20 * center + 1, densities)) * 0.3**rank
        for part in [[item] for item in weights.items()] if term_by_term else [list(weights.items())]:
            ms, ctildes = [m for ms, _ in part for m in ms], np.outer([x for _, x in part], scale)
            yield head | {"num_ms_combs": len(part), "ms_combs": ms, "ctildes": ctildes.ravel().tolist()}


def flow(value):
    return json.dumps(value).replace('"', "")


def yace(elements, embeddings, bonds, more="", term_by_term=False):
    count = len(elements)
    lines = [
        f"elements: {flow(elements)}",
        f"E0: {numbers(1, count)}",
        "deltaSplineBins: 1e-4",
        "embeddings:",
    ]
    for a, (name, powers) in enumerate(embeddings):
        own = {"ndensity": len(powers), "FS_parameters": [x for m in powers for x in (0.9, m)], "npoti": name}
        lines.append(f"  {a}: {flow(own | {'rho_core_cutoff': 5, 'drho_core_cutoff': 4.5})}")
    lines += [
        "bonds:",
        *(f"  [{i // count}, {i % count}]: {flow(x)}" for i, x in enumerate(bonds)),
        "functions:",
    ]
    for a, (_, powers) in enumerate(embeddings):
        lines += [f"  {a}:", *(f"    - {flow(x)}" for x in functions(a, count, len(powers), term_by_term))]
    return "\n".join(lines) + "\n" + more


def bond(basis, core, rcut, rcut_in=0.0, shape=(2, 3, 4), radial=None):
    sizes = {"nradmax": shape[0], "lmax": shape[1] - 1, "nradbasemax": shape[2]}
    rest = {
        "radcoefficients": radial or numbers(rcut, *shape),
        "prehc": 1.5 if core == "zbl" else 40,
        "lambdahc": 0.7,
    }
    cuts = {"rcut": rcut, "dcut": 0.6, "rcut_in": rcut_in, "dcut_in": rcut_in / 4, "inner_cutoff_type": core}
    return sizes | {"radbasename": basis, "radparameters": [rcut / 2]} | rest | cuts


def recurrence(size, rcut):
    steps = {name: numbers(seed, size) for seed, name in enumerate("ABC", 1)}
    ends = {"xl": (3.3 / (1 + rcut)) ** 2, "xr": 2.0, "pl": 2, "pr": 2}
    return {"rcut": rcut, "r0": 2.3, "p": 2, **ends, "maxn": size, "recursion_coefficients": steps}


def julia():
    pair = flow(recurrence(3, 5.0))[:-1] + ", coefficients: {[0, 0]: [0.4, -0.3, 0.2]}}"
    wall = "{coefficients: {[0, 0]: {ri: 2.0, e0: -0.5, A: 3.0, B: 0.8}}}"
    bonds = [{"radbasename": "ACE.jl.base", **recurrence(4, 4.5)}]
    more = f"lmax: 2\npolypairpot: {pair}\nreppot: {wall}\n"
    return yace(["Si"], [("FinnisSinclair", [1])], bonds, more, term_by_term=True)


def plain_ace():
    own = list(functions(0, 1, 2))
    radial = "\n".join(" ".join(map(str, row)) for row in numbers(3, 8, 3))
    text = f"""Made up for a test
nelements=1
elements: Si
lmax=2
embedding-function: FinnisSinclair
4 FS parameters: 1.0 1.0 0.8 0.5
core energy-cutoff parameters: 5.0 4.5
E0: -0.25
radbasename=ChebPow
nradbase=4
nradmax=2
cutoffmax=4.6
deltaSplineBins=0.0001
core repulsion parameters: 40.0 0.7
radparameter= 2.0
cutoff= 4.6
dcut= 0.01
crad= {radial}
rankmax=5
ndensitymax=2
num_c_tilde_max={len(own)}
num_ms_combinations_max=15
"""
    for name, part in (("total_basis_size_rank1", own[:4]), ("total_basis_size", own[4:])):
        text += f"{name}: {len(part)}\n"
        for x in part:
            mus, ns, ls = (" ".join(map(str, x[key])) for key in ("mus", "ns", "ls"))
            text += (
                f"ctilde_basis_func: rank={x['rank']} ndens=2 mu0=0 mu=( {mus} )\nn=( {ns} )\nl=( {ls} )\n"
            )
            text += f"num_ms={x['num_ms_combs']}\n"
            for ms, c in zip(
                np.reshape(x["ms_combs"], (-1, x["rank"])), np.reshape(x["ctildes"], (-1, 2)), strict=True
            ):
                text += f"< {' '.join(map(str, ms))} >: {c[0]} {c[1]}\n"
    return text


def mtp(basis="RBChebyshev_repuls", types=(0, 1)):
    def braced(rows):
        return str(rows).replace("[", "{").replace("]", "}")

    axes = np.eye(3, dtype=int).tolist()
    squares = list(itertools.combinations_with_replacement(range(3), 2))
    basic = [[0, 0, 0, 0], *([0, *x] for x in axes), [1, 0, 0, 0]]
    basic += [[0, *np.add(axes[a], axes[b]).tolist()] for a, b in squares]
    times = [[1 + a, 1 + a, 1, 11] for a in range(3)]  # v.v
    times += [[5 + i, 5 + i, 1 + (a != b), 12] for i, (a, b) in enumerate(squares)]  # T:T
    times += [
        [5 + squares.index((min(a, b), max(a, b))), 1 + b, 1, 13 + a] for a, b in np.ndindex(3, 3)
    ]  # T.v
    times += [[13 + a, 1 + a, 1, 16] for a in range(3)] + [[4, 16, 1, 17], [11, 0, 1, 18]]
    radial = ""
    for i, (a, b) in enumerate(itertools.product(types, repeat=2)):
        radial += f"\t\t{a}-{b}\n" + "".join(f"\t\t\t{braced(row)}\n" for row in numbers(i + 1, 2, 5))
    return f"""MTP
version = 1.1.0
potential_name = ours
scaling = {0.003 if basis == "RBTaylor" else 0.1}
species_count = 2
potential_tag = made up
radial_basis_type = {basis}
\tmin_dist = 1.9
\tmax_dist = 4.6
\tradial_basis_size = 5
\tradial_funcs_count = 2
\tradial_coeffs
{radial}alpha_moments_count = 19
alpha_index_basic_count = {len(basic)}
alpha_index_basic = {braced(basic)}
alpha_index_times_count = {len(times)}
alpha_index_times = {braced(times)}
alpha_scalar_moments = 7
alpha_moment_mapping = {{0, 4, 11, 12, 16, 17, 18}}
species_coeffs = {{-1.5, -2.25}}
moment_coeffs = {braced(numbers(2, 7))}
"""


IDENTITY = np.repeat(np.eye(4)[:, None], 3, axis=1).tolist()
TEXTS = {
    "zbl.yace": yace(
        ["Si", "Ge"],
        [("FinnisSinclairShiftedScaled", [1, 0.5, 2]), ("FinnisSinclair", [0.75, 1, 1.5])],
        [
            bond("SBessel", "zbl", 4.6, 2.1),
            bond("ChebExpCos", "zbl", 4.2, 2.3, (1, 2, 3)),
            bond("ChebPow", "zbl", 4.4, 2.2),
            bond("ChebLinear", "zbl", 4.0, 1.9),
        ],
        "# A remark\norigin: {made: up}\n",
    ),
    "linear.yace": yace(
        ["Si", "Ge"],
        [("FinnisSinclair", [1])] * 2,
        [bond("ChebExpCos", "distance", x, x / 2, (4, 3, 4), IDENTITY) for x in (4.6, 4.2, 4.2, 4.0)],
    ),
    "julia.yace": julia(),
    "plain.ace": plain_ace(),
    "ours.mtp": mtp(),
}


def saved(folder, name, text=None):
    path = Path(folder, name)
    path.write_text(TEXTS[name] if text is None else text)
    return path


def structures(species):
    """Some have atoms inside the inner cutoffs."""
    found = [STRUCTURES[name] for name in ("crystal", "melt", "tiny")]
    found += [dimer(distance) for distance in (1.2, 1.8, 2.05, 3.9, 4.3)] + [Atoms("Si")]
    return [MODELS["sw"].decorate(atoms) if "Ge" in species else atoms for atoms in found]


def in_lammps(path, species, atoms):
    if path.suffix == ".mtp":
        commands = [f"pair_style mlip load_from={path}", "pair_coeff * *"]
    else:
        commands = ["pair_style pace product", f"pair_coeff * * {path} {' '.join(species)}"]
    with lammps.Lammps(atoms, commands, species) as session:
        results = {key: value for key, value in session.results().items() if key in ("energy", "forces")}
        results |= {"stress": session.stress()} if atoms.pbc.all() else {}
    return {key: np.asarray(value).tolist() for key, value in results.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        stored = {
            name: [in_lammps(saved(folder, name), ["Si", "Ge"], x) for x in structures(["Si", "Ge"])]
            for name in ("zbl.yace", "ours.mtp")
        }
    REFERENCES.write_text(json.dumps(stored) + "\n")
