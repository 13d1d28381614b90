"""Finding Enzyme's calls in a module. Each becomes a call of a function that linking will define."""

from __future__ import annotations

import re
from dataclasses import dataclass

from libdescriptor.backend.syntax import symbol
from libdescriptor.compiler.programs.markers import with_constant_markers
from libdescriptor.compiler.programs.text import linkage, symbols
from libdescriptor.errors import NotDifferentiableError
from libdescriptor.frontend.operands import read_attributes
from libdescriptor.frontend.reader import Header, LlvmModule, Parameter
from libdescriptor.frontend.syntax import NAME, Tokens, symbol_name
from libdescriptor.ir.nodes import Abi, Location
from libdescriptor.ir.symbols import readable

# Any other linker reports this symbol as undefined, so its name is the error message.
PREFIX = "__enzyme_call_must_be_linked_by_libdescriptor_cc."

_OURS = re.compile(r"__enzyme_(autodiff|fwddiff)")
_OTHERS = re.compile(
    r"__enzyme_(augmentfwd|augmentsize|reverse|fwdsplit|virtualreverse|batch|todense|truncate|error_estimate)"
)
_CALL = re.compile(
    rf"^(  (?:%{NAME} = )?(?:\w*tail )?(?:call|invoke) )([^@\n]*)(@{NAME})(\(.*)", re.MULTILINE
)
_DISCARDABLE = {"internal", "private", "linkonce", "linkonce_odr"}
_LONGEST_GETTER = 16  # Instructions.


@dataclass(frozen=True)
class Site:
    """One call. `constants` holds each argument's integer or symbol, where it is a constant."""

    symbol: str
    forward: bool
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
    entries = {name for name in module.declarations if _OURS.search(name)}
    if not entries:
        return text, []
    text = _with_constants_propagated(module, text, entries)
    module = LlvmModule(text)
    sites: list[Site] = []

    def replace(call: re.Match[str]) -> str:
        callee = symbol_name(call[3])
        if callee not in entries:
            return call[0]
        sites.append(site := _read(module, call, f"{PREFIX}{tag}.{len(sites)}"))
        if not site.target:
            raise NotDifferentiableError(
                "the function to differentiate is not known at compile time",
                site.location,
                f"pass the function's name, or a lambda without captures, to {readable(callee)}",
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


def _with_constants_propagated(module: LlvmModule, text: str, entries: set[str]) -> str:
    """Bring markers and functions to the calls, through variables and through wrappers, even at -O0."""
    from libdescriptor.frontend.optimise import propagate_constants

    bodies = {name: module.body(name) for name in module.definitions}
    holders: set[str] = set()
    wrappers: set[str] = set()
    wanted = entries
    while wanted:
        spelt = re.compile("|".join(re.escape(name) + r'"?\(' for name in wanted))
        found = {name for name, body in bodies.items() if spelt.search(body)} - holders
        holders |= found
        wanted = {name for name in found if _is_wrapper(module, name)}
        wrappers |= wanted
    # A lambda becomes a function pointer by a call.
    getters = {
        callee
        for name in holders
        for callee, called in symbols(bodies[name])
        if called
        and callee in bodies
        and _is_wrapper(module, callee)
        and module.header(callee).result.spelling == "ptr"
        and bodies[callee].count("\n") <= _LONGEST_GETTER
    }
    return propagate_constants(text, holders, wrappers | getters)


def _is_wrapper(module: LlvmModule, name: str) -> bool:
    """Whether a function can be inlined away, and takes what may be a marker or a function."""
    types = {leaf.kind for parameter in module.header(name).parameters for leaf in parameter.type.leaves}
    return not _DISCARDABLE.isdisjoint(linkage(module.definitions[name][0])) and bool(types - {"float"})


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
        constants.append(_constant(tokens.items[start : tokens.position]))
        tokens.accept(",")
    abi = Header(result, parameters, prefix).abi._replace(convention="")
    location = module.metadata.location(tokens.after("!dbg"))
    return Site(name, "__enzyme_fwddiff" in call[3], abi, tuple(constants), location)


def _constant(words: list[str]) -> int | str | None:
    if words[0] in ("inttoptr", "ptrtoint") and len(words) == 7:
        words = words[3:]
    if words[0][0] == "@":
        return symbol_name(words[0])
    return int(words[0]) if re.fullmatch(r"-?\d+", words[0]) else None
