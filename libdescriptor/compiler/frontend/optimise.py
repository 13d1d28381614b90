"""LLVM's -O2, tuned to leave code that is good to differentiate."""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import llvmlite.binding as llvm

from libdescriptor.compiler.frontend.equalities import disguise
from libdescriptor.compiler.frontend.library import missing_bodies
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.syntax import Tokens
from libdescriptor.errors import CompileError

# LLVM's options belong to the process, so each has our value and the default to put back.
_OPTIONS = {
    # Unroll short loops whole, which frees small arrays from memory, and no others at all.
    "unroll-full-max-count": (9, 2**32 - 1),
    "unroll-threshold-default": (300, 150),
    "unroll-max-count": (0, 2**32 - 1),
    "unroll-max-upperbound": (0, 8),
    "unroll-peel-max-count": (0, 7),
    # Copying blocks turns nested conditionals into unstructured flow.
    "jump-threading-threshold": (0, 6),
    # These turn values that could be recomputed into values that a loop carries, and so into tape.
    "enable-pre": ("false", "true"),
    "enable-load-in-loop-pre": ("false", "true"),
    # A loop of stores says what type the memory has. A memset or a memcpy doesn't.
    "disable-loop-idiom-all": ("true", "false"),
    "disable-vector-combine": ("true", "false"),
}
# In a kernel, an array of sums stays in memory. As variables of the loops, its entries would be far more than
# there are registers, and each would need its own masking.
_KERNEL_OPTIONS = {"disable-licm-promotion": ("true", "false"), "gvn-max-num-deps": (1, 100)}
_SIZE_OF = re.compile(r"ptrtoint \(ptr getelementptr \(([^()\n]+), ptr null, i32 1\) to i64\)")
_PRODUCT = re.compile(r"\bmul \(i64 (\d+), i64 (\d+)\)")
_BITCODE = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_LOCK = threading.RLock()
_ATTRIBUTES = re.compile(r"^attributes #\d+ = .*", re.MULTILINE)
_IGNORED_HINTS = re.compile(r'!"llvm\.loop\.(unroll\.count|vectorize\.\w+|interleave\.count|distribute\.\w+)')


def optimise(
    sources: str | bytes | Sequence[str | bytes],
    keep: Collection[str] | None = None,
    *,
    whole: bool = False,
    outlined: Collection[str] = (),
    only_inline: bool = False,
    kernel: bool = False,
    foreign: Collection[str] = (),
    atomics: bool = False,
) -> str:
    """Link modules, given as LLVM text or bitcode, and return optimised text.

    With `keep`, every other definition becomes internal, and goes if nothing uses it. With `whole`,
    every call that can be inlined is, unless it is of one of `outlined`, and exceptions are never caught.
    With `only_inline` as well, no more is done than that, and freeing variables from memory.
    A `kernel` is to be widened. The `foreign` functions are the user's, whatever libraries use their names.
    With `whole`, atomic instructions become plain ones, unless `atomics` is set.
    """
    modules = [sources] if isinstance(sources, str | bytes) else sources
    with _LOCK, llvm.create_context() as context, _link(modules, context, whole, foreign) as module:
        if keep is not None:
            for symbol in (*module.functions, *module.global_variables):
                # A library's own vtable or type name must stay the only one.
                borrowed = symbol.linkage == llvm.Linkage.available_externally and not symbol.is_function
                if not (
                    symbol.is_declaration or borrowed or symbol.name in keep or symbol.name[:5] == "llvm."
                ):
                    symbol.visibility = "default"
                    symbol.linkage = "internal"
        if whole:
            for function in module.functions:
                if not function.is_declaration and function.name not in outlined:
                    function.add_function_attribute("alwaysinline")
        _run_passes(module, whole, only_inline, kernel, atomics)
        return str(module)


def reprint(source: bytes, name: str) -> str:
    """LLVM text or bitcode of any recent version, as our own LLVM prints it."""
    with _LOCK, llvm.create_context() as context:
        try:
            if source.startswith(_BITCODE):
                module = llvm.parse_bitcode(source, context)
            else:
                text = source.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
                module = llvm.parse_assembly(_with_sizes_folded(text), context)
            with module:
                module.verify()
                return str(module)
        except RuntimeError as error:
            said = str(error).strip().removeprefix("LLVM IR parsing error\n").replace("<string>:", "line ")
            raise CompileError(
                f"LLVM {llvm.llvm_version_info[0]} cannot read this code: {said}", name
            ) from None


def propagate_constants(text: str, names: Collection[str], inlined: Collection[str]) -> str:
    """Inline some functions, and fold constants in those of `names`, even if they were built with -O0."""
    source = LlvmModule(text)
    for number, name in enumerate({*names, *inlined}, len(source.groups) + 1000):
        line = source.definitions[name][0]
        if group := re.search(r" (#\d+)", line):
            attributes = re.sub(r" (noinline|optnone)\b", "", source.groups[group[1]])
            text = text.replace(line, line.replace(group[0], f" #{number}"))
            text += f'\nattributes #{number} = {attributes[:-1]} "optimise" }}\n'
    llvm.initialize_native_target()
    with (
        _LOCK,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
        llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine() as machine,
    ):
        for name in inlined:
            module.get_function(name).add_function_attribute("alwaysinline")
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        tuning = llvm.create_pipeline_tuning_options(speed_level=0)
        passes.run(module, llvm.create_pass_builder(machine, tuning))
        for function in module.functions:
            if function.name in names and not function.is_declaration:
                folding = llvm.create_new_function_pass_manager()
                for _ in range(2):  # The first round may uncover more variables that need no memory.
                    folding.add_sroa_pass()
                    folding.add_sccp_pass()
                folding.run(function, llvm.create_pass_builder(machine, tuning))
        return str(module)


