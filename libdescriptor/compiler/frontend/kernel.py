"""A kernel's source as optimised LLVM text."""

from __future__ import annotations

import re

from libdescriptor.compiler.frontend import expose
from libdescriptor.compiler.frontend.calls import is_maths
from libdescriptor.compiler.frontend.files import Folder, Source, compile_alone
from libdescriptor.compiler.frontend.library import with_whole_hypot
from libdescriptor.compiler.frontend.optimise import optimise
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.translate import translate
from libdescriptor.compiler.frontend.unrolling import with_unrolling_marked
from libdescriptor.compiler.ir.nodes import F64, I32, PTR
from libdescriptor.compiler.ir.symbols import readable
from libdescriptor.errors import CompileError

_NEIGHBOURS = "int n, const double* r, const int* species, int center, const double* parameters"
_SIGNATURES = {
    "energy": (f"double energy({_NEIGHBOURS})", [F64], [I32, PTR, PTR, I32, PTR]),
    "describe": (f"void describe({_NEIGHBOURS}, double* out)", [], [I32, PTR, PTR, I32, PTR, PTR]),
    "prepare": ("void prepare(const double* parameters, double* derived)", [], [PTR, PTR]),
}
_FLAGS = (
    "-Werror=return-type",
    # Only a read that is certain to be of garbage. An `else if` chain may well cover every species.
    "-Werror=uninitialized",
    "-Wno-sometimes-uninitialized",
    "-Wno-uninitialized-const-reference",
    "-fno-rtti",  # A class's run-time type would need the C++ library.
    "-Wno-vla-cxx-extension",
    "-fno-threadsafe-statics",
    # Otherwise each complex product branches to a library call that recovers infinities.
    "-fcx-fortran-rules",
)

# Without this, a plain `const int derived_size` would be private, and silently ignored.
_BEFORE = 'extern "C" const int derived_size;\n' + expose.DECLARATIONS
# LLVM's pointers have no types, so ask C++ whether each entry takes doubles and ints. A qualified
# name finds the stand-ins only where the source declares nothing.
_AFTER = """
namespace __ld { void energy(); void describe(); void prepare(); }
using namespace __ld;
template <class _R> concept __ld_energy = requires(_R* __r, int* __s) { ::energy(0, __r, __s, 0, __r); };
template <class _R> concept __ld_describe = requires(_R* __r, int* __s) {
    ::describe(0, __r, __s, 0, __r, __r);
};
template <class _R> concept __ld_prepare = requires(_R* __r) { ::prepare(__r, __r); };
bool __ld_energy_fits = __ld_energy<double>, __ld_describe_fits = __ld_describe<double>;
bool __ld_prepare_fits = __ld_prepare<double>;
"""
_LONG_MATHS = re.compile(
    r"^declare [^@\n]*(x86_fp80|fp128) @(?:llvm\.(\w+)\.f[\w.]+|(\w+)l)\((.+?)\).*", re.MULTILINE
)
_CONSTANT_STATIC = re.compile(r"\n.*@llvm\.invariant\.start\.p0\(i64 [1248], ptr @_ZZ([\w.]+)\).*")
# Where libc++ asks how large a growing vector's next block should be.
_VECTOR_GROWTH = re.compile(
    r"^  %([\w.]+) = (call [^@\n]*@_ZNKSt3__16vectorI[^b]\w*11__recommend\w*\(.*, i64 noundef) ([%\w.]+)\)",
    re.MULTILINE,
)
_FIRST_BLOCK = 8


def kernel_llvm(source: Source, include: Folder = None, checked: bool = True) -> str:
    """Compile a kernel, with the headers in the folder `include` in reach.

    The text defines `source.entry`, and `prepare`, `cutoffs` and `derived_size` where the source does.
    """
    text = compile_alone(source, include, [*_FLAGS, *(expose.FLAGS if checked else ())], _BEFORE, _AFTER)
    if "\nmodule asm " in text:
        raise CompileError("a kernel can't hold assembly", source.name, "write plain C++")
    module = LlvmModule(text)
    roots = [name for name in (source.entry, "prepare") if _check_entry(module, name, source)]
    roots += ["cutoffs"] * ("cutoffs" in module.definitions)
    for name in roots:
        text = _with_distinct_arguments(text, name)
    text = _with_roomy_vectors(_with_double_maths(_without_constant_guards(text)))
    text = with_whole_hypot(text)
    keep = [*roots, "derived_size"]
    if checked:
        text = expose.with_guarded_arrays(expose.with_unset_values(text), keep)
    else:
        text = optimise(text, keep, whole=True, only_inline=True)
    text = optimise(with_unrolling_marked(text, roots, keep), keep, whole=True, kernel=True)
    if checked:
        text = expose.without_undefined(text)
    _check_initialisers(text, roots, source)
    return text


