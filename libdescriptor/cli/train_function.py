"""`libdescriptor.train`: the command as a function. One parser defines the options of both."""

from __future__ import annotations

import argparse
import os
import re
import signal
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.cli import train as command
from libdescriptor.cli import train_options
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.errors import Error, InputError
from libdescriptor.support.parameters import unknown_name
from libdescriptor.training.sources import Sources, listed

_OPTION = re.compile(r"(?<![\w/'-])--([a-z][a-z0-9]*(?:-[a-z]+)*)")


def train(frames: Sources, **options: Any) -> Any:
    """Fit a `NeuralPotential` to labelled frames: a list of `ase.Atoms`, the name of a file, or several.

    The options are those of `libdescriptor train`, as in `epochs=100, hidden=[32, 32], energy_key="E"`.
    `test` is like `frames`, and `descriptor` may also be a descriptor. No file is written unless `output` or
    `plot` names one, and only a fit with an `output` can be resumed. `quiet=True` prints nothing.

    With `init`, a learned model or its file, the result is a fine-tuned copy of that.
    """
    actions = {x.dest: x for x in train_options.parser()._actions if x.option_strings and x.dest != "help"}
    parsed = argparse.Namespace(structures=listed(frames), **{name: x.default for name, x in actions.items()})
    for name, value in options.items():
        if name not in actions:
            raise unknown_name(name, actions, "option")
        if value is not None:
            setattr(parsed, name, _converted(actions[name], value))
    if parsed.resume and parsed.restart:
        raise InputError("resume and restart exclude each other")
    try:
        outcome = command.run(parsed, None)
    except command.Interrupted as stop:
        if stop.number != signal.SIGINT:  # It was only put off.
            signal.raise_signal(stop.number)
        raise KeyboardInterrupt(f"{stop} Repeat the call to resume.") from None
    except Error as error:
        # Advice names the command's options.
        error.args = (_OPTION.sub(lambda found: _keyword(found, actions), str(error)),)
        raise
    for doubt in outcome.doubts:
        warnings.warn(doubt, stacklevel=2)
    return outcome.model


def _keyword(found: re.Match[str], actions: dict[str, argparse.Action]) -> str:
    if (name := found[1].replace("-", "_")) not in actions:
        return found[0]
    return f"{name}=True" if actions[name].nargs == 0 else f"{name}="


def _converted(action: argparse.Action, value: Any) -> Any:
    if action.dest == "test":
        return listed(value)
    if action.dest == "descriptor" and isinstance(value, DescriptorBase):
        return value
    if action.dest == "init" and isinstance(value, ModelCalculator):
        return value
    if action.dest == "e0" and isinstance(value, Mapping):
        return [f"{symbol}={energy}" for symbol, energy in value.items()]
    if action.nargs == 0:
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{action.dest} must be True or False, not {value!r:.80}")
        return bool(value)
    if action.nargs in ("*", "+"):
        several = np.iterable(value) and not isinstance(value, str)
        return [_word(action, item) for item in (value if several else [value])]
    return _word(action, value)


def _word(action: argparse.Action, value: Any) -> Any:
    """What the command would make of it."""
    if not callable(action.type):
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"{action.dest} must be a string, not {value!r:.80}")
        return os.fspath(value)
    try:
        return action.type(str(value))
    except argparse.ArgumentTypeError as error:
        raise InputError(f"{action.dest} {error}") from None
    except ValueError:
        kind = "a whole number" if getattr(action.type, "__name__", "") == "int" else "a number"
        raise InputError(f"{action.dest} must be {kind}, not {value!r:.80}") from None
