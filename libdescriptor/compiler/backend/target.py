"""The processors that we emit code for. Light to import: a warm start needs no LLVM."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cache

from libdescriptor.errors import InputError

WIDTHS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Target:
    """`width` is the number of lanes, in doubles. `features` is in LLVM's spelling.

    A `cpu` of "native" stands for this machine's own, which only LLVM can name. Its `features`
    then list just those that the passes ask about.
    """

    name: str
    triple: str
    cpu: str
    features: str
    width: int
    is_forced: bool = False  # Whether the width was asked for, so that no kernel may choose another.

    def has(self, feature: str) -> bool:
        return "+" + feature in self.features.split(",")

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def is_device(self) -> bool:
        """Whether each centre has a thread of a GPU, or of its emulation, and not a lane."""
        return self.architecture == "nvptx64"

    @property
    def has_fma(self) -> bool:
        return self.architecture == "aarch64" or self.has("fma")

    @property
    def has_avx512(self) -> bool:
        return self.has("avx512f")

    @property
    def has_avx2(self) -> bool:
        return self.has("avx2")

    @property
    def has_rounding(self) -> bool:
        """Whether `floor` and its like are instructions."""
        return self.architecture != "x86_64" or self.has("sse4.1")

    def with_width(self, width: int) -> Target:
        return replace(self, width=width, is_forced=True)


def _features(names: str) -> str:
    return ",".join("+" + name for name in names.split())


_X86 = "x86_64-unknown-linux-gnu"
_V1 = "sse2"
_V2 = _V1 + " sse3 ssse3 sse4.1 sse4.2 popcnt cx16 sahf"
_V3 = _V2 + " avx avx2 fma bmi bmi2 f16c lzcnt movbe xsave"
_V4 = _V3 + " avx512f avx512bw avx512cd avx512dq avx512vl"

# Within an architecture, from the most portable to the fastest.
TARGETS = {
    target.name: target
    for target in (
        Target("x86-64", _X86, "x86-64", _features(_V1), 2),
        Target("x86-64-v2", _X86, "x86-64-v2", _features(_V2), 2),
        Target("x86-64-v3", _X86, "x86-64-v3", _features(_V3), 4),
        Target("x86-64-v4", _X86, "x86-64-v4", _features(_V4), 8),
        Target("aarch64", "aarch64-unknown-linux-gnu", "generic", _features("neon"), 2),
    )
}
DEVICE = Target("device", "nvptx64-nvidia-cuda", "sm_80", "+fma", 1)
ALIASES = {"sse2": "x86-64", "avx2": "x86-64-v3", "avx512": "x86-64-v4", "arm64": "aarch64"}

# Linux's names for features, where they differ from LLVM's.
_LLVM_NAMES = {
    "pni": "sse3",
    "sse4_1": "sse4.1",
    "sse4_2": "sse4.2",
    "lahf_lm": "sahf",
    "bmi1": "bmi",
    "abm": "lzcnt",
    "asimd": "neon",
}
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part", "cpu", "isa")


def named_target(name: str) -> Target:
    key = name.strip().lower().replace("_", "-")
    if key == "native":
        return _native()
    if ALIASES.get(key, key) not in TARGETS:
        raise InputError(f"unknown target {name!r}: choose from {', '.join(['native', *TARGETS, *ALIASES])}")
    return TARGETS[ALIASES.get(key, key)]


def host_target() -> Target:
    """This machine, unless LIBDESCRIPTOR_TARGET or LIBDESCRIPTOR_WIDTH say otherwise."""
    try:
        target = named_target(os.environ.get("LIBDESCRIPTOR_TARGET", "").strip() or "native")
    except InputError as error:
        raise InputError(f"LIBDESCRIPTOR_TARGET: {error}") from None
    width = os.environ.get("LIBDESCRIPTOR_WIDTH", "").strip()
    if not width:
        return target
    if width not in map(str, WIDTHS):
        raise InputError(f"LIBDESCRIPTOR_WIDTH must be 1, 2, 4 or 8, not {width!r}")
    return target.with_width(int(width))


def missing_features(target: Target) -> list[str]:
    """What this machine lacks to run a target's code."""
    if target.architecture != _architecture():
        return [f"the {target.architecture} instruction set"]
    return [f[1:] for f in target.features.split(",") if f and f[1:] not in _processor()[1]]


def require_runnable(target: Target) -> None:
    if missing := missing_features(target):
        raise InputError(
            f"this processor cannot run code for {target.name}: it lacks {', '.join(missing)}\n"
            "fix: unset LIBDESCRIPTOR_TARGET, or choose an older target"
        )


def fingerprint(target: Target) -> str:
    """Text that differs wherever two targets' machine code may, also across machines."""
    model, features = _processor() if target.cpu == "native" else ("", frozenset[str]())
    return " ".join([repr(target), model, *sorted(features)])


def _architecture() -> str:
    machine = os.uname().machine
    return {"arm64": "aarch64", "amd64": "x86_64", "ppc64le": "powerpc64le"}.get(machine, machine)


@cache
def _native() -> Target:
    runnable = [target for target in TARGETS.values() if not missing_features(target)]
    if not runnable:
        return Target("native", f"{_architecture()}-unknown-linux-gnu", "native", "", 2)
    return replace(runnable[-1], name="native", cpu="native")


@cache
def _processor() -> tuple[str, frozenset[str]]:
    """The model of this machine's processor, and its features."""
    fields: dict[str, str] = {}
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
            for line in file:
                if not line.strip():  # The other processors are slow to read, and the same.
                    break
                key, _, value = line.partition(":")
                fields[key.strip()] = value.strip()
    except OSError:
        pass
    if flags := fields.get("flags") or fields.get("Features"):
        model = "/".join(fields.get(key, "") for key in _CPU_FIELDS)
        return model, frozenset(_LLVM_NAMES.get(flag, flag) for flag in flags.split())

    from llvmlite import binding

    present = frozenset(name for name, on in binding.get_host_cpu_features().items() if on)
    return binding.get_host_cpu_name(), present
