"""What the kernel compiler takes and gives. Light to import: a warm start needs no LLVM."""

from __future__ import annotations

from dataclasses import dataclass

# The fields of LdGang in src/kernel_abi.h, eight bytes each.
GANG_FIELDS = (
    "lanes",
    "center",
    "lockstep",
    "n",
    "r",
    "species",
    "parameters",
    "r_dot",
    "parameters_dot",
    "out_bar",
    "out_bar_dot",
    "r_dash",
    "out",
    "out_dot",
    "r_bar",
    "r_bar_dot",
    "parameters_bar",
    "parameters_bar_dot",
    "arena",
    "arena_size",
    "interrupted",
    "caller",
)
MOST_NEIGHBOURS = 1 << 28  # Of one atom, as in src/kernel_abi.h.


@dataclass(frozen=True)
class KernelSource:
    """A kernel's text and its bound shapes. It holds no path that must still exist.

    The text defines `energy` or `describe`, and perhaps `prepare`. A `prepare` whose output is not
    as long as its input also defines `extern "C" const int derived_size`. It may define
    `cutoffs(parameters, reach)`, which sets reach[centre][neighbour]. The macros LD_SPECIES,
    LD_OUTPUTS and LD_PARAMETERS hold the three counts, and `macros` adds more. `headers` maps the
    names of local headers, relative to the source, to their text: generated tables go there too.

    `frozen` lists (start, stop) for each run of parameters that are constants to differentiation: their
    gradient is 0, and their tangent has no effect. Their values can still change with no compile.
    `same` pairs a frozen parameter with another that it usually equals, and `whole` with its usual whole
    value. They only make the kernel faster for as long as they hold.

    The first `unprepared` parameters reach the kernel as they are. `prepare` sees and makes only the rest.
    """

    name: str  # The file's name in messages.
    text: str
    entry: str  # "energy" or "describe"
    species: int
    outputs: int
    parameters: int  # The cutoff included.
    macros: tuple[tuple[str, str], ...] = ()
    headers: tuple[tuple[str, str], ...] = ()
    frozen: tuple[tuple[int, int], ...] = ()
    same: tuple[tuple[int, int], ...] = ()
    whole: tuple[tuple[int, int], ...] = ()
    unprepared: int = 0


@dataclass(frozen=True)
class KernelInfo:
    """What a caller needs to know of compiled code."""

    symbol: str
    width: int
    parameter_lanes: int
    derived_size: int | None  # None where the source has no `prepare`.
    failures: tuple[str, ...]  # Messages, with file and line, for the statuses from LD_FAILED on.
    explanation: str
    kinds: tuple[str, ...] = ()  # The `kind` of each failure's KernelError.
    is_ordered: bool = False  # Whether it runs faster with near neighbours first.
    is_mixed: bool = False  # If so, its `parameters` must be followed by the same numbers as floats.
