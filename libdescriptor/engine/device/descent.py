"""Relaxing many structures at once, with all their data on a device. descent.cpp has the minimiser."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from libdescriptor.compiler.kernels.request import Request
from libdescriptor.engine import _runtime
from libdescriptor.engine.device.base import kernels_in
from libdescriptor.engine.device.lists import DeviceList
from libdescriptor.engine.device.neighbors import require_finite
from libdescriptor.engine.device.terms import evaluate
from libdescriptor.engine.model import Model
from libdescriptor.engine.relax import CELL, EVALUATED, STEPS, Goal, Joined
from libdescriptor.engine.results import Found
from libdescriptor.errors import Error, InputError, KernelError

Members = NDArray[np.intp]

_SKIN = 0.5  # As in src/relax.cpp.
_WORTH_KEEPING = 0.75  # Finished structures stay in the list until the others are only this much of it.
_ROWS_A_THREAD, _SMALLEST_TEAM = 16, 32
# As in descent.cpp.
_HEAD = 7
_WALK = np.dtype(
    [(name, "i8") for name in ("atom", "row", "slots", "history", "table", "atoms", "is_free")]
    + [("pressure", "f8"), ("cell", "f8", (3, 3)), ("span", "f8", (3, 3)), ("rest", "u1", 184)]
)


def bytes_for(atoms: int) -> int:
    """About what the minimiser holds for one structure."""
    slots = _runtime.memory_depth(3 * atoms) + 1
    return 8 * ((2 * slots + 9) * 3 * (atoms + 3) + slots * (_HEAD + 2 * slots))


class Descent:
    """It leaves its results in the arrays of `joined`, as the runtime does."""

    def __init__(self, model: Model, request: Request, joined: Joined, goal: Goal) -> None:
        self._terms, self._request = [kernel.on_device for kernel in model.kernels], request
        self._model, self._joined, self._device = model, joined, self._terms[0].device
        self._errors: dict[int, Error] = {}
        self._species: dict[int, Any] = {}
        device, sizes = self._device, joined.sizes.astype(np.int64)
        walks, rows = np.zeros(len(sizes), _WALK), sizes + 3
        walks["atoms"], walks["atom"], walks["row"] = sizes, _starts(sizes), _starts(rows)
        walks["is_free"], walks["pressure"] = goal.cell & (sizes > 0) & joined.pbc.any(axis=1), goal.pressure
        walks["cell"] = joined.totals[:, CELL].reshape(-1, 3, 3)
        for k, walk in enumerate(walks):
            walk["slots"] = _runtime.memory_depth(3 * sizes[k] + 9 * walk["is_free"]) + 1
            try:
                _runtime.check_pressure(goal.pressure, joined.pbc[k])
                numbers = joined.numbers[walk["atom"] :][: sizes[k]].astype(np.int32)
                self._species[k] = model.elements.species(numbers, joined.sizes[k : k + 1])
                if walk["is_free"]:
                    walk["span"] = _runtime.periodic_span(walk["cell"], joined.pbc[k])
            except InputError as error:
                self._errors[k] = error
        self._slots = slots = walks["slots"]
        history, tables = 6 * rows * slots, slots * (_HEAD + 2 * slots)
        walks["history"], walks["table"] = _starts(history), _starts(tables)
        x = np.insert(joined.positions, np.repeat(np.cumsum(sizes), 3), 0.0, axis=0)
        self._arrays: dict[str, Any] = {
            **{name: device.zeros(x.shape) for name in ("x_there", "gradient", "gradient_there", "step")},
            **{name: device.upload(getattr(joined, name)) for name in ("positions", "forces", "totals")},
            "x": device.upload(x),
            "fixed": device.upload(joined.fixed, np.uint8),
            "walks": device.upload(walks.view(np.uint8), np.uint8),
            "history": device.empty(history.sum()),
            "tables": device.empty(tables.sum()),
            "fmax": goal.fmax,
            "most_steps": goal.steps,
            "patience": goal.patience,
        }
        self._launch("set_out", len(sizes), {})

    def run(self) -> dict[int, Error]:
        """The errors, by the numbers of their structures."""
        joined = self._joined
        going = np.array([k for k in range(len(joined.sizes)) if k not in self._errors], np.intp)
        while len(going):
            going = self._advance(going, _WORTH_KEEPING)
        for name in ("positions", "forces", "totals"):
            getattr(joined, name)[:] = self._device.download(self._arrays[name])
        for k in self._errors:  # The step that failed counts too.
            joined.totals[k, STEPS] += joined.totals[k, EVALUATED]
        return self._errors

    def _advance(self, members: Members, share: float) -> Members:
        """Take steps on one list, until at most this share of its atoms go on. Return their structures."""
        sizes, going = self._joined.sizes[members], np.ones(len(members), bool)
        species = np.concatenate([self._species[k] for k in members])
        pbc = self._joined.pbc[members].astype(np.int32)
        listed = DeviceList(self._device, species, pbc, sizes, _SKIN, self._model.max_neighbors)
        own = self._teams(members)
        while not isinstance(found := self._try(listed, own), Error):
            going = self._judge(found, own)
            if (sizes + 1) @ going <= share * (sizes + 1).sum():
                return members[going]
        if len(members) == 1:
            self._errors[int(members[0])] = found
            return members[:0]
        # The step changed nothing. Each half takes it again, until a structure at fault is alone.
        del listed, own
        halves = [half for half in np.array_split(members[going], 2) if len(half)]
        return np.concatenate([self._advance(half, 1.0) for half in halves])

    def _teams(self, members: Members) -> dict[str, Any]:
        sizes, device = self._joined.sizes[members], self._device
        teams = np.maximum(np.minimum(sizes + 3, _SMALLEST_TEAM), sizes // _ROWS_A_THREAD)
        mates = np.repeat(np.column_stack([members, -_starts(teams), teams, _starts(sizes)]), teams, axis=0)
        mates[:, 1] += np.arange(len(mates))
        return {
            "members": device.upload(members, np.int32),
            "mates": device.upload(mates.astype(np.int32).view(np.uint8), np.uint8),
            "teams": len(mates),
            "slots": int(self._slots[members].max()),
            "cells": device.empty((len(members), 3, 3)),
            "trial": device.empty((int(sizes.sum()), 3)),
            "ended": device.empty(len(members), np.int32),
        }

    def _try(self, listed: DeviceList, own: dict[str, Any]) -> Found | Error:
        """The forces at the next place of each structure."""
        try:
            self._launch("aim", listed.structures, own)
            self._launch("shape", own["teams"], own)
            listed.move(own["trial"], own["cells"])
            require_finite(found := evaluate(self._terms, self._request, listed, sign=-1.0), self._terms)
        except (InputError, KernelError) as error:
            return copy.copy(error)  # With no traceback, which would hold the device's memory.
        return found

    def _judge(self, found: Found, own: dict[str, Any]) -> NDArray[np.bool_]:
        """Which structures go on?"""
        count, teams = own["members"].shape[0], own["teams"]
        own = own | {"found": found.gradient, "sums": found.sums, "virials": found.strain_gradient}
        for name, threads in (
            ("read_forces", teams),
            ("judge", count),
            ("accept", teams),
            ("multiply", teams * own["slots"]),
            ("propose", count),
            ("combine", teams),
            ("open_line", count),
        ):
            self._launch(name, threads, own)
        return self._device.download(own["ended"]) == 0

    def _launch(self, name: str, threads: int, own: dict[str, Any]) -> None:
        self._device.launch(kernels_in("descent.cpp"), name, threads, **self._arrays | own)


def _starts(counts: NDArray[Any]) -> NDArray[Any]:
    return np.cumsum(counts) - counts
