"""One module from Julia's IR of each function, with a C function as its entry.

Julia's constants are copied into it. An array that the entry is given gets Julia's header, on the stack.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from libdescriptor.cc.julia.session import BUFFER, ENTRY
from libdescriptor.cc.julia.throws import DEBUG, JUMP, OBJECT, with_jumps
from libdescriptor.compiler.backend.syntax import quoted
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.syntax import NAME
from libdescriptor.compiler.ir.symbols import SYSTEM_HEADERS
from libdescriptor.errors import CompileError

TASK = "julia.task"  # Stands for the running task, which only Julia's runtime has a use for.
_TAG = 16  # Bytes before an object. The last eight are its type's.
_JUMPING = f"@{JUMP} = external thread_local global i8\ndeclare void @_longjmp(ptr, i32) noreturn nounwind"

_WRAPPER = re.compile(r'^define [^@\n]*@"?jfptr.*?^}', re.MULTILINE | re.DOTALL)
_DEFINITION = re.compile(rf"^(define [^@\n]*)@({NAME})(\(.*?\{{)$(.*?)^}}", re.MULTILINE | re.DOTALL)
_ALIAS = re.compile(rf"^(@{NAME}) = private alias ptr, inttoptr \(i64 (\d+) to ptr\)$", re.MULTILINE)
_CALLEE = re.compile(r'@("j_[^"]*"|j_[\w.$-]+)\(')
_FILE = re.compile(r'(!DIFile\(filename: ")([^"]*)"')
_SIGNATURE = re.compile(r'"julia\.fsig"="([^"]*)"')
# Julia takes the sizes of a matrix for constants, but our entry has just stored them.
_DROPPED = re.compile(
    r", !(invariant\.load|tbaa) !\d+|swiftcc |nonnull swiftself |^  call void @llvm\.dbg\..*", re.M
)


def _scalar(code: str) -> str:
    return {"f8": "double", "f4": "float", "void": "void", "pointer": "ptr"}.get(
        code
    ) or f"i{8 * int(code[1:])}"


def _address(key: str) -> str:
    return f"getelementptr (i8, ptr @julia.object.{key}, i64 {0 if key.endswith('.data') else _TAG})"


class Linker:
    def __init__(self, report: dict[str, Any], arguments: Sequence[str]) -> None:
        self.report, self.objects = report, report["objects"]
        self.place = ":".join(map(str, report["place"]))
        self.exceptions: list[str] = []
        self._texts: dict[str, str] = {}
        self._names: dict[tuple[int, str], str] = {}
        self._modules = [self._tidied(text) for text, _ in report["modules"]]
        self._entry = self._entry_text(self._instance(0, self.place), arguments)

    def _tidied(self, text: str) -> str:
        users = {quoted(os.fsencode(path))[1:-1] for path in self.report["sources"]}
        text = _FILE.sub(lambda x: f'{x[1]}{SYSTEM_HEADERS * (x[2] not in users)}{x[2]}"', text)
        text = _DROPPED.sub("", _WRAPPER.sub("", text))
        for found in list(_ALIAS.finditer(text)):
            text = text.replace(found[0], "").replace(found[1], _address(found[found.re.groups]))
        nothing = f"@jl_nothing = private constant ptr {_address(self.report['nothing'])}"
        text = text.replace("@jl_nothing = external constant ptr", nothing)
        return re.sub(r"inttoptr \(i64 \d{8,} to ptr\)", "@julia.address", text)

    def _signature(self, text: str, header: str) -> tuple[str, ...]:
        """Julia's spelling of a function and its types, if it has one."""
        group = re.search(r" (#\d+)", header.rpartition(")")[2])
        attributes = group and re.search(rf"^attributes {group[1]} = .*", text, re.MULTILINE)
        return tuple(_SIGNATURE.findall(attributes[0] if attributes else ""))

    def _instance(self, index: int, caller: str) -> str:
        """A function of Julia's own is copied for each line that calls it, which its exceptions then name."""
        text = self._modules[index]
        found = _DEFINITION.search(text)
        if found is None:
            raise CompileError("Julia gives no code for this function", caller)
        head, rest, body = found[1], *found.groups()[-2:]
        metadata = LlvmModule(text).metadata
        if metadata.is_users(DEBUG.findall(rest)[-1]):
            caller = str(metadata.location(DEBUG.findall(rest)[-1]))
        if (index, caller) in self._names:
            return self._names[index, caller]
        name = self._names[index, caller] = f"julia.function.{len(self._names)}"

        def place(debug: str) -> str:
            return str(metadata.location(debug)) if debug and metadata.is_users(debug) else caller

        def linked(line: str) -> str:
            callee = _CALLEE.search(line)
            if callee is None:
                return line
            declared = re.search(rf"^declare [^@\n]*{re.escape(callee[0])}.*", text, re.MULTILINE)
            position = self._callee(index, self._signature(text, declared[0])) if declared else None
            if declared is None or position is None:
                return line
            target = f"@{self._instance(position, place(''.join(DEBUG.findall(line))))}("
            declarations[target] = declared[0].replace(callee[0], target)
            return line.replace(callee[0], target)

        declarations: dict[str, str] = {}
        body = _without_task(with_jumps(body, self.objects, place, self.exceptions), rest)
        body = "\n".join(map(linked, body.split("\n")))
        declarations.pop(f"@{name}(", None)
        own = f"@{found[2]}("
        definition = f"{head}@{name}{rest}{body}\n}}".replace(own, f"@{name}(")
        self._texts[name] = "\n".join([text.replace(found[0], definition), *declarations.values()])
        return name

    def _callee(self, index: int, signature: tuple[str, ...]) -> int | None:
        def defined(position: int) -> tuple[str, ...]:
            found = _DEFINITION.search(self._modules[position])
            return self._signature(self._modules[position], found[0].partition("\n")[0]) if found else ()

        matches = [i for i in self.report["modules"][index][1] if signature and defined(i) == signature]
        if len(matches) > 1:
            raise CompileError(
                f"cannot tell apart two functions {signature[0]}", self.place, "rename one of them"
            )
        return matches[0] if matches else None

    def _entry_text(self, root: str, arguments: Sequence[str]) -> str:
        parameters, sizes, passed, lines, tags = [], list[str](), ["ptr null"], [], iter(self.report["tags"])

        def header(name: str, fields: list[str]) -> str:
            fields = ["i64 0", f"ptr {_address(next(tags))}", *fields]
            lines.append(f"{name}.tagged = alloca [{len(fields)} x i64], align 16")
            for i, field in enumerate(fields):
                lines.append(f"{name}.{i} = getelementptr i64, ptr {name}.tagged, i64 {i}")
                lines.append(f"store {field}, ptr {name}.{i}, align 8")
            return f"ptr {name}.2"

        for i, word in enumerate(arguments):
            code, _, rank = word.partition(":")
            parameters.append(f"{'ptr' if rank or '*' in word else _scalar(code)} %a{i}")
            if not rank:
                passed.append(parameters[-1])
                continue
            shape, length = [f"i64 %n{i}.{k}" for k in range(int(rank))], "1"
            for k in range(int(rank)):
                lines.append(f"%length{i}.{k} = mul {shape[k]}, {length}")
                length = f"%length{i}.{k}"
            memory = header(f"%memory{i}", [f"i64 {length}", parameters[-1]])
            passed.append(header(f"%array{i}", [parameters[-1], memory, *shape]))
            sizes += shape
        code = self.report["result"]
        result = "void" if isinstance(code, list) or code[0] == "?" else _scalar(code)
        call = f"call {result} @{root}({', '.join(passed)}, ptr %out), !dbg !4"
        lines += [call, "ret void"] if result == "void" else [f"%result = {call}", f"ret {result} %result"]
        file, line = quoted(os.fsencode(self.report["place"][0])), self.report["place"][1]
        body = "\n  ".join(lines)
        return f"""
@{JUMP} = thread_local global [128 x i64] zeroinitializer, align 16
define ptr @{BUFFER}() {{
  %buffer = call ptr @llvm.threadlocal.address.p0(ptr @{JUMP})
  ret ptr %buffer
}}
declare {result} @{root}({", ".join(x.split()[0] for x in passed)}, ptr)
define {result} @{ENTRY}({", ".join([*parameters, *sizes, "ptr %out"])}) !dbg !3 {{
  {body}
}}
!llvm.module.flags = !{{!0}}
!llvm.dbg.cu = !{{!1}}
!0 = !{{i32 2, !"Debug Info Version", i32 3}}
!1 = distinct !DICompileUnit(language: DW_LANG_Julia, file: !2, emissionKind: LineTablesOnly)
!2 = !DIFile(filename: {file}, directory: ".")
!3 = distinct !DISubprogram(name: "entry", file: !2, line: {line}, type: !DISubroutineType(types: !{{}}), \
spFlags: DISPFlagDefinition, unit: !1)
!4 = !DILocation(line: {line}, scope: !3)
"""

    def _object(self, key: str, is_final: bool) -> str:
        entry, name = self.objects[key], f"@julia.object.{key}"
        if "bytes" not in entry:
            return f"{name} = constant [32 x i8] zeroinitializer, align 16" if is_final else _external(name)
        data, at, fields = entry["bytes"], 0, list[tuple[str, str]]()
        for position, target, addend in [*sorted(entry["pointers"]), (len(data), "", 0)]:
            fields.append((f"[{position - at} x i8]", "c" + quoted(data[at:position])))
            fields += [("ptr", f"getelementptr (i8, ptr {_address(target)}, i64 {addend})")] * bool(target)
            at = position + 8
        types, values = ", ".join(x for x, _ in fields), ", ".join(map(" ".join, fields))
        return f"{name} = {'constant' if is_final else 'global'} <{{ {types} }}> <{{ {values} }}>, align 16"

    def text(self, is_final: bool) -> str:
        """Until it is final, LLVM knows neither that the constants are, nor what else they lead to."""
        keys = list(dict.fromkeys(OBJECT.findall("".join([self._entry, *self._texts.values()]))))
        known = set(keys)
        for key in keys:
            more = dict.fromkeys(x for _, x, _ in self.objects[key].get("pointers", ()) if x not in known)
            known.update(more)
            keys += more
        texts = ["\n".join([self._entry, *(self._object(key, is_final) for key in keys)])]
        for text in self._texts.values():
            outside = [f"@{TASK}", "@julia.address", *{x[0]: None for x in OBJECT.finditer(text)}]
            texts.append("\n".join([text, _JUMPING, *map(_external, outside)]))
        try:
            return _joined(texts[::-1], is_final)
        except RuntimeError as error:
            raise CompileError(f"LLVM cannot read Julia's code: {error}", self.place) from None


