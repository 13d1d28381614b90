"""The older, plain layout of an ACE potential of one element: `.ace`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from libdescriptor.formats.ace_entries import Entries
from libdescriptor.formats.text import TextFile

START = re.compile(r"\s*nelements\s*=")
_WORD = re.compile(r"[^\s=:()<>]+")
_MOST = 10**7  # Of anything. The file's end comes first.
_WALL = ("ri", "e0", "A", "B")


class _Words:
    def __init__(self, file: TextFile, start: int) -> None:
        self.file, self.position, self.line = file, 0, start + 1
        lines = enumerate(file.lines[start:], start + 1)
        self.words = [(word, n) for n, text in lines for word in _WORD.findall(text.partition("#")[0])]

    def has(self, word: str) -> bool:
        return self.position < len(self.words) and self.words[self.position][0] == word

    def take(self, count: int, what: str) -> list[str]:
        if self.position + count > len(self.words):
            raise self.file.error(len(self.file.lines), f"the file ends before {what}")
        self.line = self.words[self.position][1] if count else self.line
        self.position += count
        return [word for word, _ in self.words[self.position - count : self.position]]

    def skip(self, label: str) -> None:
        for word in label.split():
            if (found := self.take(1, f"'{label}'")[0]) != word:
                raise self.file.error(self.line, f"expected '{label}', but found {found!r:.40}")

    def word(self, label: str) -> str:
        self.skip(label)
        return self.take(1, f"the value of '{label}'")[0]

    def count(self, label: str, least: int = 0) -> int:
        word = self.word(label)
        return self.file.integer(self.line, word, label or "the count", least, _MOST)

    def numbers(self, count: int, what: str) -> list[str]:
        """Checked here, where each one's own line is known."""
        words = self.take(count, f"the end of {what}")
        for word, line in self.words[self.position - count : self.position]:
            self.file.number(line, word, what)
        return words

    def entries(self, **values: Any) -> Entries:
        made = Entries(self.file, self.line)
        for name, value in values.items():
            made.put(name, value, self.line)
        return made

    def into(self, entries: Entries, label: str, *names: str) -> None:
        self.skip(label)
        for name in names or label.split()[-1:]:
            entries.put(name, self.take(1, f"the value of '{label}'")[0], self.line)

    def only(self, key: Any, value: Any) -> Entries:
        made = self.entries()
        made.put(key, value, self.line)
        return made


def parse(file: TextFile, start: int) -> Entries:
    """As the entries of a `.yace` file. `start` is the index of the line with `nelements`."""
    words = _Words(file, start)
    if words.count("nelements") != 1:
        raise file.error(words.line, "an .ace file of several elements is not supported, nor by LAMMPS")
    top = words.entries(elements=[words.word("elements")])
    lmax = words.count("lmax")
    top.put("lmax", str(lmax), words.line)
    is_named = words.has("embedding-function")
    embedding = words.entries(npoti=words.word("embedding-function") if is_named else "FinnisSinclair")
    count = words.count("")
    words.skip("FS parameters")
    embedding.put("FS_parameters", words.numbers(count, "FS parameters"), words.line)
    if not is_named and any(m != 1 for m in embedding.reals("FS_parameters", count)[1::2]):
        raise file.error(words.line, "a potential that is not linear must name its embedding-function")
    words.into(embedding, "core energy-cutoff parameters", "rho_core_cutoff", "drho_core_cutoff")
    top.put("E0", [words.word("E0") if words.has("E0") else "0"], words.line)
    bond = words.entries(radbasename=words.word("radbasename"))
    if bond.values["radbasename"] == "ACE.jl.Basic":
        _julia_basis(words, top, bond)
    else:
        bond.choice("radbasename", ("ChebExpCos", "ChebPow", "ChebLinear", "SBessel", "ACE.jl.Basic"))
        _basis(words, top, bond, lmax)
    words.count("rankmax")
    words.into(embedding, "ndensitymax", "ndensity")
    words.count("num_c_tilde_max")
    words.count("num_ms_combinations_max")
    sections = ("total_basis_size_rank1", "total_basis_size")
    functions = [_function(words) for section in sections for _ in range(words.count(section))]
    if words.has("ctilde_basis_func"):
        raise file.error(
            words.words[words.position][1], "there are more functions than total_basis_size says"
        )
    top.put("embeddings", words.only("0", embedding), embedding.line)
    top.put("bonds", words.only(("0", "0"), bond), bond.line)
    top.put("functions", words.only("0", functions), words.line)
    return top


