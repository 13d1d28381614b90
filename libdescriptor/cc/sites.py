"""Finding Enzyme's calls in a module. Each becomes a call of a function that linking will define."""

from __future__ import annotations

import re
from dataclasses import dataclass

from libdescriptor.cc.markers import with_constant_markers
from libdescriptor.cc.text import linkage, symbols
from libdescriptor.compiler.backend.syntax import symbol
from libdescriptor.compiler.frontend.calls import is_libm
from libdescriptor.compiler.frontend.operands import read_attributes
from libdescriptor.compiler.frontend.reader import Header, LlvmModule, Parameter
from libdescriptor.compiler.frontend.syntax import NAME, Tokens, symbol_name
from libdescriptor.compiler.ir.nodes import Abi, Location
from libdescriptor.errors import NotDifferentiableError

# Any other linker reports this symbol as undefined, so its name is the error message.
PREFIX = "__enzyme_call_must_be_linked_by_libdescriptor_cc."

COPY = "<copy>"  # In place of a constant: the argument is a temporary copy of a container.

_CONTAINER = re.compile(r'\n.* alloca %"class\.(std::(__1::)?(vector|valarray)|Eigen::(Matrix|Array))[."]')
MODES = re.compile(r"__enzyme_(autodiff|fwddiff|augmentfwd|augmentsize|reverse|fwdsplit|batch|iter)")
_OTHERS = re.compile(r"__enzyme_(todense|truncate|error_estimate)")
# We need no shadows of functions, and find the types of memory for ourselves.
_IDLE = re.compile(r"__enzyme_(virtualreverse|double|float|integer|pointer)")
_CALL = re.compile(
    rf"^(  (?:%{NAME} = )?(?:\w*tail )?(?:call|invoke) )([^@\n]*)(@{NAME})(\(.*(?:\n +to label .*)?)",
    re.MULTILINE,
)
_ON_NUMBERS = re.compile(r"(double|float|x86_fp80) @\w+\(((?:(?:double|float|x86_fp80|i32|i64)(?:, )?)+)\)")
_DISCARDABLE = {"internal", "private", "linkonce", "linkonce_odr"}
_LONGEST_GETTER = 16  # Instructions.
_DEEPEST_WRAPPER = 16


@dataclass(frozen=True)
class Site:
    """One call of `__enzyme_<mode>`. `constants` holds each argument's integer or symbol, if it has one."""

    symbol: str
    mode: str
    abi: Abi
    constants: tuple[int | str | None, ...]
    location: Location | None

    @property
    def start(self) -> int:
        """The position of the argument that is the function to differentiate."""
        return int(bool(self.abi.parameters) and "sret" in self.abi.parameters[0][1])

    @property
    def target(self) -> str:
        found = self.constants[self.start :][:1]
        return found[0] if found and isinstance(found[0], str) else ""


def take_sites(text: str, tag: str) -> tuple[str, list[Site]]:
    """`tag` sets this module's sites apart from those of others."""
    if "enzyme_" not in text:
        return text, []
    text = with_constant_markers(text)
    module = LlvmModule(text)
    _refuse_other_modes(module, text)
    text = _with_idle_calls_defined(module, text)
    entries = {name for name in module.declarations if MODES.search(name)}
    if not entries:
        return text, []
    if given_functions := {name for name in entries if "__enzyme_iter" not in name}:
        text = _with_maths_wrapped(_with_constants_propagated(text, given_functions), given_functions)
    module = LlvmModule(text)
    sites: list[Site] = []

    def replace(call: re.Match[str]) -> str:
        callee = symbol_name(call[3])
        if callee not in entries:
            return call[0]
        sites.append(site := _read(module, call, f"{PREFIX}{tag}.{len(sites)}"))
        if site.mode == "iter":
            _require_counts(site)
        elif not site.target:
            raise NotDifferentiableError(
                "the function to differentiate is not known at compile time",
                site.location,
                "pass its name or a lambda without captures, and make any wrapper static or inline",
            )
        result = f"{site.abi.result_attributes} {site.abi.result}"
        return f"{call[1]}{result} {symbol(site.symbol)}{call[4]}"

    text = _CALL.sub(replace, text)
    for site in sites:
        types = ", ".join(type for type, _ in site.abi.parameters)
        text += f"\ndeclare {site.abi.result} {symbol(site.symbol)}({types})\n"
    return text, sites


def _refuse_other_modes(module: LlvmModule, text: str) -> None:
    if any(map(_OTHERS.search, module.declarations)):
        for call in _CALL.finditer(text):
            if found := _OTHERS.search(call[3]):
                raise NotDifferentiableError(
                    f"{found[0]} is not supported",
                    module.metadata.location(Tokens(call[4]).after("!dbg")),
                    "use __enzyme_autodiff or __enzyme_fwddiff",
                )


def _require_counts(site: Site) -> None:
    types = [site.abi.result, *(type for type, _ in site.abi.parameters)]
    if len(types) != 3 or len(set(types)) > 1 or not re.fullmatch(r"i\d+", types[0]):
        raise NotDifferentiableError(
            "__enzyme_iter takes two integers, and returns one, all of the same type",
            site.location,
            "declare it as `long __enzyme_iter(long, long)`",
        )


