"""What is known of a call without looking at memory: whom it may reach, and what libraries do."""

from __future__ import annotations

import re
from collections.abc import Iterable

from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import Function, Global, Module, Op, Symbol, number
from libdescriptor.compiler.ir.rewrite import operands

# These write no float and keep no pointer that leads to one.
_HARMLESS_FUNCTIONS = re.compile(
    r"""_*( v?[fds]?n?printf | f?puts | f?putc | putchar | fwrite | fflush | fopen | fclose | perror | write
        | assert_fail | abort | exit | errno_location | getenv | malloc_usable_size | malloc_size
        | st[rp]n?(cpy|cat|cmp|len|dup|casecmp) | strr?chr | strstr | memchr | memcmp | bcmp
        | ato[ifl] | strto(u?ll?|[df]) | s?rand(om|_r)? | [dlms]rand48 | clock(_gettime)? | time
        | gettimeofday | u?sleep | cxa_guard_\w+ | cxa_atexit | pthread_mutex_\w+ | fpclassifyf?
        | isnanf? | isinff? | FortranAio(Begin\w+Output|Output\w+|EndIoStatement) )(_chk|_unlocked)?$
    | _ZN9__gnu_cxx12__to_xstring
    | _ZN?K?( So | Ss | St3__1ls | Stls | St3__1\d+__shared_(weak_)?count(D[12]|13__get_deleter)
        | St(3__1|7__cxx11)?\d+( basic_ostream | basic_stringI[cw] | basic_ios | __ostream_insert | ios_base
            | locale | ctype | chrono\w+3now | to_string | endl | __next_prime | __throw_ ) )""",
    re.VERBOSE,
)
# Reference counts, guards of static variables, barriers and comments.
_HARMLESS_INSTRUCTIONS = re.compile(
    r"""atomicrmw\ (volatile\ )?(add|sub)\  | fence | load\ atomic\ (volatile\ )?i\d
    | call\ void\ asm\ (sideeffect\ )?"(\#[^"]*)?"[^{]*$""",
    re.VERBOSE,
)
_OUTPUT = re.compile(
    r"""_*(v?f?printf(_chk)?|f?puts|f?putc|putchar|fwrite|fflush)$ | _ZN?(So|St.*ostream)
    | _FortranAio(BeginExternal\w*Output|Output\w+|EndIoStatement)$""",
    re.VERBOSE,
)
_VA_LIST = re.compile(r"llvm\.va_(start|end|copy)")
_PARALLEL = {
    "OpenMP": re.compile(r"__kmpc_|GOMP_|__tgt_"),
    "MPI": re.compile(r"P?MPI_|p?mpi_\w+_$"),
    "CUDA": re.compile(r"(__)?cuda[A-Z]|cu(blas|fft|sparse|solver)|cu(Launch|Mem|Ctx)"),
}
# Without a rule, these are like any other foreign call: they can meet no message that has a derivative.
_MPI_APART = re.compile(
    r"""P?MPI_( Scan | Exscan | Alltoallw | Neighbor_\w+ | Reduce_local | Pack\w* | Unpack\w*
    | I(barrier|bcast|(all)?(gather|reduce)\w*|scatter\w*|alltoall\w*|(ex)?scan|neighbor_\w+)
    | (Type|Op|Info)_\w+ | Comm_[gs]et_\w+ | File_(open|close|write\w*|set_\w+|sync)
    | (Dist_g|G)raph_\w+ | Wtime | Comm_(rank|size) | Abort )$""",
    re.VERBOSE,
)
# How the names of the constructors of std::string start in each library, and the rest of the copying one.
_STRINGS = {
    "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEC": "1ERKS4_",
    "_ZNSt3__112basic_stringIcNS_11char_traitsIcEENS_9allocatorIcEEEC": "1ERKS5_",
}


def string_copier(name: str | None) -> str | None:
    """The constructor that copies a string, if this one makes a string."""
    return next((start + rest for start, rest in _STRINGS.items() if name and name.startswith(start)), None)


def is_harmless(op: Op) -> bool:
    """Whether a call or an opaque instruction is one that we know to leave floats alone."""
    if op.attrs.get("aside"):
        return True
    if op.name == "opaque":
        return _HARMLESS_INSTRUCTIONS.match(op.attrs["text"]) is not None
    is_named = isinstance(op.args[0], Symbol) and not op.attrs.get("own")
    return is_named and _HARMLESS_FUNCTIONS.match(op.args[0].name) is not None