def _basis(words: _Words, top: Entries, bond: Entries, lmax: int) -> None:
    bond.put("lmax", str(lmax), top.lines["lmax"])
    size = words.count("nradbase", 1)
    bond.put("nradbasemax", str(size), words.line)
    radials = words.count("nradmax")
    bond.put("nradmax", str(radials), words.line)
    words.word("cutoffmax")
    words.into(top, "deltaSplineBins")
    words.into(bond, "core repulsion parameters", "prehc", "lambdahc")
    bond.put("radparameters", [words.word("radparameter")], words.line)
    words.into(bond, "cutoff", "rcut")
    words.into(bond, "dcut")
    words.skip("crad")
    numbers = np.array(words.numbers(size * radials * (lmax + 1), "crad"), object)
    bond.put(
        "radcoefficients", numbers.reshape(size, radials, lmax + 1).transpose(1, 2, 0).tolist(), words.line
    )


def _julia_basis(words: _Words, top: Entries, bond: Entries) -> None:
    has_pair = words.word("haspair").startswith("t")
    _recurrence(words, bond)
    if not has_pair:
        return
    words.skip("begin repulsive potential begin polypairpot")
    pair, wall = words.entries(), words.entries()
    size = _recurrence(words, pair)
    words.skip("coefficients")
    pair.put("coefficients", words.only(("0", "0"), words.numbers(size, "coefficients")), words.line)
    words.skip("end polypairpot spline parameters e_0 + B exp -A* r/ri-1 * ri/r")
    for name in _WALL:
        words.into(wall, name)
    words.skip("end repulsive potential")
    top.put("polypairpot", pair, pair.line)
    top.put("reppot", words.entries(coefficients=words.only(("0", "0"), wall)), wall.line)


def _recurrence(words: _Words, entries: Entries) -> int:
    for label in ("transform parameters p", "r0", "cutoff parameters rcut", "xl", "xr", "pl", "pr"):
        words.into(entries, label)
    size = words.count("recursion coefficients maxn", 1)
    entries.put("maxn", str(size), words.line)
    steps = words.numbers(3 * size, "recursion coefficients")
    entries.put(
        "recursion_coefficients", words.entries(A=steps[::3], B=steps[1::3], C=steps[2::3]), words.line
    )
    for _ in range(words.count("tests ntests")):
        words.word("r")
        words.numbers(2 * size, "a test")
    return size


def _function(words: _Words) -> Entries:
    rank = words.count("ctilde_basis_func rank", 1)
    densities = words.count("ndens", 1)
    words.word("mu0")
    function = words.entries(rank=str(rank), ndensity=str(densities))
    for name in ("mu", "n", "l"):
        words.skip(name)
        function.put(name + "s", words.numbers(rank, name), words.line)
    count = words.count("num_ms")
    function.put("num_ms_combs", str(count), words.line)
    rows = np.array(words.numbers(count * (rank + densities), "a function"), object).reshape(
        count, rank + densities
    )
    function.put("ms_combs", rows[:, :rank].ravel().tolist(), words.line)
    function.put("ctildes", rows[:, rank:].ravel().tolist(), words.line)
    return function


def obstacle(model: Mapping[str, Any]) -> str | None:
    """What this layout has no place for, or LAMMPS doesn't read from it."""
    bond = model["bonds"][0][0]
    if len(model["elements"]) > 1:
        return "several elements"
    if "maxn" in bond:
        return None
    if bond["radbasename"] not in ("ChebExpCos", "ChebPow"):
        return f"the radial basis {bond['radbasename']}"
    return (
        "an inner cutoff"
        if bond["inner_cutoff_type"] != "density" or bond["rcut_in"] > bond["dcut_in"]
        else None
    )


