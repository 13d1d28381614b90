"""Clang's command line, sorted into inputs, options and what to do."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from libdescriptor.cc.languages import LANGUAGES, language_of
from libdescriptor.errors import InputError

_TAKE_A_VALUE = frozenset(
    """-o -x -I -D -U -L -l -J -B -F -T -u -z -e -MF -MT -MQ -MJ -include -include-pch -imacros -isystem
    -iquote -idirafter -isysroot -iprefix -iwithprefix -iwithprefixbefore -cxx-isystem --sysroot -target
    -arch -rpath -mllvm -Xclang -Xlinker -Xassembler -Xpreprocessor --param -resource-dir -gcc-toolchain
    --serialize-diagnostics -dependency-file""".split()
)
_JOINED = ("-I", "-D", "-U", "-L", "-l", "-J", "-o", "-x")
# With one of these, clang makes no object and links nothing.
_NO_CODE = re.compile(
    r"-(E|S|M|MM|emit-llvm|fsyntax-only|###|-?help|-version|-precompile|dump\w+|-?print-.*)$"
)
_FOR_LINKING = re.compile(
    r"-([lL].|Wl,|fuse-ld=|-ld-path=)|-(Xlinker|rpath|[Tuze]|shared|static|static-\w+|rdynamic|s|r|(no-)?pie)$"
)
_ENZYME = re.compile(r"(-f(pass-)?plugin=|-load=|-Wl,).*enzyme", re.IGNORECASE)
_DEEPEST_RESPONSE_FILE = 16


@dataclass
class Input:
    path: str
    language: str | None  # None for what we don't compile ourselves: objects, libraries and assembly.
    explicit: str = ""  # The -x in force.


@dataclass
class CommandLine:
    """`items` holds the inputs and options in order, each option with its value."""

    items: list[Input | tuple[str, ...]] = field(default_factory=list)
    output: str | None = None
    compile_only: bool = False

    @property
    def inputs(self) -> list[Input]:
        return [item for item in self.items if isinstance(item, Input)]

    @property
    def options(self) -> list[tuple[str, ...]]:
        return [item for item in self.items if isinstance(item, tuple)]

    @property
    def makes_code(self) -> bool:
        has_libraries = any(option[0].startswith(("-l", "-Wl,")) for option in self.options)
        return bool(self.inputs or has_libraries) and not any(_NO_CODE.match(x[0]) for x in self.options)

    def has(self, *names: str) -> bool:
        return any(option[0] in names for option in self.options)

    def compiler_flags(self) -> list[str]:
        return [word for option in self.options if not _FOR_LINKING.match(option[0]) for word in option]

    def backend_flags(self) -> list[str]:
        """Those that turn LLVM text into an object. Dependency files were written before that."""
        skipped = re.compile(r"-(M|Wp,|include|-serialize|v$|save-temps|J)")
        options = (x for x in self.options if not (_FOR_LINKING.match(x[0]) or skipped.match(x[0])))
        return [word for option in options for word in option]

    def spelt(self) -> list[str]:
        words = [*(["-c"] if self.compile_only else []), *(["-o", self.output] if self.output else [])]
        for item in self.items:
            if isinstance(item, tuple):
                words += item
            else:
                words += ["-x", item.explicit, item.path, "-x", "none"] if item.explicit else [item.path]
        return words[:-2] if words[-2:] == ["-x", "none"] else words


def parse(arguments: Sequence[str]) -> CommandLine:
    line, explicit = CommandLine(), ""
    for option in _without_plugins(_options(_expanded(arguments))):
        word = option[0]
        if word == "-" or not word.startswith("-"):
            language = (
                (explicit if explicit in LANGUAGES.values() else None) if explicit else language_of(word)
            )
            line.items.append(Input(word, language, explicit))
        elif word.startswith("-x"):
            explicit = "" if word == "-xnone" else word[2:]
        elif word.startswith("-o") and not word.startswith("-obj"):
            line.output = word[2:]
        elif word == "-c":
            line.compile_only = True
        else:
            line.items.append(option)
    return line


def _expanded(arguments: Sequence[str], depth: int = 0) -> Iterator[str]:
    for word in arguments:
        if not (word.startswith("@") and os.path.isfile(word[1:])):
            yield word
        elif depth == _DEEPEST_RESPONSE_FILE:
            raise InputError(f"the response file {word[1:]} includes itself")
        else:
            try:
                words = shlex.split(Path(word[1:]).read_text("utf-8-sig", "surrogateescape"))
            except (OSError, ValueError) as error:
                raise InputError(f"cannot read the response file {word[1:]}: {error}") from None
            yield from _expanded(words, depth + 1)


def _options(words: Iterator[str]) -> Iterator[tuple[str, ...]]:
    for word in words:
        if word not in _TAKE_A_VALUE:
            yield (word,)
        elif not (value := next(words, "")):
            raise InputError(f"{word} needs a value")
        else:
            yield (word + value,) if word in _JOINED else (word, value)


def _without_plugins(options: Iterator[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    """Our clang can't load plugins. Link-time optimisation, which Enzyme needs, would hide our units."""
    for option in options:
        if found := re.search(r"-enzyme-(truncate-all|load-inactive-file)", option[-1]):
            raise InputError(f"{found[0]} is not supported, and the numbers would differ without it")
        if option == ("-Xclang", "-load"):
            next(options, None)
        elif option[0] in ("-Xclang", "-mllvm", "-Xlinker"):
            if not re.match(r"--?enzyme|-.*plugin=.*enzyme", option[1], re.IGNORECASE):
                yield option
        elif option[0].startswith("-Wl,") and _ENZYME.match(option[0]):
            enzyme = r",(-mllvm[,=])?(-enzyme|-*load(-pass-plugin)?=[^,]*enzyme)[^,]*"
            if (rest := re.sub(enzyme, "", option[0], flags=re.IGNORECASE)) != "-Wl":
                yield (rest,)
        elif not re.match(r"-f(pass-)?plugin|-flto|-f(no-)?fat-lto|-Wl,-mllvm$", option[0]):
            yield option
