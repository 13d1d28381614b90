"""Our values and gradients against the peers' times."""

from __future__ import annotations

import argparse
import itertools

import numpy as np
from ase import Atoms

from benchmarks.common.peers import optional
from benchmarks.common.report import Target, bar_chart, print_times
from benchmarks.common.timing import Timer, interleave, repeated
from benchmarks.descriptors.cases import CASES
from benchmarks.si64.silicon import crystal, frames
from libdescriptor.descriptors.base import DescriptorBase

BOTH, COMPUTE, VJP = "libdescriptor, compute + vjp", "libdescriptor, compute", "libdescriptor, vjp"


def measure(options: argparse.Namespace) -> list[Target]:
    atoms = crystal(4)
    targets, panels = [], {}
    for name, case in CASES.items():
        descriptor = case.make()
        timers = _ours(descriptor, atoms)
        timers |= {f"{BOTH}, {how}": _ours(make(), atoms)[BOTH] for how, make in case.variants.items()}
        for peer, timer in case.peers.items():
            with optional():
                timers[peer] = timer(descriptor, atoms)
        times = {code: seconds / len(atoms) for code, seconds in interleave(timers).items()}
        print_times(f"{name}, per atom", times, BOTH)
        if case.peers.keys() <= times.keys():
            lead = min(times[peer] for peer in case.peers) / times[BOTH]
            targets.append(Target(f"{name}: times faster than the fastest peer", lead, case.floor, case.goal))
        targets.append(Target(f"{name}: vjp against compute", times[VJP] / times[COMPUTE], 4, 2))
        panels[name] = times
    if options.chart:
        with optional():
            title = "Descriptors of 512 silicon atoms: time per atom, on one thread"
            ours = [code for times in panels.values() for code in times if code.startswith("libdescriptor")]
            bar_chart(options.chart, title, panels, ours)
    return targets


def _ours(descriptor: DescriptorBase, atoms: Atoms) -> dict[str, Timer]:
    """Each timed round gets new positions, so it must search for neighbours: once, for compute + vjp."""
    moving = itertools.cycle([Atoms(atoms.numbers, x, cell=atoms.cell, pbc=True) for x in frames(atoms)])
    cotangent = np.random.default_rng(0).normal(size=(len(atoms), descriptor.width))

    def both() -> None:
        descriptor.compute(structure := next(moving))
        descriptor.vjp(structure, cotangent)

    return {
        BOTH: repeated(both),
        COMPUTE: repeated(lambda: descriptor.compute(next(moving))),
        VJP: repeated(lambda: descriptor.vjp(next(moving), cotangent)),
    }
