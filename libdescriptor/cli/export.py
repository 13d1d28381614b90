"""`libdescriptor export`: from a potential's files to a KIM model."""

from __future__ import annotations

import argparse
import shlex

from libdescriptor.cli import COMMANDS
from libdescriptor.cli.models import add_model_options, model_from


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("libdescriptor export", description=COMMANDS["export"])
    add_model_options(parser)
    parser.add_argument("-o", "--output", metavar="FOLDER", help="default: the model's name")
    parser.add_argument("--name", help="letters, digits and underscores (default: the folder's name)")
    options = parser.parse_args(arguments)
    if options.output is None and options.name is None:
        parser.error("give the model's --name, or its folder with -o")

    calculator = model_from(options)
    folder = calculator.export(options.name if options.output is None else options.output, options.name)
    path = shlex.quote(str(folder.absolute()))
    # KIM's tool splits a path at its spaces, and looks online for the pieces. Without --force it reports
    # success, but keeps an earlier model of this name.
    print(f"Wrote {folder}, a model of {' '.join(calculator.species)}. To install and try it:")
    print(f"  (cd {path} && kim-api-collections-management install --force user .)")
    print(f"  lmp -in {path}/in.lammps")
    return 0
