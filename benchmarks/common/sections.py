"""A benchmark that is made of sections, each of which gives some targets."""

from __future__ import annotations

import argparse
import importlib
import os
from collections.abc import Mapping

from benchmarks.common.peers import optional, use_one_thread
from benchmarks.common.report import machine, print_verdicts


def parser_for(package: str, description: str, sections: Mapping[str, str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {package}", description=description)
    parser.add_argument("--only", nargs="+", choices=sections, help="run just these sections")
    return parser


def run(package: str, sections: Mapping[str, str], options: argparse.Namespace) -> None:
    """A section is "module.function", imported only now: NumPy must see the thread counts first."""
    use_one_thread()
    print(machine())
    if (load := os.getloadavg()[0]) > 1:
        print(f"The load average is {load:.1f}: on a busy machine, long calls and threads come out too slow.")
    targets = []
    for section in options.only or sections:
        module, function = sections[section].split(".")
        with optional():
            targets += getattr(importlib.import_module(f"{package}.{module}"), function)(options)
    if targets:
        print_verdicts("Targets", targets)
