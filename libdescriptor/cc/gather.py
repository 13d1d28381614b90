"""Joining and optimising the part of a program that some functions reach."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from libdescriptor.cc import hints
from libdescriptor.cc.bodies import library_bodies
from libdescriptor.cc.directives import Directives
from libdescriptor.cc.eigen import with_eigen_edited
from libdescriptor.cc.natives import is_native
from libdescriptor.cc.openmp.calls import uses_openmp, with_plain_forks
from libdescriptor.cc.openmp.regions import lower_openmp
from libdescriptor.cc.registrations import read_registrations
from libdescriptor.cc.sites import PREFIX
from libdescriptor.cc.text import is_local, linkage, relinked, renamed, symbols, without_bodies
from libdescriptor.cc.units import Unit
from libdescriptor.compiler.backend.syntax import symbol
from libdescriptor.compiler.frontend.llvm_types import LlvmType
from libdescriptor.compiler.frontend.optimise import optimise
from libdescriptor.compiler.frontend.reader import Header, LlvmModule
from libdescriptor.compiler.frontend.syntax import NAME, Tokens
from libdescriptor.compiler.frontend.translate import translate
from libdescriptor.compiler.ir import ops
from libdescriptor.errors import NotDifferentiableError

# Inlining a function may add this many unoptimised instructions, counting every copy but one.
_MOST_COPIED = 30_000
_ROOTS = "__ld_roots"
_BODY = ".body"  # Ends the name under which a function with a rule is optimised, apart from its callers.

_INDIRECT_CALL = re.compile(rf"^  (?:%{NAME} = )?(?:\w*tail )?(?:call|invoke) ([^@\n]*?)%{NAME}(\(.*)", re.M)
_SITE_CALL = re.compile(re.escape(PREFIX) + r'[\w."]+\((ptr [^,]*sret[^,]*,)?[^@\n]*@' + NAME)
_NATIVE_ONLY = re.compile(
    rf"^(module asm |@llvm\.[\w.]+ = appending |\${NAME} = comdat |!llvm\.(linker|dependent)).*", re.MULTILINE
)
_COMDAT = re.compile(rf'c"[^"\n]*"|(,? comdat(?:\(\${NAME}\))?)(?=[ ,]|$)')
_HAS_COMDAT = re.compile(r"\n(?:@|define ).* comdat.*(?=\n)")
_ALIAS = re.compile(rf'^@{NAME} = [a-z_() ]*\balias [^"\n]*ptr @{NAME}$', re.MULTILINE)
_VISIBILITY = re.compile(
    rf"^(declare (?:!\w+ !\d+ )*|@{NAME} = external )((?:dso_local|hidden) )+", re.MULTILINE
)
_STRING = re.compile(r"\ndefine available_externally [^@]*@_ZNK?(Ss|St(7__cxx11|3__1)12basic_string)")
# From C++20 on, GCC's headers define these too, but its library still has them.
_STRING_CORE = re.compile(
    r"""_ZNK?St7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE( (C[12]|aS)E(RK|O)S4_$ | D[12]Ev$
    | 12_Alloc_hiderC | \d+_S_(copy|copy_chars|move|assign)E
    | \d+_M_(data|local_data|length|set_length|capacity|create|dispose|assign|append|replace|mutate)E )""",
    re.VERBOSE,
)
_LIBM = "|".join(sorted(ops.MATHS))
_LIBM_DECLARATION = re.compile(
    rf"^(declare [^@\n]*(?:double|float) @(?:{_LIBM})f?\((?:double|float)[^()]*\)).*", re.MULTILINE
)

# A definition: the position of its unit, and its name.
Key = tuple[int, str]


class Sources:
    """A program's units. `foreign` names what other objects define, overriding any weak definition."""

    def __init__(self, units: Sequence[Unit], foreign: Collection[str] = ()) -> None:
        self.units = units
        self.modules = [LlvmModule(unit.text) for unit in units]
        self.sites = {site.symbol: site for unit in units for site in unit.sites}
        self.shared = {name for unit in units for name in unit.shared}
        self.registered = read_registrations(self.modules)
        # LLVM must not look inside these, or it would inline them or pass their arguments around them.
        self.opaque = {*self.registered.inactive, *self.registered.custom, *foreign}
        self.opaque.update(filter(is_native, self.shared))
        self.exported: dict[str, Key] = {}
        self.aliases: dict[str, str] = {}
        strong: dict[str, Key] = {}
        for position, module in enumerate(self.modules):
            for name, line in _definitions(module):
                if not is_local(line):
                    self.exported.setdefault(name, (position, name))
                    if set(linkage(line)) <= {"dso_local", "hidden", "protected"}:
                        strong[name] = position, name
            for name in module.aliases:
                if module.resolve(name) in self.exported:
                    self.aliases[name] = module.resolve(name)
        self.exported |= strong

    def find(self, name: str, position: int | None = None) -> Key | None:
        if position is not None:
            module = self.modules[position]
            name = module.resolve(name)
            line = (
                module.definitions[name][0] if name in module.definitions else module.variables.get(name, "")
            )
            if is_local(line):
                return position, name
        return self.exported.get(self.aliases.get(name, name))

    def text(self, key: Key) -> str:
        module, name = self.modules[key[0]], key[1]
        return module.body(name) if name in module.definitions else module.variables[name]

    def header(self, name: str) -> Header | None:
        """The signature that a function was defined with."""
        key = self.find(name)
        return self.modules[key[0]].header(key[1]) if key is not None and self.is_function(key) else None

    def variable_type(self, function: str, name: str) -> LlvmType | None:
        """The type of a local variable, where the function is still unoptimised and has kept its names."""
        key = self.find(function)
        found = key and re.search(rf"%{re.escape(name)} = alloca (.*)", self.text(key))
        return self.modules[key[0]].types.read(Tokens(found[1])) if key and found else None

    def names_function(self, name: str) -> bool:
        return any(name in module.definitions or name in module.declarations for module in self.modules)

    def is_function(self, key: Key) -> bool:
        return key[1] in self.modules[key[0]].definitions

    @cached_property
    def pointed_to(self) -> dict[tuple[str, ...], list[str]]:
        """By signature, the functions whose addresses are taken for more than being differentiated."""
        taken: dict[str, None] = {}
        for unit in self.units:
            text = re.sub(r"^(!|@llvm\.|@\S*__enzyme_).*", "", _SITE_CALL.sub("", unit.text), flags=re.M)
            taken.update((name, None) for name, called in symbols(text) if not called)
        found: dict[tuple[str, ...], list[str]] = {}
        for key in dict.fromkeys(map(self.find, taken)):
            if key is not None and self.is_function(key) and key[1] in self.shared:
                header = self.modules[key[0]].header(key[1])
                types = (header.result, *(parameter.type for parameter in header.parameters))
                found.setdefault(tuple(type.spelling for type in types), []).append(key[1])
        return found


