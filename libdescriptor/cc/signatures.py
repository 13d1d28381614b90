"""What a function's arguments are. LLVM's pointers have no types, so ask debug information, or the code."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from libdescriptor.cc.text import is_local, linkage
from libdescriptor.compiler.analysis.calls import is_harmless
from libdescriptor.compiler.analysis.libraries import spans
from libdescriptor.compiler.analysis.pointers import Pointers, accesses
from libdescriptor.compiler.frontend.llvm_types import LlvmType
from libdescriptor.compiler.frontend.metadata import Metadata
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.syntax import Tokens
from libdescriptor.compiler.ir.nodes import Function, Module
from libdescriptor.compiler.ir.symbols import readable

_ENCODINGS = {
    "float": "f",
    "complex_float": "c",
    "signed": "i",
    "signed_char": "i",
    "unsigned": "u",
    "unsigned_char": "u",
    "boolean": "b",
}
_NUMPY_TYPES = "f4 f8 f16 c8 c16 i1 i2 i4 i8 u1 u2 u4 u8 b1".split()
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type")


@dataclass(frozen=True)
class Parameter:
    """`dtype` is NumPy's code for the value, or for what a pointer addresses.

    It is "" where nothing tells, and "V" for a struct or a pointer, which `spelling` then names.
    """

    name: str
    dtype: str
    pointer: bool = False
    constant: bool = False  # The source promises not to write through it.
    reference: bool = False  # It addresses one number, which the source passes as a value.
    written: bool = False
    spelling: str = ""


@dataclass(frozen=True)
class Signature:
    """`result` is a dtype, "void" or "pointer". `obstacle` says why Python can't call it, if it can't."""

    symbol: str
    names: tuple[str, ...]
    result: str
    parameters: tuple[Parameter, ...]
    fortran: bool = False
    obstacle: str = ""


def signatures(module: LlvmModule) -> list[Signature]:
    """Those of the functions that a module exports."""
    lines = {name: line[0] for name, line in module.definitions.items()}
    exported = (
        name
        for name, line in lines.items()
        if not is_local(line)
        and ".ld." not in name
        and not {"linkonce_odr", "available_externally"} & set(linkage(line))
    )
    return [_signature(module, name) for name in exported]


def _signature(module: LlvmModule, symbol: str) -> Signature:
    header, metadata = module.header(symbol), module.metadata
    program = metadata.fields(Tokens(module.definitions[symbol][0]).after("!dbg") or "")
    fortran = "Fortran" in metadata.fields(program.get("unit", "")).get("language", "")
    declared = metadata.items(metadata.fields(program.get("type", "")).get("types", ""))
    if len(declared) != len(header.parameters) + 1:
        declared = [""] * (len(header.parameters) + 1)
    variables = map(metadata.fields, metadata.items(program.get("retainedNodes", "")))
    names = {int(x["arg"]): x.get("name", "").strip('"') for x in variables if "arg" in x and declared[-1]}
    obstacle = "takes a variable number of arguments" if header.variadic else ""
    parameters = []
    for number, (parameter, node) in enumerate(zip(header.parameters, declared[1:], strict=True), 1):
        name = names.get(number) or re.sub(r"^%\d+$|[%\"]", "", parameter.name)
        if ".coerce" in parameter.name or re.search("byval|sret", parameter.attributes):
            obstacle = "takes or returns a struct by value"
        if parameter.type.spelling == "ptr":
            parameters.append(_pointer(metadata, name, node, fortran))
        else:
            parameters.append(Parameter(name, _scalar(metadata, parameter.type, node)))
    result = {"void": "void", "ptr": "pointer"}.get(header.result.spelling)
    result = result or _scalar(metadata, header.result, declared[0])
    if not result or not all(x.dtype or x.pointer for x in parameters):
        obstacle = obstacle or "takes or returns a struct, a vector or a number that NumPy lacks by value"
    spellings = (program.get("name", "").strip('"'), readable(symbol), symbol)
    known = tuple(dict.fromkeys(filter(None, spellings)))
    return Signature(symbol, known, result, tuple(parameters), fortran, obstacle)


def _scalar(metadata: Metadata, type: LlvmType, node: str) -> str:
    if type.spelling == "x86_fp80":
        return "f16"
    if type.scalar is None or type.scalar.bits > 64 or type.spelling == "half":
        return ""
    if type.scalar.bits == 1:
        return "b1"
    unsigned = _dtype(_bare(metadata, node)[0]).startswith("u")
    return f"{'f' if type.scalar.is_float else 'u' if unsigned else 'i'}{type.size}"


def _bare(metadata: Metadata, node: str) -> tuple[dict[str, str], set[str]]:
    """A type without its qualifiers, names and array bounds, and the tags of those."""
    tags = set()
    fields = metadata.fields(node)
    while "baseType" in fields and fields["tag"] not in _POINTERS and "dataLocation" not in fields:
        tags.add(fields["tag"])
        fields = metadata.fields(fields["baseType"])
    return fields, tags


def _dtype(fields: dict[str, str]) -> str:
    kind = _ENCODINGS.get(fields.get("encoding", "").removeprefix("DW_ATE_"), "")
    if re.fullmatch(r'"complex<(double|float)>"', fields.get("name", "")):
        return "c16" if "double" in fields["name"] else "c8"
    code = f"{kind}{int(fields.get('size', 0)) // 8}"
    if code == "f16" and fields.get("name") != '"long double"':
        return "V"
    return code if code in _NUMPY_TYPES else "V" if fields else ""


def _pointer(metadata: Metadata, name: str, node: str, fortran: bool) -> Parameter:
    fields, tags = _bare(metadata, node)
    reference = fortran and "DW_TAG_array_type" not in tags
    if fields.get("tag") in _POINTERS:
        reference = fields["tag"] != "DW_TAG_pointer_type" or fields.get("name", "").startswith('"&')
        constant = bool(re.match(r'"(\*const |&(?!mut ))', fields.get("name", "")))  # Rust.
        fields, tags = _bare(metadata, fields.get("baseType", ""))
        tags |= {"DW_TAG_const_type"} if constant else set()
        reference = reference and "DW_TAG_array_type" not in tags
    spelling = fields.get("name", "").strip('"') or ("a pointer" if fields.get("tag") in _POINTERS else "")
    constant = "DW_TAG_const_type" in tags
    return Parameter(name, _dtype(fields), True, constant, reference, not constant, spelling)


def refined(signature: Signature, module: Module, function: Function) -> Signature:
    """With what the code shows: which memory it writes, and the types that it uses there."""
    from libdescriptor.compiler.autodiff.libraries.calls import note_libraries

    note_libraries(module, function)
    pointers = Pointers(module, function)
    written: set[int | None] = set()
    used: dict[int | None, set[str]] = {}
    for op in pointers.walk():
        is_foreign = op.name == "opaque" or (op.name == "call" and pointers.callees(op)[1])
        for pointer, span in spans(op):
            for region in pointers[pointer]:
                written.update([region.argument] if span.writes else [])
                if span.type and not region.indirect:
                    used.setdefault(region.argument, set()).add(f"f{span.type.size}")
        if is_foreign and not op.attrs.get("effects") and "library" not in op.attrs:
            # The C library's string functions and the like write no floats.
            kinds = ("f", "c") if is_harmless(op) else ()
            for i in {region.argument for region in pointers.reachable(op.args)} - {None}:
                parameter = signature.parameters[i or 0]
                if not parameter.constant and not parameter.dtype.startswith(kinds):
                    written.add(i)
        for pointer, _, writes in accesses(op):
            for region in pointers[pointer]:
                if writes:
                    written.add(region.argument)
                if op.name in ("load", "store", "accumulate") and not region.indirect:
                    type = (op.result if op.name == "load" else op.args[1]).type
                    used.setdefault(region.argument, set()).add(
                        f"{type.kind[0]}{16 if type.bits == 80 else type.size}"
                    )

    def refine(position: int, parameter: Parameter) -> Parameter:
        types = used.get(position, set())
        floats = {code for code in types if code[0] == "f"}
        # Floats are often copied as integers, but integers are never used as floats.
        found = floats or types
        guess = "V" if "p8" in types else next(iter(found)) if len(found) == 1 else ""
        # A Fortran array that comes with a descriptor may be declared like a plain one.
        dtype = guess if signature.fortran and guess == "V" else parameter.dtype or guess
        return (
            replace(parameter, dtype=dtype, written=position in written) if parameter.pointer else parameter
        )

    return replace(signature, parameters=tuple(refine(*pair) for pair in enumerate(signature.parameters)))