def _check_entry(module: LlvmModule, name: str, source: Source) -> bool:
    """Whether the source defines this entry. Only `prepare` may be absent."""
    declaration, results, parameters = _SIGNATURES[name]
    fix = f'define it as extern "C" {declaration}'
    if name not in module.definitions:
        # A helper of the user's may be called `prepare`, but hardly with the very same arguments.
        mangled = "_Z7preparePKdPd" if name == "prepare" else f"_Z{len(name)}{name}"
        for other in module.definitions:
            if other.startswith(mangled):
                raise CompileError(f"'{name}' is not extern \"C\"", module.location(other), fix)
        if name == "prepare":
            return False
        raise CompileError(f"there is no function '{name}'", source.name, fix)
    header = module.header(name)
    found = [list(header.result.leaves), [leaf for p in header.parameters for leaf in p.type.leaves]]
    if (
        found != [results, parameters]
        or header.variadic
        or " i8 1" not in module.variables[f"__ld_{name}_fits"]
    ):
        raise CompileError(f"'{name}' has the wrong arguments or result", module.location(name), fix)
    return True


def _with_distinct_arguments(text: str, name: str) -> str:
    def mark(header: re.Match[str]) -> str:
        return re.sub(r"(\(|, )ptr (?!noalias)", r"\1ptr noalias ", header[0])

    return re.sub(rf"^define [^@\n]*@{name}\(.*", mark, text, flags=re.MULTILINE)


def _without_constant_guards(text: str) -> str:
    """Work out a `static const double x = std::sqrt(2.0)` on every call, which LLVM then folds.

    Behind its first-call guard it would be a mutable global, shared by lanes and threads.
    """
    for name in _CONSTANT_STATIC.findall(text):
        text = re.sub(rf"load i8, ptr @_ZGVZ{re.escape(name)},.*", "add i8 0, 0", text)
    return _CONSTANT_STATIC.sub("", text)


def _with_roomy_vectors(text: str) -> str:
    """Skip a growing std::vector's smallest blocks. Lanes outgrow them at different times, which is slow."""
    test = rf"  %few.\1 = icmp ult i64 \3, {_FIRST_BLOCK}\n"
    choice = rf"  %room.\1 = select i1 %few.\1, i64 {_FIRST_BLOCK}, i64 \3\n"
    return _VECTOR_GROWTH.sub(test + choice + r"  %\1 = \2 %room.\1)", text)


def _with_double_maths(text: str) -> str:
    """Define each long double function of <cmath> by the double one, which has a derivative."""
    for found in _LONG_MATHS.finditer(text):
        wide, name = found[1], found[2] or found[3]
        types = [parameter.split()[0] for parameter in found[4].split(", ")]
        if not is_maths(name) or not set(types) <= {wide, "i32"}:
            continue
        old = found[0].partition("@")[2].partition("(")[0]
        narrow = ["double" if type == wide else type for type in types]
        callee = old.replace(".f80", ".f64").replace(".f128", ".f64") if found[2] else name
        lines = [
            f"define internal {wide} @long.{old}({', '.join(f'{t} %a{i}' for i, t in enumerate(types))}) {{"
        ]
        lines += [f"%b{i} = fptrunc {wide} %a{i} to double" for i, t in enumerate(types) if t == wide]
        operands = ", ".join(f"{t} %{'b' if t == 'double' else 'a'}{i}" for i, t in enumerate(narrow))
        lines += [
            f"%x = call double @{callee}({operands})",
            f"%y = fpext double %x to {wide}",
            f"ret {wide} %y",
            "}",
        ]
        if f"@{callee}(" not in text:
            lines.append(f"declare double @{callee}({', '.join(narrow)}) nounwind memory(none)")
        text = text.replace(found[0], "\n".join(lines)).replace(f"@{old}(", f"@long.{old}(")
    return text


def _check_initialisers(text: str, roots: list[str], source: Source) -> None:
    """Nothing runs before a kernel, so a variable that needs a constructor would stay zero."""
    module = LlvmModule(text)
    if "ptr @" not in module.variables.get("llvm.global_ctors", ""):
        return
    used = translate(module, roots).globals
    for name, variable in translate(module, ["llvm.global_ctors"]).globals.items():
        if name in used and variable.data is not None and not variable.constant:
            raise CompileError(
                f"the global variable '{readable(name)}' is initialised at run time",
                source.name,
                fix="make it constexpr, or compute it inside the kernel or in prepare()",
            )