def _definitions(module: LlvmModule) -> Iterable[tuple[str, str]]:
    yield from ((name, line[0]) for name, line in module.definitions.items())
    yield from ((name, line) for name, line in module.variables.items() if not line.startswith("extern"))


class Gathered:
    """`text` is optimised LLVM and `module` its translation. The program's objects define the `natives`."""

    def __init__(self, sources: Sources, roots: Iterable[str]) -> None:
        self.sources = sources
        self._calls: dict[Key, list[Key]] = {}
        self._required = set(roots)  # Failing to translate one of these is an error.
        self._pointed_to: set[str] = set()
        self._named: set[str] = set()
        self._reach()
        self._refuse_directives()
        defined = {name for _, name in self._calls}
        ruled = defined & sources.opaque & sources.registered.custom.keys()
        required = sorted((self._required & defined) - sources.opaque)
        self._refuse_handlers(required)
        kept = sorted({*required, *((self._pointed_to & defined) - ruled), *(x + _BODY for x in ruled)})
        self.natives = (defined & sources.shared) | set(required)

        keeper = f"@{_ROOTS} = constant [{len(kept)} x ptr] [{', '.join(f'ptr {symbol(x)}' for x in kept)}]"
        keeper += "".join(f"\ndeclare void {symbol(name)}()" for name in kept)
        texts = [self._prepared(i, ruled) for i in sorted({position for position, _ in self._calls})]
        has_threads = uses_openmp(self._named)
        texts = list(map(with_plain_forks, texts)) if has_threads else texts
        texts += library_bodies(self._named, texts)
        keep = {*self.natives, *kept, _ROOTS}
        self.text = optimise(
            [*texts, keeper],
            keep,
            whole=True,
            outlined=self._too_big(),
            atomics=has_threads,
            foreign=sources.opaque,
        )
        self.llvm = LlvmModule(self.text)

        self.module = module = translate(self.llvm, [*required, _ROOTS])
        del module.globals[_ROOTS]
        hints.settle(module)
        for name in ruled:
            if function := module.functions.pop(name + _BODY, None):
                function.name, module.functions[name] = name, function
        module.inactive = set(sources.registered.inactive)
        module.custom = {
            name: rule for name, rule in sources.registered.custom.items() if name in self._named
        }
        module.address_taken = self._pointed_to & module.functions.keys()
        if has_threads:
            lower_openmp(module)

    def _reach(self) -> None:
        sources = self.sources
        pending: list[tuple[str, int | None]] = [(name, None) for name in sorted(self._required)]
        for name, position in pending:
            rule = sources.registered.custom.get(name, ())
            if name not in self._named:
                self._named.add(name)
                more = list(filter(None, rule))
                if site := sources.sites.get(name):
                    more += [x for x in site.constants if isinstance(x, str) and sources.names_function(x)]
                self._required.update(more)
                pending += [(other, None) for other in more]
            key = sources.find(name, position)
            # A function with a rule for only one mode needs its body for the other.
            hidden = name in sources.opaque and all(rule)
            if key is None or key in self._calls or (hidden and sources.is_function(key)):
                continue
            text = sources.text(key)
            mentions = symbols(text)
            pending += [(other, key[0]) for other in dict.fromkeys(other for other, _ in mentions)]
            callees = (sources.find(other, key[0]) for other, called in mentions if called)
            self._calls[key] = [callee for callee in callees if callee is not None]
            for call in _INDIRECT_CALL.finditer(text):
                for other in sources.pointed_to.get(_signature(sources.modules[key[0]], call), ()):
                    if other not in self._pointed_to:
                        self._pointed_to.add(other)
                        pending.append((other, None))

    def _refuse_directives(self) -> None:
        """In any unit, as a declaration may carry one. A registration overrides it."""
        sources = self.sources
        for position, module in enumerate(sources.modules):
            directives = Directives(module)
            for name in sorted(self._named - sources.opaque):
                key = sources.find(name, position)
                if key is None or key in self._calls:
                    directives.refuse(name)

    def _refuse_handlers(self, roots: list[str]) -> None:
        """Derivatives never catch. A handler that only cleans up and throws again won't be missed."""
        keys = dict.fromkeys(map(self.sources.find, roots))
        pending = list(keys)
        for key in pending:
            if key is None or key not in self._calls:
                continue
            text, metadata = self.sources.text(key), self.sources.modules[key[0]].metadata
            handler = re.search(r"@__cxa_begin_catch\(.*!dbg (!\d+)", text)
            if handler and "@__cxa_rethrow" not in text and metadata.is_users(handler[1]):
                raise NotDifferentiableError(
                    "cannot differentiate a function that catches exceptions",
                    metadata.location(handler[1]),
                    "catch them around the derivative's call, or register this function as inactive",
                )
            more = [x for x in self._calls[key] if x not in keys and x[1] not in self.sources.opaque]
            keys.update(dict.fromkeys(more))
            pending += more

    def _too_big(self) -> set[str]:
        """The functions that are called so often that inlining them all would swamp the compiler."""
        counts = Counter(callee for callees in self._calls.values() for callee in callees)
        sizes: dict[Key, int] = {}
        outlined = set()
        for root in self._calls:
            stack = [(root, iter(self._calls[root]))] if root not in sizes else []
            sizes.setdefault(root, 0)
            while stack:
                key, callees = stack[-1]
                callee = next((x for x in callees if x in self._calls and x not in sizes), None)
                if callee is not None:
                    sizes[callee] = 0
                    stack.append((callee, iter(self._calls[callee])))
                    continue
                stack.pop()
                text = self.sources.text(key)
                # Most loads and stores of unoptimised code vanish, so count the rest.
                own = text.count("\n") - sum(
                    map(text.count, (" load ", " store ", " alloca ", "#dbg", " call "))
                )
                sizes[key] = own + sum(sizes.get(x, 0) for x in self._calls[key])
                if sizes[key] > 300 and sizes[key] * (counts[key] - 1) > _MOST_COPIED:
                    outlined.add(key[1])
                    sizes[key] = 1
        return outlined

    def _prepared(self, position: int, ruled: Collection[str]) -> str:
        """A unit without what its own object has done already, such as running constructors."""
        sources = self.sources
        module = sources.modules[position]
        text = sources.units[position].text
        if " ifunc " not in text and "blockaddress(" not in text:  # These need bodies, even if unused.
            unreached = (x for x in module.definitions if (position, x) not in self._calls)
            text = without_bodies(text, dict.fromkeys(unreached))
        text = hints.declared(hints.with_marked_buckets(with_eigen_edited(text, module, sources.opaque)))
        text = _NATIVE_ONLY.sub("", text)
        text = _HAS_COMDAT.sub(lambda line: _COMDAT.sub(lambda x: "" if x[1] else x[0], line[0]), text)
        aliases = {name: module.resolve(name) for name in module.aliases}
        text = renamed(_ALIAS.sub("", text), aliases)
        # Another unit may define as an alias what this one declares.
        for name in module.declarations.keys() & sources.aliases.keys():
            other = sources.aliases[name]
            if other in module.declarations or other in module.definitions or other in aliases.values():
                text = text.replace(module.declarations[name][0], "")
            aliases[name] = other
        text = renamed(text, {name: aliases[name] for name in aliases if name in module.declarations})
        hidden = (
            x for x in sources.opaque & module.definitions.keys() if not is_local(module.definitions[x][0])
        )
        moved = {x: x + _BODY if x in ruled and sources.find(x) == (position, x) else None for x in hidden}
        # A short string points into the object that holds it, whose types its code would then confuse.
        moved |= {name: None for name in module.definitions if _is_library_string(module, name)}
        text = without_bodies(text, moved)

        def settled(name: str, words: list[str]) -> list[str]:
            # Which weak definition wins is known by now, so its body can be trusted.
            if "weak" in words or "linkonce" in words:
                return ["weak_odr"]
            return [word for word in words if word not in ("dso_local", "hidden", "protected")]

        text = _VISIBILITY.sub(r"\1", relinked(text, settled))
        # Derivatives leave errno alone, and knowing that lets LLVM move and merge these calls.
        return _LIBM_DECLARATION.sub(r"\1 nounwind willreturn memory(none)", text)


def _is_library_string(module: LlvmModule, name: str) -> bool:
    """Whether it is a method of std::string that the C++ library defines. It lacks those always inlined."""
    line = module.definitions[name][0]
    if not _STRING.match(line):
        return _STRING_CORE.match(name) is not None
    group = re.search(r" (#\d+)", line)
    return not group or " alwaysinline" not in module.groups[group[1]]


def _signature(module: LlvmModule, call: re.Match[str]) -> tuple[str, ...]:
    head, tokens = Tokens(call[1]), Tokens(call[2])
    module.read_prefix(head)
    types = [module.types.read(head).spelling]
    tokens.expect("(")
    while not tokens.accept(")"):
        types.append(module.types.read(tokens).spelling)
        while tokens.peek() != ")" and not tokens.accept(","):
            if tokens.peek() in "([{<":
                tokens.skip_group()
            else:
                tokens.take()
    return tuple(types)
