"""`libdescriptor cc`: clang, with Enzyme's calls resolved when linking."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from libdescriptor.cc import objects
from libdescriptor.cc.arguments import CommandLine, Input, parse
from libdescriptor.cc.languages import clang_flags, printed, runtime_libraries, to_llvm
from libdescriptor.cc.sites import MODES, PREFIX
from libdescriptor.cc.toolchain import Toolchain, run
from libdescriptor.cc.units import Unit, decode, make_unit
from libdescriptor.compiler.cache import without_collecting
from libdescriptor.errors import CompileError, InputError
from libdescriptor.support.scratch import scratch_folder

_LIBRARY_FOLDERS = ("/usr/local/lib", "/usr/local/lib64")


def cc(arguments: Sequence[str]) -> None:
    line = parse(arguments)
    tools = Toolchain(line.compiler_flags())
    sources = [item for item in line.inputs if item.language]
    is_header = any("-header" in x.explicit or x.path.endswith((".h", ".hpp")) for x in line.inputs)
    if not line.makes_code or is_header or (line.compile_only and not sources):
        language = "c" if all(source.language == "c" for source in sources) else "c++"
        ours = [x for source in sources for x in clang_flags(source.path)] if line.has("-emit-llvm") else []
        run([*tools.clang(language), *dict.fromkeys(ours), *line.spelt()], quiet=False)
        return
    if line.compile_only and line.output and len(line.inputs) > 1:
        raise InputError("cannot use -o with -c and several files")
    for item in line.inputs:
        if item.path != "-" and not os.path.exists(item.path):
            raise InputError(f"no such file: {item.path}")
    with scratch_folder() as folder:
        for number, source in enumerate(sources):
            usual = Path(source.path).stem + ".o"
            output = (line.output or usual) if line.compile_only else str(folder / f"{number}-{usual}")
            _compile(line, source, output, tools, folder, f"{number} {line.output}")
            source.path, source.language, source.explicit = output, None, ""
        if not line.compile_only:
            _link(line, tools, folder)
        elif len(sources) < len(line.inputs):
            line.items = [item for item in line.items if not any(item is source for source in sources)]
            run([*tools.clang("c"), "-Qunused-arguments", *line.spelt()], quiet=False)


def _compile(
    line: CommandLine, source: Input, output: str, tools: Toolchain, folder: Path, identity: str
) -> None:
    assert source.language is not None
    flags = line.compiler_flags()
    if source.language == "f95" and not any(x.startswith("-J") for x in flags):
        flags.append("-J.")  # Later commands look for its modules here.
    if line.has("-MD", "-MMD"):
        named = line.output or Path(source.path).stem + ".o"
        flags += [] if any(x.startswith("-MF") for x in flags) else ["-MF", os.path.splitext(named)[0] + ".d"]
        flags += [] if any(x.startswith(("-MT", "-MQ")) for x in flags) else ["-MQ", named]
    levels = [x for x in flags if re.fullmatch(r"-g(gdb|line-tables-only|mlt|dwarf(-\d)?|full)?[0-3]?", x)]
    debug = bool(levels) and not levels[-1].endswith("0")
    flags += [] if debug else ["-gline-tables-only"]
    unit = make_unit(to_llvm(source.path, source.language, flags, tools, folder, quiet=False), identity)
    text = unit.text
    if not debug and source.language != "ir":
        text = text.replace("emissionKind: LineTablesOnly", "emissionKind: NoDebug")
    (folder / "carried").write_bytes(unit.encode())
    assemble(objects.carrying(text, folder / "carried"), line.backend_flags(), output, tools, folder)


def assemble(text: str, flags: Sequence[str], output: str, tools: Toolchain, folder: Path) -> None:
    """Optimise LLVM text as clang's flags say, and write an object."""
    (folder / "object.ll").write_text(text)
    calm = ["-Qunused-arguments", "-w", "-Xclang", "-disable-llvm-verifier"]
    run([*tools.clang("c"), *flags, *calm, "-c", "-x", "ir", folder / "object.ll", "-o", output])


def _link(line: CommandLine, tools: Toolchain, folder: Path) -> None:
    found = list(_objects(line, tools, folder))
    wanted = ["main", *(option[1] for option in line.options if option[0] == "-u")]
    taken = objects.linked(found, wanted)
    needs = {name for each in taken for name in each.needs} - {
        name for each in taken for name in each.defines
    }
    extra = [] if line.has("-r") else runtime_libraries(needs, folder)
    if not line.has("-r"):
        _require_ours(taken, needs)
        if any(name.startswith(PREFIX) for name in needs):
            line.items.append(Input(_derivatives(taken, folder), None))
            # A derivative may call what the optimiser had dropped from its function, so look again.
            line.items += [Input(path, None) for path, lazy in _paths(line) if lazy and path.endswith(".a")]
            if b"__ld_blas_" in (folder / "derivatives.o").read_bytes():
                _reach_blas(line, tools)
    line.items = [x for x in line.items if not (isinstance(x, tuple) and x[0].startswith(("-M", "-J")))]
    cxx = any(name.startswith(("_Z", "__cxa_", "__gxx_", "_Unwind_")) for name in needs)
    tools.link([*line.spelt(), *extra], cxx=cxx, quiet=False)