def _with_idle_calls_defined(module: LlvmModule, text: str) -> str:
    """Each calls a function that returns its first argument, if anything, and does no more."""
    idle, bodies = set(filter(_IDLE.search, module.declarations)), list[str]()

    def replace(call: re.Match[str]) -> str:
        if symbol_name(call[3]) not in idle:
            return call[0]
        site = _read(module, call, f"__ld_idle.{len(bodies)}")
        result, types = site.abi.result, [type for type, _ in site.abi.parameters]
        if "virtualreverse" in call[3] and types != [result]:
            raise NotDifferentiableError(
                "__enzyme_virtualreverse takes one pointer, and returns one",
                site.location,
                "declare it so, or leave it out: a function is its own shadow here",
            )
        returned = "" if result == "void" else " %x0" if types[:1] == [result] else " zeroinitializer"
        listed = ", ".join(f"{type} %x{i}" for i, type in enumerate(types))
        bodies.append(
            f"\ndefine internal {result} @{site.symbol}({listed}) alwaysinline {{\nentry:\n"
            f"  ret {result}{returned}\n}}\n"
        )
        return f"{call[1]}{result} @{site.symbol}{call[4]}"

    return _CALL.sub(replace, text) + "".join(bodies) if idle else text


def _with_constants_propagated(text: str, entries: set[str]) -> str:
    """Bring markers and functions to the calls, through variables and through wrappers, even at -O0."""
    from libdescriptor.compiler.frontend.optimise import propagate_constants

    inlined: set[str] = set()
    folded: set[str] = set()
    for attempt in range(_DEEPEST_WRAPPER):
        module = LlvmModule(text)
        bodies = {name: module.body(name) for name in module.definitions}
        calls = {
            name: [call for call in _CALL.finditer(body) if symbol_name(call[3]) in entries]
            for name, body in bodies.items()
            if "__enzyme_" in body
        }
        # A wrapper is given the function, or is a variadic template, which may be given markers.
        unsure = {
            name
            for name, found in calls.items()
            if attempt and found and ("Dp" in name or not all(_read(module, x, "").target for x in found))
        }
        # A lambda becomes a function pointer by a call.
        getters = {
            callee
            for name in unsure
            for callee, called in symbols(bodies[name])
            if called and callee in bodies and bodies[callee].count("\n") <= _LONGEST_GETTER
            if module.header(callee).result.spelling == "ptr"
        }
        wrappers = {name for name in unsure | getters if _is_discardable(module, name)}
        # Inlining a wrapper's own getters may be enough, and leaves it for a debugger to find.
        wrappers = (wrappers & getters) - inlined or wrappers - inlined
        if not wrappers and folded.issuperset(name for name, found in calls.items() if found):
            break
        inlined |= wrappers
        callers = {name for name, body in bodies.items() if any(x in body for x in wrappers)}
        folded |= {*calls, *callers}
        text = propagate_constants(text, {*calls, *callers}, wrappers)
    return text


def _with_maths_wrapped(text: str, entries: set[str]) -> str:
    """A function of libm has no body to differentiate, but one that calls it has."""
    module, wrappers = LlvmModule(text), dict[str, str]()

    def wrap(call: re.Match[str]) -> str:
        name = _read(module, call, "").target if symbol_name(call[3]) in entries else ""
        line = module.declarations[name][0] if name in module.declarations else ""
        declared = _ON_NUMBERS.search(re.sub(r" noundef| nofpclass\(.*?\)", "", line))
        if not declared or not is_libm(name):
            return call[0]
        result, listed = declared[1], ", ".join(f"{x} %x{i}" for i, x in enumerate(declared[2].split(", ")))
        wrappers[name] = (
            f"\ndefine internal {result} @{name}.call({listed}) {{\nentry:\n"
            f"  %y = call {result} @{name}({listed})\n  ret {result} %y\n}}\n"
        )
        return call[1] + call[2] + call[3] + re.sub(rf"@{name}\b", f"@{name}.call", call[4], count=1)

    return _CALL.sub(wrap, text) + "".join(wrappers.values())


def _is_discardable(module: LlvmModule, name: str) -> bool:
    return not _DISCARDABLE.isdisjoint(linkage(module.definitions[name][0]))


def _read(module: LlvmModule, call: re.Match[str], name: str) -> Site:
    head, tokens = Tokens(call[2]), Tokens(call[4])
    prefix = module.read_prefix(head)
    result = module.types.read(head)
    parameters: list[Parameter] = []
    constants: list[int | str | None] = []
    tokens.expect("(")
    while not tokens.accept(")"):
        type = module.types.read(tokens)
        parameters.append(Parameter(type, read_attributes(tokens, module.types)[0]))
        start = tokens.position
        while tokens.peek() not in (",", ")"):
            if tokens.peek() in "([{<":
                tokens.skip_group()
            else:
                tokens.take()
        words = tokens.items[start : tokens.position]
        constants.append(COPY if _is_copied_container(call, words[0]) else _constant(words))
        tokens.accept(",")
    abi = Header(result, parameters, prefix).abi._replace(convention="")
    location = module.metadata.location(tokens.after("!dbg"))
    mode = MODES.search(call[3])
    return Site(name, mode[1] if mode else "", abi, tuple(constants), location)


def _is_copied_container(call: re.Match[str], value: str) -> bool:
    """Clang names the copy of an object that is passed by value."""
    if not value.startswith("%agg.tmp"):
        return False
    start = call.string.rfind(f"\n  {value} = alloca ", 0, call.start())
    return start >= 0 and _CONTAINER.match(call.string, start) is not None


def _constant(words: list[str]) -> int | str | None:
    if words[0] in ("inttoptr", "ptrtoint") and len(words) == 7:
        words = words[3:]
    if words[0][0] == "@":
        return symbol_name(words[0])
    return int(words[0]) if re.fullmatch(r"-?\d+", words[0]) else None
