"""Potentials of the atomic cluster expansion, as `pair_style pace` takes them.

A *model* is plain data with the names of a `.yace` file. What that has by element is a list, and what it has
by pair is a list of lists. `notes` holds the lines that have no bearing on the energy.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from libdescriptor.errors import InputError
from libdescriptor.formats import ace_text, ace_yaml
from libdescriptor.formats.ace_entries import Entries
from libdescriptor.formats.text import StrPath, TextFile
from libdescriptor.support.output import checked_path, replacing

BASES = ("ChebExpCos", "ChebPow", "ChebLinear", "SBessel")
CORES = ("density", "distance", "zbl")
EMBEDDINGS = ("FinnisSinclair", "FinnisSinclairShiftedScaled")

_JULIA = ("ACE.jl.base", "ACE.jl.Basic", "ACE.jl")
_MOST_ELEMENTS, _MOST_DENSITIES, _MOST_RADIALS, _MOST_L, _MOST_RANK = 118, 32, 64, 16, 12
_KNOWN = {"elements", "E0", "deltaSplineBins", "embeddings", "bonds", "functions", "polypairpot", "reppot"}
_SIGN = re.compile(r"[^#]*\b(speciesblock|[dD]eltaSplineBins|radbasename|npoti|ms_combs|emb_spec)\"?\s*:")


def recognises(lines: Sequence[str]) -> bool:
    return any(ace_text.START.match(line) or _SIGN.match(line[:400]) for line in lines)


def read(path: StrPath) -> dict[str, Any]:
    file = TextFile(path, "pace")
    start = next((i for i, line in enumerate(file.lines[:200]) if ace_text.START.match(line)), None)
    if start is not None:
        notes = [line if line.startswith("#") else f"# {line}" for line in file.lines[:start] if line.strip()]
        return _model(ace_text.parse(file, start)) | {"notes": notes, "ending": ".ace"}
    top = ace_yaml.parse(file)
    if "species" in top and "functions" not in top:
        raise top.error(
            "species",
            "this ACE potential is in the B basis, and we read the C-tilde basis. pacemaker converts it to a "
            f".yace file with: pace_yaml2yace {shlex.quote(str(file.path))}",
        )
    if "emb_spec" in top:
        raise top.error("emb_spec", "this is a GRACE/FS model, which is not supported")
    if top.values.get("summed_neighbour_A", "false") not in ("false", "False", "0"):
        raise top.error("summed_neighbour_A", "summed_neighbour_A is not supported")
    model = _model(top)
    return model | {"notes": ace_yaml.others(top, _KNOWN | model.keys()), "ending": ".yace"}


def write(path: StrPath, model: Mapping[str, Any]) -> None:
    """LAMMPS tells the layout by the ending, so that decides, where it is one of the two."""
    ending = checked_path(path).suffix
    is_plain = (ending if ending in (".ace", ".yace") else model["ending"]) == ".ace"
    if is_plain and (obstacle := ace_text.obstacle(model)):
        raise InputError(f"cannot write '{path}': an .ace file can't have {obstacle}. Name it *.yace")
    with replacing(path) as file:
        file.write((ace_text if is_plain else ace_yaml).text(model).encode())


def select(model: Mapping[str, Any], kept: Sequence[int]) -> dict[str, Any]:
    """The model of these elements alone, in this order."""

    def square(matrix: list[list[Any]]) -> list[list[Any]]:
        return [[matrix[a][b] for b in kept] for a in kept]

    chosen = dict(model) | {name: [model[name][a] for a in kept] for name in ("elements", "E0", "embeddings")}
    chosen["bonds"] = square(model["bonds"])
    for name in filter(model.__contains__, ("polypairpot", "reppot")):
        chosen[name] = model[name] | {"coefficients": square(model[name]["coefficients"])}
    known = set(kept)
    chosen["functions"] = [
        [
            x | {"mus": list(map(kept.index, x["mus"]))}
            for x in model["functions"][a]
            if known.issuperset(x["mus"])
        ]
        for a in kept
    ]
    return chosen


def _model(top: Entries) -> dict[str, Any]:
    elements = top.items("elements", str)
    count = len(elements)
    if not 0 < len(set(elements)) == count <= _MOST_ELEMENTS:
        raise top.error("elements", f"there must be from 1 to {_MOST_ELEMENTS} elements, each named once")
    model: dict[str, Any] = {"elements": elements, "E0": top.reals("E0", count)}
    model["deltaSplineBins"] = top.real("deltaSplineBins") if "deltaSplineBins" in top else 0.001
    table = _table(top, "embeddings", count)
    model["embeddings"] = [_embedding(table.get(str(a), Entries)) for a in range(count)]
    model["bonds"] = _by_pair(top, "bonds", count, lambda table, pair: _bond(table.get(pair, Entries)))
    bonds = [bond for row in model["bonds"] for bond in row]
    if len({(bond.get("inner_cutoff_type"), bond.get("maxn")) for bond in bonds}) > 1:
        raise top.error("bonds", "all bonds must have one inner_cutoff_type, or all be ACE.jl's, of one maxn")
    if "maxn" in bonds[0]:
        model |= {"lmax": top.whole("lmax", 0, _MOST_L), **_pair_potential(top, count)}
        limits = [bonds[0]["maxn"], bonds[0]["maxn"], model["lmax"]]
    else:
        limits = [max(bond[name] for bond in bonds) for name in ("nradbasemax", "nradmax", "lmax")]
    table = _table(top, "functions", count)
    table.line = len(top.file.lines)
    model["functions"] = [
        [_function(x, count, embedding["ndensity"], *limits) for x in table.items(str(a), Entries)]
        for a, embedding in enumerate(model["embeddings"])
    ]
    return model


def _table(entries: Entries, name: str, count: int) -> Entries:
    table = entries.get(name, Entries)
    if len(table.values) > count:
        raise entries.error(name, f"expected {count} entries in '{name}', but found {len(table.values)}")
    return table


def _by_pair(entries: Entries, name: str, count: int, take: Callable[[Entries, Any], Any]) -> list[list[Any]]:
    table = _table(entries, name, count**2)
    return [[take(table, (str(a), str(b))) for b in range(count)] for a in range(count)]


def _embedding(entries: Entries) -> dict[str, Any]:
    densities, numbers = entries.whole("ndensity", 1, _MOST_DENSITIES), entries.reals("FS_parameters", None)
    if len(numbers) < 2 * densities or min(numbers[1 : 2 * densities : 2]) <= 0:
        raise entries.error(
            "FS_parameters", "FS_parameters needs a weight and a positive power for each density"
        )
    embedding = {
        "ndensity": densities,
        "FS_parameters": numbers,
        "npoti": entries.choice("npoti", EMBEDDINGS),
    }
    return embedding | {name: entries.real(name) for name in ("rho_core_cutoff", "drho_core_cutoff")}


def _bond(entries: Entries) -> dict[str, Any]:
    if "splinenodalvals" in entries:
        raise entries.error("splinenodalvals", "ACE.jl's spline basis is not supported, nor by stock LAMMPS")
    basis = entries.choice("radbasename", (*BASES, "TEST_SBessel", *_JULIA))
    if basis in _JULIA:
        return {"radbasename": basis, **_recurrence(entries)}
    radials, lmax = entries.whole("nradmax", 0, _MOST_RADIALS), entries.whole("lmax", 0, _MOST_L)
    size = entries.whole("nradbasemax", 0, _MOST_RADIALS)
    bond: dict[str, Any] = {"nradmax": radials, "lmax": lmax, "nradbasemax": size, "radbasename": basis}
    bond["radparameters"] = entries.reals("radparameters", None)
    if not bond["radparameters"]:
        raise entries.error("radparameters", "radparameters is empty")
    rows = entries.reals("radcoefficients", None, None, None)
    own = [[row[:size] for row in block[: lmax + 1]] for block in rows[:radials]]
    if sum(len(row) for block in own for row in block) != radials * (lmax + 1) * size:
        raise entries.error(
            "radcoefficients", f"radcoefficients must have the shape {radials, lmax + 1, size}"
        )
    bond |= {"radcoefficients": own} | {
        name: entries.real(name) for name in ("prehc", "lambdahc", "rcut", "dcut")
    }
    bond |= {name: entries.real(name) if name in entries else 0.0 for name in ("rcut_in", "dcut_in")}
    if bond["rcut"] <= 0 or min(bond["dcut"], bond["dcut_in"]) < 0:
        raise entries.error("rcut", "rcut must be positive, and dcut and dcut_in not negative")
    core = entries.choice("inner_cutoff_type", CORES) if "inner_cutoff_type" in entries else "density"
    return bond | {"inner_cutoff_type": core}


def _recurrence(entries: Entries) -> dict[str, Any]:
    basis: dict[str, Any] = {name: entries.real(name) for name in ("rcut", "r0", "xl", "xr")}
    if basis["rcut"] <= 0:
        raise entries.error("rcut", "rcut must be positive")
    basis |= {name: entries.whole(name, 0, 64) for name in ("p", "pl", "pr")}
    size, steps = entries.whole("maxn", 1, _MOST_RADIALS), entries.get("recursion_coefficients", Entries)
    return basis | {"maxn": size, "recursion_coefficients": {name: steps.reals(name, size) for name in "ABC"}}


def _pair_potential(top: Entries, count: int) -> dict[str, Any]:
    if "polypairpot" not in top:
        return {}
    entries = top.get("polypairpot", Entries)
    pair = _recurrence(entries)
    pair["coefficients"] = _by_pair(entries, "coefficients", count, lambda x, key: x.reals(key, pair["maxn"]))
    names = ("ri", "e0", "A", "B")
    walls = [[dict.fromkeys(names, 0.0)] * count] * count
    if isinstance(given := top.values.get("reppot"), Entries) and "coefficients" in given:
        walls = _by_pair(
            given,
            "coefficients",
            count,
            lambda x, key: {name: x.get(key, Entries).real(name) for name in names},
        )
    return {"polypairpot": pair, "reppot": {"coefficients": walls}}


def _function(
    entries: Entries, elements: int, densities: int, size: int, radials: int, lmax: int
) -> dict[str, Any]:
    rank = entries.whole("rank", 1, _MOST_RANK)
    if entries.whole("ndensity", 1, _MOST_DENSITIES) != densities:
        raise entries.error("ndensity", f"this function must have its element's {densities} densities")
    count = entries.whole("num_ms_combs", *((1, 1) if rank == 1 else (0, 10**7)))
    function: dict[str, Any] = {
        "mus": entries.wholes("mus", rank, 0, elements - 1),
        "ns": entries.wholes("ns", rank, 1, size if rank == 1 else radials),
        "ls": entries.wholes("ls", rank, 0, 0 if rank == 1 else lmax),
        "ms_combs": entries.wholes("ms_combs", rank * count, -lmax, lmax),
        "ctildes": entries.reals("ctildes", densities * count),
    }
    if any(abs(m) > l for m, l in zip(function["ms_combs"], function["ls"] * count, strict=True)):
        raise entries.error("ms_combs", "each m must lie between -l and l")
    return function