def text(model: Mapping[str, Any]) -> str:
    (embedding,), ((bond,),), (functions,) = model["embeddings"], model["bonds"], model["functions"]
    densities = embedding["ndensity"]
    lines = [
        *(line for line in model["notes"] if line.startswith("#")),
        "nelements=1",
        f"elements: {model['elements'][0]}",
        f"lmax={model['lmax'] if 'maxn' in bond else bond['lmax']}",
        f"embedding-function: {embedding['npoti']}",
        f"{len(embedding['FS_parameters'])} FS parameters: {_joined(embedding['FS_parameters'])}",
        f"core energy-cutoff parameters: {embedding['rho_core_cutoff']} {embedding['drho_core_cutoff']}",
        f"E0: {model['E0'][0]}",
        *(_julia_lines(model, bond) if "maxn" in bond else _basis_lines(model, bond)),
        f"rankmax={max((len(x['ns']) for x in functions), default=1)}",
        f"ndensitymax={densities}",
        f"num_c_tilde_max={len(functions)}",
        f"num_ms_combinations_max={max((len(x['ctildes']) // densities for x in functions), default=1)}",
    ]
    for section, is_pair in (("total_basis_size_rank1", True), ("total_basis_size", False)):
        own = [x for x in functions if (len(x["ns"]) == 1) == is_pair]
        lines.append(f"{section}: {len(own)}")
        for x in own:
            ms, ctildes = (
                np.reshape(x["ms_combs"], (-1, len(x["ns"]))),
                np.reshape(x["ctildes"], (-1, densities)),
            )
            lines += [
                f"ctilde_basis_func: rank={len(x['ns'])} ndens={densities} mu0=0 mu=( {_joined(x['mus'])} )",
                f"n=( {_joined(x['ns'])} )",
                f"l=( {_joined(x['ls'])} )",
                f"num_ms={len(ms)}",
                *(
                    f"< {_joined(m)} >: {_joined(c)}"
                    for m, c in zip(ms.tolist(), ctildes.tolist(), strict=True)
                ),
            ]
    return "\n".join(lines) + "\n"


def _basis_lines(model: Mapping[str, Any], bond: Mapping[str, Any]) -> list[str]:
    return [
        f"radbasename={bond['radbasename']}",
        f"nradbase={bond['nradbasemax']}",
        f"nradmax={bond['nradmax']}",
        f"cutoffmax={bond['rcut']}",
        f"deltaSplineBins={model['deltaSplineBins']}",
        f"core repulsion parameters: {bond['prehc']} {bond['lambdahc']}",
        f"radparameter= {bond['radparameters'][0]}",
        f"cutoff= {bond['rcut']}",
        f"dcut= {bond['dcut']}",
        "crad=",
        *(
            _joined(row[k] for row in rows)
            for k in range(bond["nradbasemax"])
            for rows in bond["radcoefficients"]
        ),
    ]


def _julia_lines(model: Mapping[str, Any], bond: Mapping[str, Any]) -> list[str]:
    lines = ["radbasename=ACE.jl.Basic", f"haspair: {'t' if 'polypairpot' in model else 'f'}"]
    lines += _recurrence_lines(bond)
    if pair := model.get("polypairpot"):
        lines += ["begin repulsive potential", "begin polypairpot", *_recurrence_lines(pair), "coefficients"]
        lines += [*map(str, pair["coefficients"][0][0]), "end polypairpot", "spline parameters"]
        lines.append("   e_0 + B  exp(-A*(r/ri-1)) * (ri/r)")
        lines += [f"{name}={model['reppot']['coefficients'][0][0][name]}" for name in _WALL]
        lines.append("end repulsive potential")
    return lines


def _recurrence_lines(basis: Mapping[str, Any]) -> list[str]:
    return [
        "transform parameters: p={p} r0={r0}".format_map(basis),
        "cutoff parameters: rcut={rcut} xl={xl} xr={xr} pl={pl} pr={pr}".format_map(basis),
        f"recursion coefficients: maxn = {basis['maxn']}",
        *map(_joined, zip(*basis["recursion_coefficients"].values(), strict=True)),
        "tests: ntests = 0",
    ]


def _joined(numbers: Iterable[float]) -> str:
    return " ".join(map(str, numbers))