def _types(module: llvm.ModuleRef) -> dict[str, str]:
    return {
        f.name: str(f.global_value_type) for f in module.functions if f.name.startswith("julia.function.")
    }


def _joined(texts: list[str], is_final: bool) -> str:
    with llvm.create_context() as context, llvm.parse_assembly(texts[0], context) as module:
        for text in texts[1:]:
            with llvm.parse_assembly(text, context) as other:
                other.triple, other.data_layout = module.triple, module.data_layout
                ours, theirs = _types(module), _types(other)
                if any(ours.get(name, type) != type for name, type in theirs.items()):
                    raise RuntimeError("a function is called with other types than it has")
                module.link_in(other)
        module.verify()
        for symbol in (*module.functions, *module.global_variables):
            if symbol.name in (ENTRY, BUFFER, JUMP) or symbol.name.startswith("llvm."):
                continue
            if not symbol.is_declaration and (is_final or symbol.is_function):
                symbol.linkage = "internal"
            elif is_final and re.match(r"i?jl_|j\d?_|julia\.", symbol.name):
                symbol.linkage = "external_weak"  # Only code that never runs still names it.
        return str(module)


def _external(name: str) -> str:
    return f"{name} = external global i8, align 16"


def _without_task(body: str, header: str) -> str:
    """Nothing is collected, so no frame of roots is linked into the task's list."""
    task = re.search(r"%pgcstack\w*", header)
    if task is None:
        return body
    body = re.sub(rf"^  store ptr [^,]*, ptr {task[0]},.*", "", body, flags=re.MULTILINE)
    body = re.sub(rf"load ptr, ptr {task[0]},.*", "inttoptr i64 0 to ptr", body)
    body = re.sub(r"(@llvm\.memset.*%gcframe.*i1 )true", r"\1false", body)
    body = re.sub(rf"(call .*)ptr {task[0]}([,)])", r"\1ptr null\2", body)
    return re.sub(rf"{task[0]}\b(?![.$-])", f"@{TASK}", body)