def _reach_blas(line: CommandLine, tools: Toolchain) -> None:
    """Derivatives call more of BLAS than the program does, which may name only a LAPACK that rests on it."""
    if line.has("-static"):
        line.items += [option for option in line.options if option[0].startswith("-l")]
    elif not tools.bundled and not any(x[0].startswith(("-fuse-ld", "--ld-path")) for x in line.options):
        line.items.insert(0, ("-Wl,--copy-dt-needed-entries",))


def _require_ours(taken: list[objects.Object], needs: set[str]) -> None:
    for each in taken:
        for name in each.needs & needs:
            if found := MODES.search(name):
                raise CompileError(
                    f"this calls {found[0]}, but was built by another compiler",
                    each.name,
                    "compile it with `libdescriptor cc -c`",
                )


@without_collecting()
def _derivatives(taken: list[objects.Object], folder: Path) -> str:
    from libdescriptor.cc.derive import derive_sites

    units: list[Unit] = [unit for each in taken for unit in decode(each.carried, each.name)]
    foreign = {name for each in taken if not each.carried for name in each.strong}
    (folder / "derivatives.o").write_bytes(derive_sites(units, foreign))
    return str(folder / "derivatives.o")


def _objects(line: CommandLine, tools: Toolchain, folder: Path) -> Iterator[objects.Object]:
    """Read the inputs and static libraries. Bitcode among them is compiled, and linked in its place."""
    for number, (path, lazy) in enumerate(list(_paths(line))):
        try:
            data = Path(path).read_bytes()
        except OSError:
            continue  # The linker reports it.
        files = list(objects.members(path, data))
        if any(contents.startswith(objects.BITCODE) for _, contents in files):
            files = _replace_bitcode(line, path, files, folder / f"bitcode{number}", tools)
        for name, contents in files:
            if found := objects.read_object(name, contents, lazy and objects.is_archive(data)):
                yield found


def _replace_bitcode(
    line: CommandLine, path: str, files: list[tuple[str, bytes]], folder: Path, tools: Toolchain
) -> list[tuple[str, bytes]]:
    folder.mkdir()
    outputs = [folder / f"{i}.o" for i in range(len(files))]
    for (name, contents), output in zip(files, outputs, strict=True):
        if contents.startswith(objects.BITCODE):
            unit = make_unit(printed(contents, name), output.name + name)
            (folder / "carried").write_bytes(unit.encode())
            assemble(
                objects.carrying(unit.text, folder / "carried"),
                line.backend_flags(),
                str(output),
                tools,
                folder,
            )
        else:
            output.write_bytes(contents)
    replacement = outputs[0] if files[0][0] == path else archive(outputs, folder / "library.a")
    for position, item in enumerate(line.items):
        if _path(line, item) == path:
            line.items[position] = Input(str(replacement), None)
    return [(name, output.read_bytes()) for (name, _), output in zip(files, outputs, strict=True)]


def archive(files: Sequence[Path], output: Path) -> Path:
    from libdescriptor.compiler.frontend.clang import zig_folder

    run([zig_folder() / "zig", "ar", "rcs", output, *files])
    return output


def _paths(line: CommandLine) -> Iterator[tuple[str, bool]]:
    """Each file to link, and whether the linker would take only the members that it needs."""
    lazy = True
    for item in line.items:
        for word in _linker_words(item):
            if word.endswith("whole-archive"):
                lazy = "no-whole" in word
            elif word.endswith((".a", ".o")) and os.path.isfile(word):
                yield word, lazy
        if path := _path(line, item):
            yield path, lazy


def _linker_words(item: Input | tuple[str, ...]) -> Sequence[str]:
    if isinstance(item, Input):
        return ()
    return item[1:] if item[0] == "-Xlinker" else item[0].split(",")[1:] if item[0][:4] == "-Wl," else ()


def _path(line: CommandLine, item: Input | tuple[str, ...]) -> str | None:
    """The file that an item names, unless it is a shared library or one of the system's."""
    if isinstance(item, Input):
        return None if re.search(r"\.so(\.\d+)*$", item.path) or item.path == "-" else item.path
    if not item[0].startswith("-l"):
        return None
    static = line.has("-static")
    for before in line.items[: line.items.index(item)]:
        for word in _linker_words(before):
            static = {"-Bstatic": True, "-Bdynamic": False}.get(word, static)
    name = item[0][2:]
    names = [name[1:]] if name.startswith(":") else [*([] if static else [f"lib{name}.so"]), f"lib{name}.a"]
    folders = [option[0][2:] for option in line.options if option[0].startswith("-L")]
    folders += [*filter(None, os.environ.get("LIBRARY_PATH", "").split(os.pathsep)), *_LIBRARY_FOLDERS]
    paths = (os.path.join(folder, file) for folder in folders for file in names)
    found = next(filter(os.path.isfile, paths), None)
    return None if found is None or found.endswith(".so") else found
