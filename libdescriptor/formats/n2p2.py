"""The folder of an n2p2 potential: input.nn, scaling.data, and a file of weights for each element."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ase.data import atomic_numbers

from libdescriptor.formats.elements import Elements, choose_labels
from libdescriptor.formats.n2p2_settings import Settings, words_of
from libdescriptor.formats.text import StrPath, TextFile
from libdescriptor.support.arrays import Floats
from libdescriptor.support.output import checked_path, replacing, writing

SETTINGS_FILE, _SCALING_FILE = "input.nn", "scaling.data"

_OWN_KEYWORDS = {"number_of_elements", "symfunction_short", "global_hidden_layers_short", "cutoff_type"}
_SCALE, _CENTER = "scale_symmetry_functions", "center_symmetry_functions"
_SIGMA = "scale_symmetry_functions_sigma"


class N2p2Model(NamedTuple):
    """`values` are the weights and energy offsets, and `settings` holds the rest of the files as plain data.

    Its "networks" give each chosen element's `functions`, the `scale` and `shift` that make them inputs,
    the `sizes` of all layers, and the `activations`.
    """

    labels: dict[str, str]
    values: dict[str, Any]
    settings: dict[str, Any]


def recognises(lines: Sequence[str]) -> bool:
    """Whether these lines begin an input.nn."""
    return any(words[0] in _OWN_KEYWORDS for words in map(words_of, lines) if words)


def read_n2p2(path: StrPath, elements: Elements = None) -> N2p2Model:
    """`path` is the folder, or its input.nn under any name."""
    path = checked_path(path)
    file = TextFile(path / SETTINGS_FILE if os.path.isdir(path) else path, "n2p2")
    keywords, folder = Settings(file), file.path.parent
    chosen, functions = choose_labels(keywords.labels, elements, file.path), keywords.functions()
    mean_energy, conv_energy = keywords.normalisation()
    cutoff_type, cutoff_alpha = keywords.cutoff_function()

    texts = {SETTINGS_FILE: file.lines}  # Of the files that `write_n2p2` does not make anew.
    scaling = None
    if any(map(keywords.has, (_SCALE, _CENTER, _SIGMA))) or os.path.exists(folder / _SCALING_FILE):
        scaling = TextFile(folder / _SCALING_FILE, "n2p2")
        texts[_SCALING_FILE] = scaling.lines
    scales = _scales(keywords, scaling, {label: len(own) for label, own in functions.items()})

    values: dict[str, Any] = {}
    networks = {}
    for label in keywords.labels:
        activations, weights = keywords.activations(label), TextFile(folder / _weights_file(label), "n2p2")
        readings = [[len(functions[label]), *hidden, 1] for hidden in keywords.hidden_layers(label)]
        sizes, layers = _layers(weights, readings)
        if label not in chosen.values():
            texts[_weights_file(label)] = weights.lines
            continue
        for i, layer in enumerate(layers):
            values |= {f"{label}.w{i}": layer[:-1].T, f"{label}.b{i}": layer[-1]}
        values[f"{label}.atom_energy"] = keywords.atom_energy(label)
        networks[label] = {
            "functions": [tuple(function) for function in functions[label]],
            "scale": scales[label][0],
            "shift": scales[label][1],
            "sizes": sizes,
            "activations": activations,
        }
    settings = {
        "labels": list(chosen.values()),
        "networks": networks,
        "cutoff_type": cutoff_type,
        "cutoff_alpha": cutoff_alpha,
        "normalize_nodes": keywords.has("normalize_nodes"),
        "mean_energy": mean_energy,
        "conv_energy": conv_energy,
        "texts": {name: "\n".join([*lines, ""]) for name, lines in texts.items()},
    }
    return N2p2Model(chosen, values, settings)


def write_n2p2(path: StrPath, values: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """`path` is the folder, which is made if need be, or the name of its input.nn, which ends in .nn."""
    path, texts = checked_path(path), dict(settings["texts"])
    for label, network in settings["networks"].items():
        texts[SETTINGS_FILE] = _with_atom_energy(texts[SETTINGS_FILE], label, values[f"{label}.atom_energy"])
        connections = _connections(values, label, len(network["activations"]))
        texts[_weights_file(label)] = "".join(
            f"{value:24.16E} {kind} {index:9d} {' '.join(f'{x:5d}' for x in place)}\n"
            for index, (value, kind, *place) in enumerate(connections, 1)
        )
    if path.suffix == ".nn" and not os.path.isdir(path):
        texts[path.name], path = texts.pop(SETTINGS_FILE), path.parent
    with writing(path):
        path.mkdir(exist_ok=True)
    with contextlib.ExitStack() as files:  # No file is replaced until all are written.
        for name, text in texts.items():
            file = files.enter_context(replacing(path / name))
            file.write(text.encode())
            file.flush()


def _weights_file(label: str) -> str:
    return f"weights.{atomic_numbers[label]:03d}.data"


def _layers(file: TextFile, readings: Sequence[list[int]]) -> tuple[list[int], list[Floats]]:
    """The sizes that fit the file, and its layers. Each has a row for each input, and then its biases."""

    def counts(sizes: Sequence[int]) -> list[int]:
        return [(inputs + 1) * outputs for inputs, outputs in itertools.pairwise(sizes)]

    lines = list(iter(file.next, None))
    sizes = next((sizes for sizes in readings if sum(counts(sizes)) == len(lines)), readings[0])
    count, shape = sum(counts(sizes)), "-".join(map(str, sizes))
    if len(lines) < count:
        file.expect(f"number {len(lines) + 1} of the {count} of a {shape} network")
    if len(lines) > count:
        raise file.error(
            lines[count].number, f"the file goes on after the {count} numbers of a {shape} network"
        )
    if len(lines[-1].words) == 1 < len(lines[0].words):
        raise file.error(lines[-1].number, "the file ends in the middle of this line")
    if len(lines[-1].words) == 1:
        file.refuse_cut_row()
    numbers = np.array([file.number(line.number, line.words[0], "a weight") for line in lines])
    blocks = np.split(numbers, np.cumsum(counts(sizes)))
    return sizes, [block.reshape(-1, outputs) for block, outputs in zip(blocks, sizes[1:], strict=False)]


def _scales(
    keywords: Settings, file: TextFile | None, widths: Mapping[str, int]
) -> dict[str, tuple[list[float], list[float]]]:
    """For each element, the factor on each function, and what is then added."""
    by_range, centred, by_sigma = map(keywords.has, (_SCALE, _CENTER, _SIGMA))
    if file is None or not (by_range or centred or by_sigma):
        return {label: ([1.0] * width, [0.0] * width) for label, width in widths.items()}
    low, high = 0.0, 1.0
    if by_range or by_sigma:
        low, high = keywords.number("scale_min_short"), keywords.number("scale_max_short")
    names = ("minimum", "maximum", "mean", "sigma")[: 3 + by_sigma]
    found: dict[str, tuple[list[float], list[float]]] = {label: ([], []) for label in widths}
    for element, label in enumerate(widths, 1):
        for index in range(1, widths[label] + 1):
            what = f"function {index} of {label}"
            number, words = file.expect(what)
            if len(words) < 2 + len(names):
                raise file.error(number, f"expected two indices and the {', '.join(names)} of {what}")
            if [file.number(number, word, "an index") for word in words[:2]] != [element, index]:
                raise file.error(number, f"expected {what}, with the indices {element} {index}")
            least, most, mean, *sigma = map(file.number, itertools.repeat(number), words[2:], names)
            spread = sigma[0] if by_sigma else most - least if by_range else 1.0
            if abs(spread) < 1e-300:
                raise file.error(number, f"{what} never varied in training, so it can't be scaled")
            scale = (high - low) / spread
            found[label][0].append(scale)
            found[label][1].append(low - scale * (mean if centred or by_sigma else least))
    file.refuse_cut_row()
    extra = file.next()
    if extra and len(extra.words) == 2:  # RuNNer ends with the range of the energies.
        extra = file.next()
    if extra:
        raise file.error(extra.number, f"the file goes on after the functions that {SETTINGS_FILE} defines")
    return found


def _connections(values: Mapping[str, Any], label: str, layers: int) -> Iterator[tuple[Any, ...]]:
    """Each weight and bias in the file's order, with n2p2's letter for it and the nodes that it joins."""
    for layer in range(layers):
        for (start, end), weight in np.ndenumerate(values[f"{label}.w{layer}"].T):
            yield weight, "a", layer, start + 1, layer + 1, end + 1
        for node, bias in enumerate(values[f"{label}.b{layer}"], 1):
            yield bias, "b", layer + 1, node


def _with_atom_energy(text: str, label: str, energy: float) -> str:
    lines, new = text.removesuffix("\n").split("\n"), f"atom_energy {label} {energy!r}"
    own = [i for i, line in enumerate(lines) if words_of(line)[:2] == ["atom_energy", label]]
    if own:
        old = words_of(lines[own[-1]])[2]
        if float(old.lower().replace("d", "e")) != energy:
            lines[own[-1]] = lines[own[-1]].replace(old, repr(energy), 1)
    elif energy:
        lines.append(new)
    return "\n".join([*lines, ""])
