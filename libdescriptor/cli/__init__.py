"""The `libdescriptor` command."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

import libdescriptor

# Each command is the module of that name in this package, imported only when it runs. It defines
# `main(arguments: list[str]) -> int`, and reports a failure by raising a libdescriptor.Error.
COMMANDS = {
    "cc": "compile like clang, and resolve the calls of programs written for Enzyme",
    "describe": "compute a descriptor for every structure in a file",
    "evaluate": "compare any potential with labelled structures",
    "export": "write a potential as a KIM model, for LAMMPS and other simulators",
    "info": "show versions, the processor, the lane width and the cache",
    "relax": "take every structure in a file to its nearest minimum of the energy",
    "select": "pick the structures that a trained model is least sure of, to label them",
    "train": "fit a neural potential to energies, forces and stresses",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(prog="libdescriptor", description=libdescriptor.__doc__)
    parser.add_argument("--version", action="version", version=f"libdescriptor {libdescriptor.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1] or ["--help"]).command

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        print(f"libdescriptor {command}: warning: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning  # A line of our source means nothing to the user.
            status = importlib.import_module(f"{__name__}.{command}").main(arguments[1:])
        sys.stdout.flush()
        return status
    except libdescriptor.Error as error:
        print(f"libdescriptor {command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"libdescriptor {command}: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python flushes once more on exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
