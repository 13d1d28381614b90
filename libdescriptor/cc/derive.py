"""Making the object that holds a program's derivatives."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Literal

from libdescriptor.cc.batch import Batch
from libdescriptor.cc.bodies import runtime
from libdescriptor.cc.checkpoints import add_checkpoints
from libdescriptor.cc.convention import Derivative, Request
from libdescriptor.cc.gather import Gathered, Sources
from libdescriptor.cc.libraries import library_runtimes
from libdescriptor.cc.likeness import lower_allocations, stand_ins
from libdescriptor.cc.openmp.outlining import outline_phases
from libdescriptor.cc.orders import next_order
from libdescriptor.cc.passing import Passed, call, site_function
from libdescriptor.cc.simd.vectors import vectorise
from libdescriptor.cc.sites import Site
from libdescriptor.cc.stack import make_room
from libdescriptor.cc.tapes import SPLIT_CALLS, Recording
from libdescriptor.cc.units import Unit, source_names
from libdescriptor.compiler.analysis.calls import used_functions
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.autodiff.apart import forward_apart, reverse_apart
from libdescriptor.compiler.autodiff.forward import forward
from libdescriptor.compiler.autodiff.lowering import lower_derivatives
from libdescriptor.compiler.autodiff.reverse import reverse
from libdescriptor.compiler.autodiff.scatters import separate_scatters
from libdescriptor.compiler.autodiff.sums import recognise_accumulates
from libdescriptor.compiler.backend.emit import emit_module
from libdescriptor.compiler.backend.machine import Program, link_modules
from libdescriptor.compiler.backend.target import Target, named_target
from libdescriptor.compiler.ir.build import into, offset, store
from libdescriptor.compiler.ir.nodes import PTR, Block, Function, Op, Symbol, Value, append
from libdescriptor.compiler.ir.rewrite import clone_function, operands, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.ir.symbols import is_system_file, readable
from libdescriptor.errors import CompileError, NotDifferentiableError


def derive_sites(units: Sequence[Unit], foreign: Collection[str] = ()) -> bytes:
    """An object that defines every call of Enzyme in these units."""
    with in_source_terms():
        sources = Sources(units, foreign)
        derivatives = Derivatives(sources, list(sources.sites))
        derivatives.module.flat_roots = True
        holder = next(unit for unit in units if unit.sites)
        return derivatives.object([derivatives.site(name) for name in sources.sites], _target(holder.text))


@contextmanager
def in_source_terms() -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        message = re.sub(r"'(_Z\w+)'", lambda found: f"'{readable(found[1])}'", source_names(str(error)))
        raise type(error)(message) from None


def _target(text: str) -> Target:
    """The processor that clang was told to compile `main` for, or else most functions."""
    found = re.findall(r'"target-cpu"="([^"]*)"(?: "target-features"="([^"]*)")?', text)
    native = named_target("native")
    cpu, features = min(found, key=lambda pair: len(pair[1]), default=("", ""))
    return replace(native, name=cpu, cpu=cpu, features=features)


def _as_requested(target: Function, request: Request) -> Function:
    function = clone_function(target)
    body = function.body
    substitute(body, {body.params[i]: Symbol(name) for i, name in request.bound})
    if request.pointers:
        function.distinct |= {len(body.params)}
        body.params.append(Value(PTR, name="the result"))
        with into(body, function.location):
            for position, pointer in enumerate(x for x in body.yields if x.type == PTR):
                store(offset(body.params[-1], 8 * position), pointer)
    return function


class Derivatives:
    """The functions that `roots` reach, and the derivatives that have been asked of them."""

    def __init__(self, sources: Sources, roots: Sequence[str]) -> None:
        self.sources = sources
        sources.opaque |= sources.registered.names
        self.gathered = Gathered(sources, roots)
        self.module = self.gathered.module
        self._made: dict[Request, Function] = {}
        self._recordings: dict[Request, Recording] = {}
        self._started: set[str] = set()
        self._stand_ins = {function.name: function for function in stand_ins(self.module, sources)}
        if self._stand_ins:
            self.module.functions |= self._stand_ins
            self.module.address_taken |= self._stand_ins.keys() & chain(*sources.pointed_to.values())

    def function(self, name: str, where: object = None) -> Function:
        """A private copy, whose parameters have their names in the source."""
        name = self.sources.aliases.get(name, name)
        if name in self.sources.opaque and (found := self._caller(name)):
            return found
        if name not in self.module.functions:
            raise NotDifferentiableError(
                f"cannot differentiate '{name}': its body is not visible",
                where,
                "compile the file that defines it with `libdescriptor cc`, and link it statically",
            )
        function = clone_function(self.module.functions[name])
        for param, spelt in zip(function.body.params, self._parameter_names(name), strict=True):
            param.name = spelt
        return function

    def _parameter_names(self, name: str) -> list[str]:
        parameters = self.gathered.llvm.header(name).parameters
        names = [p.name.strip('%"').partition(".")[0] for p in parameters for _ in p.type.leaves]
        return ["" if name.isdigit() else name for name in names]

    def _caller(self, name: str) -> Function | None:
        """A function that only calls a registered one, whose own body is not to be differentiated."""
        header = self.sources.header(name)
        if header is None:
            return None
        body = Block([Value(leaf) for parameter in header.parameters for leaf in parameter.type.leaves])
        with into(body):
            op = Op("call", [Symbol(name), *body.params], header.result.leaves, attrs={"abi": header.abi})
            body.yields = list(append(op).results)
        return Function(name, body)

    def _define_sites(self, function: Function) -> None:
        """Make the derivatives that a function calls, so that they can be differentiated in turn."""
        callers = [function, *used_functions(self.module, [function])]
        for caller in callers:
            named = (self.sources.sites.get(x.name) for x in operands(caller.body) if isinstance(x, Symbol))
            for site in list(filter(None, named)):
                if site.mode in SPLIT_CALLS:
                    raise NotDifferentiableError(
                        f"cannot differentiate code that calls __enzyme_{site.mode}",
                        site.location,
                        "use __enzyme_autodiff or __enzyme_fwddiff there, or make that code a rule",
                    )
                defined = self.site(site.symbol)
                if site.mode == "batch":  # It calls its function as that is written.
                    callers += [x for x in used_functions(self.module, [defined]) if x not in callers]

    def site(self, symbol: str) -> Function:
        site = self.sources.sites[symbol]
        if symbol not in self.module.functions:
            if symbol in self._started:
                raise NotDifferentiableError(
                    f"'{site.target}' calls its own derivative",
                    site.location,
                    "differentiate a separate function",
                )
            self._started.add(symbol)
            self.module.functions[symbol] = site_function(site, partial(self._answer, site))
        return self.module.functions[symbol]

    def _answer(self, site: Site, passed: list[Passed]) -> list[Value]:
        if site.mode == "iter":
            return passed[0].values
        target = self.function(site.target, site.location)
        for op in target.body.walk() if target.location and is_system_file(target.location.file) else ():
            if op.location and is_system_file(op.location.file):
                op.location = site.location
        if site.mode == "batch":
            batch = Batch(site, self.sources, passed)
            return batch.deliver(batch.results())
        if site.mode in SPLIT_CALLS:
            half = SPLIT_CALLS[site.mode](site, self.sources, passed, partial(self._recording, target))
            return half.deliver(half.answer())
        whole = Derivative(site, self.sources, passed)
        return whole.deliver(
            whole.results(lambda request, args: call(self._derivative(target, request), args))
        )

    def _derivative(self, target: Function, request: Request) -> Function:
        if request not in self._made:
            function, inputs, width = _as_requested(target, request), request.inputs, request.width
            with self._own_shadows("constant" if request.shares else "stop"):
                if request.forward:
                    function = self.forward(function, inputs, width)
                else:
                    function = self.reverse(function, inputs, request.unwanted, request.results, width)
            self._made[request] = self._added(function, request, "tangent" if request.forward else "gradient")
        return self._made[request]

    def _recording(self, target: Function, request: Request) -> Recording:
        """With what each kind of second half needs, if the program has one for this function."""
        if request not in self._recordings:
            modes = {site.mode for site in self.sources.sites.values() if site.target == request.target}
            function, tangent, backward = _as_requested(target, request), None, None
            shares: Literal["constant"] | None = "constant" if request.shares else None
            if "fwdsplit" in modes:
                self._require_forward_rules(function, "reverse" in modes)
                with self._own_shadows(shares), self._prepared(function):
                    tangent = forward_apart(self.module, function, request.inputs, request.width)
                function = tangent.first
            if "reverse" in modes or tangent is None:
                with self._own_shadows(shares), self._prepared(function, True, is_higher=tangent is None):
                    backward = reverse_apart(self.module, function, request.inputs, request.width)
            recording = self._recordings[request] = Recording(request, tangent, backward)
            self._added(recording.first, request, "first")
        return self._recordings[request]

    def _require_forward_rules(self, function: Function, is_reversed_too: bool) -> None:
        """Forward mode would enter the body, and leave no call for the gradient's rule to stand for."""
        for callee in used_functions(self.module, [function]) if is_reversed_too else ():
            if (rule := self.module.custom.get(callee.name)) and not rule.forward:
                raise NotDifferentiableError(
                    f"one tape serves __enzyme_reverse and __enzyme_fwdsplit, but '{callee.name}' "
                    "has a rule for reverse mode alone",
                    callee.location,
                    "register a forward rule too, or give each mode a function of its own",
                )

    def _added(self, function: Function, request: Request, kind: str) -> Function:
        function.name = f"{source_names(request.target)}.{kind}.{len(self.module.functions)}"
        self.module.functions[function.name] = function
        return function

    @contextmanager
    def _own_shadows(self, meaning: Literal["constant", "stop"] | None) -> Iterator[None]:
        outer, self.module.own_shadows = self.module.own_shadows, meaning
        try:
            yield
        finally:
            self.module.own_shadows = outer

    @contextmanager
    def _prepared(
        self, function: Function, is_reverse: bool = False, is_higher: bool = True
    ) -> Iterator[None]:
        self._define_sites(function)
        simplify(function.body)
        if is_reverse:
            recognise_accumulates(function, Pointers(self.module, function))
            simplify(function.body)
        with next_order(self.module, function, self.sources) if is_higher else nullcontext():
            yield

    def forward(self, function: Function, inputs: Collection[int], width: int = 1) -> Function:
        with self._prepared(function):
            return forward(self.module, function, inputs, strict=True, width=width)

    def reverse(
        self,
        function: Function,
        inputs: Collection[int],
        unwanted: Collection[int] = (),
        results: bool = True,
        width: int = 1,
    ) -> Function:
        with self._prepared(function, is_reverse=True):
            return reverse(self.module, function, inputs, unwanted, True, results, width=width)[0]

    def object(self, exports: Sequence[Function], target: Target, *, visible: bool = False) -> bytes:
        """Unless `visible`, only the objects that are linked with this one can call its exports."""
        module, llvm = self.module, self.gathered.llvm
        module.functions.update((function.name, function) for function in exports)
        linked = {*llvm.definitions, *llvm.variables, *self.sources.opaque}
        # The original functions may call Enzyme too.
        names = [function.name for function in exports]
        nested = [name for name in llvm.declarations if name in self.sources.sites and name not in names]
        if visible:
            names += [self.site(name).name for name in nested]
        for name in self._stand_ins:
            del module.functions[name]
        add_checkpoints(module, [module.functions[name] for name in names])
        outline_phases(module, [module.functions[name] for name in names])
        for name in names:
            make_room(module, module.functions[name])
        pending = list(names)
        for name in pending:
            lower_allocations(module, module.functions[name])
            vectorise(module.functions[name].body, target)
            separate_scatters(module.functions[name])
            lower_derivatives(module.functions[name])
            simplify(module.functions[name].body)
            used = (x.name for x in operands(module.functions[name].body) if isinstance(x, Symbol))
            pending += [
                x
                for x in dict.fromkeys(used)
                if x in module.functions and x not in linked and x not in pending
            ]
        generated = emit_module(module, names, target, linked=linked)
        text = link_modules(self.gathered.text, generated, self.gathered.natives, names, hidden=not visible)
        own = runtime("openmp/teams.c") if "@__ld_omp_" in text else runtime()
        return Program(text, target, vectorise=True, runtime=[*library_runtimes(generated), own]).object()
