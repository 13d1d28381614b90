"""Moment tensor potentials, in the `.mtp` files of MLIP-2 and MLIP-3."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from libdescriptor.formats.text import StrPath, TextFile
from libdescriptor.support.output import replacing

BASES = ("RBChebyshev", "RBChebyshev_repuls", "BChebyshev", "BChebyshev_repuls", "RBShapeev", "RBTaylor")
# MLIP-3 appends the state of its active learning, in binary. It has no bearing on the energy.
SELECTION = b"#MVS_v"

_MOST_SPECIES, _MOST_BASIS, _MOST_FUNCTIONS, _MOST_DEGREE = 118, 64, 32, 16
_MOST_MOMENTS, _MOST_PRODUCTS, _MOST_LEVELS = 1_000_000, 4_000_000, 24
_ALIASES = {"min_val": "min_dist", "max_val": "max_dist", "basis_size": "radial_basis_size"}
_VARIANTS = {"magnetic_basis_type": "magnetic MTPs are", "radial_envelope": "a radial_envelope is"}
_UNTRAINED = "this is an untrained MTP, as it has no {}: fit it with `mlp train` first"


class Potential(NamedTuple):
    values: dict[str, Any]  # The real numbers, by the file's names.
    form: dict[str, Any]  # The rest, as plain data.


def recognises(lines: Sequence[str]) -> bool:
    return next((line.strip() for line in lines if line.partition("#")[0].strip()), "") == "MTP"


class _File(TextFile):
    """Lines of `name = value`. Lists are in braces, and may go on over several lines."""

    def __init__(self, path: StrPath) -> None:
        super().__init__(path, "mlip", until=SELECTION)
        self.line = 1

    def has(self, name: str) -> bool:
        return self._name() == name

    def _name(self) -> str | None:
        if (line := self.peek()) is None:
            return None
        name = line.words[0].partition("=")[0]
        return _ALIASES.get(name, name)

    def text(self, name: str) -> str:
        found, self.line = self._name(), self.expect(name).number
        if found in _VARIANTS:
            raise self.error(self.line, f"{_VARIANTS[found]} not supported")
        if found != name:
            raise self.error(self.line, f"expected {name}, but found {found!r:.40}, which is not supported")
        return self.lines[self.line - 1].partition("=")[2].strip()

    def word(self, name: str) -> str:
        return self.text(name).partition("#")[0].strip()

    def real(self, name: str) -> float:
        word = self.word(name)
        return self.number(self.line, word, name)

    def count(self, name: str, least: int, most: int) -> int:
        word = self.word(name)
        return self.integer(self.line, word, name, least, most)

    def items(self, name: str, count: int, named: bool = True) -> list[str]:
        parts = [self.word(name) if named else ""]
        self.line = self.line if named else (self.peek() or self.expect(name)).number
        depth = parts[0].count("{") - parts[0].count("}")
        while depth > 0 or not parts[-1]:
            parts.append(" ".join(self.expect(f"the closing brace of {name}").words))
            depth += parts[-1].count("{") - parts[-1].count("}")
        words = re.sub("[{},]", " ", " ".join(parts)).split()
        if len(words) != count or not "".join(parts).startswith("{"):
            raise self.error(self.line, f"{name} must have {count} numbers in braces, but has {len(words)}")
        return words

    def reals(self, name: str, count: int, named: bool = True) -> list[float]:
        return [self.number(self.line, word, name) for word in self.items(name, count, named)]

    def rows(self, name: str, count: int, ranges: Sequence[tuple[int, int]]) -> list[list[int]]:
        """Rows of whole numbers, with the least and the most of each column."""
        words = self.items(name, count * len(ranges))
        columns = []
        for column, (least, most) in enumerate(ranges):
            own = words[column :: len(ranges)]
            known = {
                word: self.integer(self.line, word, f"this entry of {name}", least, most) for word in set(own)
            }
            columns.append(map(known.__getitem__, own))
        return list(map(list, zip(*columns, strict=True)))


def read(path: StrPath) -> Potential:
    file = _File(path)
    if (first := file.expect("the word MTP")).words != ["MTP"]:
        raise file.error(first.number, "this is not an MTP of MLIP's, which starts with the word MTP")
    if (version := file.word("version")) != "1.1.0":
        raise file.error(file.line, f"MTP files of version {version:.40} are not supported, only of 1.1.0")
    form: dict[str, Any] = {"name": file.text("potential_name") if file.has("potential_name") else None}
    values: dict[str, Any] = {"scaling": file.real("scaling") if file.has("scaling") else 1.0}
    if file.has("potential_tag") or file.has("radial_basis_type"):
        raise file.error(file.position + 1, _UNTRAINED.format("species_count"))
    species = file.count("species_count", 0, _MOST_SPECIES)
    form["tag"] = file.text("potential_tag") if file.has("potential_tag") else ""
    form["basis"] = file.word("radial_basis_type")
    if form["basis"] not in BASES:
        raise file.error(
            file.line, f"the radial basis {form['basis']!r:.40} is not supported, only {', '.join(BASES)}"
        )
    if file.has("scaling"):
        values["scaling"] *= file.real("scaling")
    values |= {name: file.real(name) for name in ("min_dist", "max_dist")}
    if values["max_dist"] <= max(values["min_dist"], 0):
        raise file.error(file.line, "max_dist must be positive, and above min_dist")
    size = file.count("radial_basis_size", 1, _MOST_BASIS)
    functions = file.count("radial_funcs_count", 1, _MOST_FUNCTIONS)
    form["types"], values["radial_coeffs"] = _radial_coeffs(file, species, functions, size)
    form |= _contractions(file, functions)
    if file.peek() is None:
        raise file.error(len(file.lines), "the file is cut short, or " + _UNTRAINED.format("species_coeffs"))
    values["species_coeffs"] = np.array(file.reals("species_coeffs", species))
    values["moment_coeffs"] = np.array(file.reals("moment_coeffs", len(form["scalars"])))
    if extra := file.next():
        raise file.error(extra.number, f"{extra.words[0]!r:.40} after moment_coeffs is not supported")
    return Potential(values, form)


def _radial_coeffs(file: _File, species: int, functions: int, size: int) -> tuple[list[int], Any]:
    """The numbers by which the file knows its species, and the coefficients."""
    if not file.has("alpha_moments_count"):
        file.text("radial_coeffs")
    if file.has("alpha_moments_count") or not species:
        raise file.error(file.position + 1, _UNTRAINED.format("radial_coeffs"))
    types: list[int] = []
    rows = []
    for a, b in np.ndindex(species, species):
        line = file.expect(f"all {species**2} pairs of radial_coeffs")
        label = re.fullmatch(r"([0-9]{1,9})-([0-9]{1,9})", "".join(line.words))
        if label and a == 0 and int(label[2]) not in types:
            types.append(int(label[2]))
        if not label or b >= len(types) or (int(label[1]), int(label[2])) != (types[a], types[b]):
            raise file.error(line.number, f"expected the pair {a}-{b}, but found {line.words[0]!r:.40}")
        rows += [file.reals("a row of radial_coeffs", size, named=False) for _ in range(functions)]
    return types, np.reshape(rows, (species, species, functions, size))


def _contractions(file: _File, functions: int) -> dict[str, Any]:
    moments = file.count("alpha_moments_count", 1, _MOST_MOMENTS)
    count = file.count("alpha_index_basic_count", 1, moments)
    basic = file.rows("alpha_index_basic", count, [(0, functions - 1), *[(0, _MOST_DEGREE)] * 3])
    if max(sum(powers) for _, *powers in basic) > _MOST_DEGREE:
        raise file.error(file.line, f"a moment may have a rank of at most {_MOST_DEGREE}")
    count, any_moment = file.count("alpha_index_times_count", 0, _MOST_PRODUCTS), (0, moments - 1)
    ranges = [any_moment, any_moment, (-(2**31), 2**31), (len(basic), moments - 1)]
    times = file.rows("alpha_index_times", count, ranges)
    used: set[int] = set()
    levels = [0] * moments
    for a, b, _, moment in times:
        used.update((a, b))
        levels[moment] = max(levels[moment], levels[a] + 1, levels[b] + 1)
        if moment in used:
            raise file.error(file.line, f"alpha_index_times uses moment {moment} before it is complete")
    if max(levels) > _MOST_LEVELS:
        raise file.error(file.line, f"alpha_index_times may nest at most {_MOST_LEVELS} products")
    count = file.count("alpha_scalar_moments", 1, moments)
    scalars = [moment for (moment,) in file.rows("alpha_moment_mapping", count, [any_moment])]
    return {"moments": moments, "basic": basic, "times": times, "scalars": scalars}


def write(path: StrPath, values: Mapping[str, Any], form: Mapping[str, Any]) -> None:
    radial = values["radial_coeffs"]
    lines = ["MTP", "version = 1.1.0", *([f"potential_name = {form['name']}"] if form["name"] else [])]
    lines += [
        f"scaling = {values['scaling']!r}",
        f"species_count = {len(radial)}",
        f"potential_tag = {form['tag']}",
        f"radial_basis_type = {form['basis']}",
        f"\tmin_dist = {values['min_dist']!r}",
        f"\tmax_dist = {values['max_dist']!r}",
        f"\tradial_basis_size = {radial.shape[3]}",
        f"\tradial_funcs_count = {radial.shape[2]}",
        "\tradial_coeffs",
    ]
    for a, b in np.ndindex(radial.shape[:2]):
        lines.append(f"\t\t{form['types'][a]}-{form['types'][b]}")
        lines += [f"\t\t\t{_braced(row)}" for row in radial[a, b].tolist()]
    lines += [
        f"alpha_moments_count = {form['moments']}",
        f"alpha_index_basic_count = {len(form['basic'])}",
        f"alpha_index_basic = {_braced(form['basic'])}",
        f"alpha_index_times_count = {len(form['times'])}",
        f"alpha_index_times = {_braced(form['times'])}",
        f"alpha_scalar_moments = {len(form['scalars'])}",
        f"alpha_moment_mapping = {_braced(form['scalars'])}",
        *(f"{name} = {_braced(values[name].tolist())}" for name in ("species_coeffs", "moment_coeffs")),
    ]
    with replacing(path) as file:
        file.write(("\n".join(lines) + "\n").encode())


def _braced(numbers: list[Any]) -> str:
    return repr(numbers).replace("[", "{").replace("]", "}")