def _link(
    sources: Sequence[str | bytes], context: llvm.ContextRef, whole: bool, foreign: Collection[str]
) -> llvm.ModuleRef:
    try:
        module, *others = (_parse(source, context, whole) for source in sources)
        for other in others:
            module.link_in(other)
        declared = {x.name: x for x in (*module.functions, *module.global_variables) if x.is_declaration}
        names, text = missing_bodies(declared.keys() - set(foreign))
        if names:
            bodies = _parse(text, context, whole)
            bodies.triple, bodies.data_layout = module.triple, module.data_layout
            wanted = [x for x in names if x in declared and x not in foreign]
            wanted = [x for x in wanted if _may_be_same(declared[x], bodies.get_function(x))]
            for name in set(names).difference(wanted):
                bodies.get_function(name).linkage = "internal"
            module.link_in(bodies)
            for name in wanted:
                module.get_function(name).linkage = "internal"
        module.verify()
    except RuntimeError as error:
        raise CompileError(f"LLVM cannot read this code: {str(error).strip()}") from None
    return module


def _may_be_same(declared: llvm.ValueRef, ours: llvm.ValueRef) -> bool:
    """Other languages pass complex numbers as structs, so only plain types can tell two functions apart."""
    type = str(declared.global_value_type)
    return type == str(ours.global_value_type) or re.search(r"[{<\[]|\.\.\.", type) is not None


def _parse(source: str | bytes, context: llvm.ContextRef, whole: bool) -> llvm.ModuleRef:
    if isinstance(source, bytes) and source.startswith(_BITCODE):
        with llvm.create_context() as scratch, llvm.parse_bitcode(source, scratch) as module:
            source = str(module)
    text = source.decode(errors="replace") if isinstance(source, bytes) else source

    def free_to_optimise(group: re.Match[str]) -> str:
        # At -O0, clang marks every function optnone and noinline.
        if whole or " optnone" in group[0]:
            return re.sub(r" (noinline|optnone)\b", "", group[0]).replace("{ }", '{ "optimise" }')
        return group[0]

    text = _ATTRIBUTES.sub(free_to_optimise, disguise(_with_sizes_folded(text)))
    # A bare `#pragma unroll` would otherwise also unroll in part, and obey our limit on the count.
    text = text.replace('!"llvm.loop.unroll.enable"', '!"llvm.loop.unroll.full"')
    return llvm.parse_assembly(_IGNORED_HINTS.sub(r'!"ignored.\1', text), context)


def _with_sizes_folded(text: str) -> str:
    """Flang 19 writes an array's size as a constant product, which LLVM no longer reads."""
    if " mul (i64 " not in text:
        return text
    types = LlvmModule(text).types
    text = _SIZE_OF.sub(lambda found: str(types.read(Tokens(found[1])).size), text)
    folded = 1
    while folded:
        text, folded = _PRODUCT.subn(lambda found: str(int(found[1]) * int(found[2])), text)
    return text


def _run_passes(module: llvm.ModuleRef, whole: bool, only_inline: bool, kernel: bool, atomics: bool) -> None:
    llvm.initialize_native_target()
    triple = llvm.get_process_triple()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    tuning.loop_unrolling = True
    with llvm.Target.from_triple(triple).create_target_machine() as machine, _options(kernel):
        if whole:
            first = llvm.create_new_module_pass_manager()
            first.add_lower_invoke_pass()
            if not atomics:
                first.add_lower_atomic_pass()  # A kernel shares no memory that it writes.
            first.add_simplify_cfg_pass()
            first.add_global_dead_code_eliminate_pass()
            if only_inline:
                first.add_sroa_pass()
                first.add_always_inliner_pass()
                first.add_sroa_pass()
            first.run(module, llvm.create_pass_builder(machine, tuning))
        if not only_inline:
            builder = llvm.create_pass_builder(machine, tuning)
            builder.getModulePassManager().run(module, builder)
        if whole and not only_inline and not kernel and _has_private_functions(module):
            # Only inlining shows which sizes are constant. They often rule out the recursive, blocked
            # half of a solver, which is most of its code.
            last = llvm.create_new_module_pass_manager()
            last.add_ipsccp_pass()
            last.add_simplify_cfg_pass()
            last.add_global_dead_code_eliminate_pass()
            last.run(module, llvm.create_pass_builder(machine, tuning))


def _has_private_functions(module: llvm.ModuleRef) -> bool:
    return any(function.linkage == llvm.Linkage.internal for function in module.functions)


@contextmanager
def _options(kernel: bool) -> Iterator[None]:
    options = _OPTIONS | _KERNEL_OPTIONS if kernel else _OPTIONS
    for name, (ours, _) in options.items():
        llvm.set_option("libdescriptor", f"-{name}={ours}")
    try:
        yield
    finally:
        for name, (_, default) in options.items():
            llvm.set_option("libdescriptor", f"-{name}={default}")
