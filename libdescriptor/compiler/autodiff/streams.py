"""An active value may be printed, but must not come back from a file, a string or a library."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import IntEnum

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.calls import is_harmless
from libdescriptor.compiler.analysis.pointers import Region
from libdescriptor.compiler.autodiff.guards import Guards, check
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import cast
from libdescriptor.compiler.ir.nodes import I32, I64, PTR, Op, Symbol, Value, const, number
from libdescriptor.compiler.ir.rewrite import operands


class Channel(IntEnum):
    """As in guards.c."""

    STDIO = 0
    DESCRIPTOR = 1
    SOME_FILE = 2
    TEXT = 3
    LIBRARY = 4


# The position of the FILE* or the descriptor. A name's leading underscores and its variants are dropped.
_WRITERS = {"fwrite": -1, "fputs": -1, "fputc": -1, "putc": -1, "fprintf": 0, "vfprintf": 0}
_WRITERS |= {"write": 0, "dprintf": 0, "vdprintf": 0}
_READERS = {"fread": -1, "fgets": -1, "getline": -1, "getdelim": -1, "mmap": 4}
_READERS |= dict.fromkeys(["fscanf", "vfscanf", "fgetc", "getc", "read", "pread", "readv", "recv"], 0)
_VARIANTS = re.compile(r"^_*(isoc\d\d_|IO_)?|(64)?(_unlocked)?(_chk)?$")
_PRINTERS = re.compile(r"v?printf$|puts$|putchar$|perror$|assert_fail$")
_FORMATTERS = re.compile(r"v?sn?printf$|Z.*to_x?string")
_PARSERS = re.compile(r"strto(d|f|ld)(_l)?$|atof$|v?sscanf$|ZNSt(3__1)?\d*sto(d|f|ld)|Z.*from_chars")
_OUTPUT_STREAM = re.compile(r"ZN?K?(So|St.*(basic_ostream|ostream_insert)|Stls|St3__1ls)")
_INPUT_STREAM = re.compile(
    r"ZN?K?(Si|St.*basic_istream|Strs|St3__1rs|St7getline)(?!.*[CD][012]E)|FortranAioInput"
)
_FILE_STREAM = re.compile(r"basic_(o?fstream|filebuf)")
_TERMINALS = re.compile(r"_ZN?St(3__1)?\d(w?cout|w?cerr|w?clog)E?$")
_COMMANDS = re.compile(r"(system|popen|pclose|posix_spawnp?|waitpid|wait)$")
_MESSAGE = (
    "reads back an active value that was written to a file, a stream or a string, where its derivative "
    "is lost: keep the value in memory, or read before writing"
)


def _name(call: Op) -> str:
    return _VARIANTS.sub("", call.args[0].name)


def _handle(call: Op, position: int) -> tuple[Channel, Value]:
    handle = call.args[1:][position]
    if handle.type == PTR:
        return Channel.STDIO, cast("ptrtoint", handle, I64)
    return Channel.DESCRIPTOR, cast("sext", handle, I64)


def guard_streams(guards: Guards) -> None:
    activity = guards.activity
    calls = [
        op
        for op in activity.walk()
        if op.name == "call"
        and isinstance(op.args[0], Symbol)
        and not op.attrs.keys() & {"inactive", "aside", "custom", "library"}
        and not activity.callees(op)
    ]
    leaks = _Leaks(activity, calls)
    readers = [(op, channel) for op in calls for channel in leaks.sources(op)] if leaks.found else []
    for op, channel, needs in leaks.found if readers else ():
        with guards.before(op):
            kind, handle = _handle(op, _WRITERS[_name(op)]) if channel is None else (channel, const(I64, 0))
            check("write", [const(I32, kind), handle, const(I32, needs)])
    for op, channel in readers:
        with guards.before(op):
            kind, handle = _handle(op, _READERS[_name(op)]) if channel is None else (channel, const(I64, 0))
            check("read", [const(I32, kind), handle, guards.message(op, _MESSAGE)])


class _Leaks:
    """`found` has each call that may hand on an active value, where to, and whether only after another has.

    A channel of None is the call's own file. `text` is the memory in which such a value may be spelt.
    """

    def __init__(self, activity: Activity, calls: list[Op]) -> None:
        self.activity, self.pointers = activity, activity.pointers
        self.text: set[Region] = set()
        self.has_files = any(_FILE_STREAM.search(op.args[0].name) for op in calls)
        self.has_units = any(_is_unit(op) for op in calls)
        self.found = [(op, x, False) for op in calls if self._is_given(op) for x in self._targets(op)]
        for op, channel, _ in self.found:
            if channel is Channel.TEXT:
                self._spell(op, op.args[1:2])
        for op in activity.walk():
            if not activity.varied.isdisjoint(op.args) and (places := self._formats_into(op)):
                self.found.append((op, Channel.TEXT, False))
                self.text.update(places)
        copies = [op for op in activity.walk() if op.name in ops.COPIES]
        count = 0
        while count != (count := len(self.text)):
            for op in copies:
                self.text.update(self.pointers[op.args[0]] if self._holds_text(op.args[1:2]) else ())
            for op in calls:
                if self._holds_text(op.args[1:]) and (_name(op)[0] == "Z" or is_harmless(op)):
                    self._spell(op, [*op.args[1:2], *op.results] if _name(op) not in _WRITERS else [])
        for op in calls if self.found else ():
            if _COMMANDS.match(_name(op)):
                self.found.append((op, Channel.LIBRARY, True))
            elif self._holds_text(op.args[1:]):
                self.found += [(op, x, True) for x in self._targets(op)]

    def _formats_into(self, call: Op) -> list[Region]:
        """Where a variadic function that passes for a logger may leave its arguments as text."""
        module, is_logger = self.pointers.module, call.name == "call" and call.attrs.get("inactive")
        function = module.functions.get(call.args[0].name) if is_logger else None
        if not function or not function.abi or function.abi.fixed is None or function.name in module.inactive:
            return []
        inner = (op for op in function.body.walk() if op.name == "call" and isinstance(op.args[0], Symbol))
        if not any(_FORMATTERS.match(_name(op)) for op in inner):
            return []
        named = [x for x in operands(function.body) if isinstance(x, Symbol) and x.name in module.globals]
        given = [*call.args[1 : 1 + function.abi.fixed], *call.results, *named]
        if _FORMATTERS.match(_name(call)):  # Such as to_string, whose text the C++ library allocates.
            return [*self.pointers[call.args[1]], self.pointers.unknown]
        return [r for x in given for r in self.pointers[x] if not r.constant]

    def _is_given(self, call: Op) -> bool:
        args = call.args[1:]
        if _name(call) in _WRITERS:
            del args[_WRITERS[_name(call)]]
        elif _name(call)[0] == "Z" or _name(call).startswith("Fortran"):
            args = args if _FORMATTERS.match(_name(call)) else args[1:]
        regions = self.pointers.reachable(args)
        return not self.activity.varied.isdisjoint(args) or any(map(self.activity.region_varies, regions))

    def _holds_text(self, values: list[Value]) -> bool:
        return not self.text.isdisjoint(self.pointers.reachable(values))

    def _spell(self, call: Op, values: list[Value]) -> None:
        regions = [r for r in self.pointers.reachable(values) if not r.constant]
        if not any(_TERMINALS.match(r.name) for r in regions):
            # The C++ library allocates for its strings.
            self.text.update(regions, [self.pointers.unknown] if _name(call)[0] == "Z" else [])

    def _targets(self, call: Op) -> Iterator[Channel | None]:
        name = _name(call)
        if name in _WRITERS:
            yield None
        elif _FORMATTERS.match(name):
            yield Channel.TEXT
        elif name.startswith("FortranAioOutput"):
            yield from [Channel.SOME_FILE] * self.has_units
        elif _OUTPUT_STREAM.match(name):
            regions = self.pointers[call.args[1]]
            if not any(_TERMINALS.match(r.name) for r in regions):
                yield Channel.TEXT
                yield from [Channel.SOME_FILE] * (self.has_files or not any(r.op for r in regions))
        elif self._is_library(call):
            yield Channel.LIBRARY

    def _is_library(self, call: Op) -> bool:
        name = _name(call)
        is_known = (
            name in _READERS or _PARSERS.match(name) or _PRINTERS.match(name) or name.startswith("ZNSt")
        )
        return not (is_known or is_harmless(call) or _INPUT_STREAM.match(name) or name.startswith("ZNS"))

    def sources(self, call: Op) -> Iterator[Channel | None]:
        name = _name(call)
        if name in _READERS:
            yield None
        elif _INPUT_STREAM.match(name):
            yield Channel.SOME_FILE
            yield from [Channel.TEXT] * self._holds_text(call.args[1:2])
        elif _PARSERS.match(name):
            yield from [Channel.TEXT] * (self._holds_text(call.args[1:2]) or not self.pointers[call.args[1]])
        elif self._is_library(call) and call.attrs.get("effects") != "none":
            if any(x.type.is_float for x in call.results) or any(
                r.op for r in self.pointers.reachable(call.args)
            ):
                yield Channel.LIBRARY
            if any(x.type.is_float for x in call.results) and self._holds_text(call.args[1:]):
                yield Channel.TEXT


def _is_unit(call: Op) -> bool:
    """Whether it starts Fortran's output to anything but the terminal."""
    found = re.match(r"FortranAioBegin(\w+)Output", _name(call))
    if found is None or found[1].startswith("Internal"):
        return found is not None
    return number(call.args[4 if found[1] == "ExternalFormatted" else 1]) not in (-1, 0, 6)
