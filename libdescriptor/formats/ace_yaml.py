"""The YAML layout of an ACE potential: `.yace`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from libdescriptor.formats.ace_entries import Entries
from libdescriptor.formats.text import TextFile

_DEEPEST = 16
_PLAIN = re.compile(r"[\w.+][\w.+-]*|-[0-9.][\w.+-]*", re.ASCII)


def parse(file: TextFile) -> Entries:
    """PyYAML's own constructor takes no list as a key, reads the element No as False, and forgets lines."""
    events = yaml.parse("\n".join(file.lines), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    try:
        first = next((event for event in events if isinstance(event, yaml.NodeEvent)), None)
        top = first and _value(file, first, events, {}, 0)
        if extra := next((event for event in events if isinstance(event, yaml.NodeEvent)), None):
            raise file.error(_line(extra), "a second YAML document starts here")
    except yaml.MarkedYAMLError as error:
        line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(file.lines))
        raise file.error(line, f"the YAML is broken or cut short: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = "\n".join(file.lines).encode()[: error.position].count(b"\n") + 1
        raise file.error(line, f"the YAML is broken: {error.reason}") from None
    if not isinstance(top, Entries):
        raise file.error(1, "this is no ACE potential: it has neither `elements:` nor `nelements=`")
    top.line = len(file.lines)
    return top


def _line(event: Any) -> int:
    return event.start_mark.line + 1


def _value(file: TextFile, event: Any, events: Iterator[Any], anchors: dict[str, Any], depth: int) -> Any:
    if depth > _DEEPEST:
        raise file.error(_line(event), "the YAML is nested too deeply")
    value: Any
    if isinstance(event, yaml.ScalarEvent):
        value = event.value
    elif isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise file.error(_line(event), f"the YAML has no anchor {event.anchor!r:.40}")
        return anchors[event.anchor]
    elif isinstance(event, yaml.SequenceStartEvent):
        value = []
        while not isinstance(item := next(events), yaml.SequenceEndEvent):
            value.append(_value(file, item, events, anchors, depth + 1))
    else:
        value = Entries(file, _line(event))
        while not isinstance(item := next(events), yaml.MappingEndEvent):
            key = _value(file, item, events, anchors, depth + 1)
            if not isinstance(key, str) and not (
                isinstance(key, list) and all(isinstance(x, str) for x in key)
            ):
                raise file.error(_line(item), "expected a name, or a pair such as [0, 1]")
            inner = _value(file, next(events), events, anchors, depth + 1)
            value.put(key if isinstance(key, str) else tuple(key), inner, _line(item))
    if event.anchor:
        anchors[event.anchor] = value
    return value


def others(top: Entries, known: set[str]) -> list[str]:
    """The lines of the entries that LAMMPS passes over, and the comments."""
    starts, lines = sorted(top.lines.values()), top.file.lines
    kept = [line for line in lines if line.startswith("#")]
    for name in [name for name in top.values if name not in known and starts.count(top.lines[name]) == 1]:
        end = next((start - 1 for start in starts if start > top.lines[name]), len(lines))
        kept[:0] = [line for line in lines[top.lines[name] - 1 : end] if not line.startswith(("#", "..."))]
    return kept


def text(model: Mapping[str, Any]) -> str:
    lines = [f"{name}: {_flow(model[name])}" for name in ("elements", "E0", "deltaSplineBins")]
    lines += ["embeddings:", *(f"  {a}: {_flow(x)}" for a, x in enumerate(model["embeddings"]))]
    lines += ["bonds:", *(f"  {key}: {_flow(bond)}" for key, bond in _by_pair(model["bonds"]).items())]
    if "lmax" in model:
        lines.append(f"lmax: {model['lmax']}")
    for name in filter(model.__contains__, ("polypairpot", "reppot")):
        lines += [f"{name}:", *(f"  {k}: {_flow(x)}" for k, x in model[name].items() if k != "coefficients")]
        pairs = _by_pair(model[name]["coefficients"])
        lines += ["  coefficients:", *(f"    {key}: {_flow(x)}" for key, x in pairs.items())]
    lines.append("functions:")
    for a, functions in enumerate(model["functions"]):
        lines.append(f"  {a}:" if functions else f"  {a}: []")
        for function in functions:
            rank, densities = len(function["ns"]), model["embeddings"][a]["ndensity"]
            counts = {"rank": rank, "ndensity": densities, "num_ms_combs": len(function["ms_combs"]) // rank}
            lines.append(f"    - {_flow({'mu0': a, **counts, **function})}")
    return "\n".join([*lines, *model["notes"]]) + "\n"


def _by_pair(matrix: list[list[Any]]) -> dict[str, Any]:
    return {f"[{a}, {b}]": entry for a, row in enumerate(matrix) for b, entry in enumerate(row)}


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_flow(x)}" for name, x in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return value if isinstance(value, str) and _PLAIN.fullmatch(value) else json.dumps(value)