def is_output(call: Op) -> bool:
    """Whether it writes to a stream. It returns that stream, or a count that hardly matters."""
    return not call.attrs.get("own") and _OUTPUT.match(call.args[0].name) is not None


def only_prints(function: Function) -> bool:
    """Whether it can do no more with a float than hand it to printf and the like, as a logger does."""
    for op in function.body.walk():
        if op.name in ops.COPIES or any(x.type.is_float for x in (*op.args, *op.results)):
            return False
        if op.name == "memset" or (op.name == "store" and op.args[1].type.size >= 8):
            return False
        if op.name in ("call", "opaque") and not (is_harmless(op) or _VA_LIST.search(_spelling(op))):
            return False
    return True


def _spelling(op: Op) -> str:
    return op.attrs["text"] if op.name == "opaque" else op.args[0].name or ""


def called_name(op: Op) -> str:
    """Empty unless this is a direct call."""
    return op.args[0].name if op.name == "call" and isinstance(op.args[0], Symbol) else ""


def parallel_library(call: Op) -> str | None:
    name = called_name(call)
    found = (library for library, pattern in _PARALLEL.items() if pattern.match(name))
    return None if _MPI_APART.match(name) else next(found, None)


def fits(call: Op, function: Function) -> bool:
    body = function.body
    return (
        (function.abi is None or function.abi.fixed is None)
        and [x.type for x in call.args[1:]] == [x.type for x in body.params]
        and [x.type for x in call.results] == [x.type for x in body.yields]
    )


def direct_callee(module: Module, op: Op) -> Function | None:
    """The body that a call names, unless a rule of the user's stands for it."""
    if op.name != "call" or not isinstance(op.args[0], Symbol) or op.attrs.keys() & {"custom", "aside"}:
        return None
    function = module.functions.get(op.args[0].name)
    # A call to a derivative is under construction, and so may not fit yet.
    return function if function and (op.attrs.get("derivative") or fits(op, function)) else None


def used_functions(module: Module, roots: Iterable[Function]) -> list[Function]:
    """The functions that the roots name, directly or through other functions and globals."""
    names = dict.fromkeys(x.name for f in roots for x in operands(f.body) if isinstance(x, Symbol))
    pending = list(names)
    for name in pending:
        found: Iterable[str] = ()
        if name in module.functions:
            found = (x.name for x in operands(module.functions[name].body) if isinstance(x, Symbol))
        elif name in module.globals:
            found = (target for target, _ in module.globals[name].pointers.values())
        for other in found:
            if other not in names:
                names[other] = None
                pending.append(other)
    return [module.functions[name] for name in names if name in module.functions]


class Addresses:
    """The functions that a pointer of unknown origin may lead to."""

    def __init__(self, module: Module, root: Function) -> None:
        self._module = module
        self._slots: dict[str, set[int]] = {}  # Of the functions in vtables.
        self._anywhere: set[str] = set()
        for variable in module.globals.values():
            if variable.name.startswith("_ZTV"):
                self._read_vtable(variable)
            else:
                self._anywhere.update(name for name, _ in variable.pointers.values())
        self._anywhere |= module.address_taken - self._slots.keys()
        for function in (root, *module.functions.values()):
            for block in function.body.blocks():
                uses = [x for op in block.ops for x in op.args[op.name == "call" :]] + block.yields
                self._anywhere.update(x.name for x in uses if isinstance(x, Symbol))

    def _read_vtable(self, table: Global) -> None:
        """A class with several bases has several runs of functions, each after its type's description."""
        start, previous = 0, None
        for at, (name, _) in sorted(table.pointers.items()):
            if name.startswith("_ZTI"):
                start, previous = at + 8, at
                continue
            start, previous = at if previous is None else start, at
            self._slots.setdefault(name, set()).add(at - start)

    def candidates(self, call: Op) -> list[Function]:
        entry = made_by(call.args[0], "load")
        step = made_by(entry[0], "ptradd") if entry else []
        is_virtual = bool(entry and made_by((step or entry)[0], "load"))
        slot = (number(step[1]) if step else 0) if is_virtual else None
        names = self._anywhere | {name for name, at in self._slots.items() if slot is None or slot in at}
        functions = self._module.functions
        return [functions[name] for name in sorted(names & functions.keys()) if fits(call, functions[name])]
