"""Making the object that holds a program's derivatives."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain

from libdescriptor.cc.batch import Batch
from libdescriptor.cc.bodies import runtime
from libdescriptor.cc.checkpoints import add_checkpoints
from libdescriptor.cc.convention import Derivative, Request
from libdescriptor.cc.directions import rehearsal
from libdescriptor.cc.gather import Gathered, Sources
from libdescriptor.cc.libraries import library_runtimes
from libdescriptor.cc.likeness import lower_allocations, stand_ins
from libdescriptor.cc.openmp.outlining import outline_phases
from libdescriptor.cc.orders import next_order
from libdescriptor.cc.passing import Passed, site_function
from libdescriptor.cc.sites import Site
from libdescriptor.cc.stack import make_room
from libdescriptor.cc.units import Unit, source_names
from libdescriptor.compiler.analysis.calls import used_functions
from libdescriptor.compiler.analysis.pointers import Pointers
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
from libdescriptor.compiler.ir.symbols import readable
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


def _call(function: Function, arguments: Sequence[Value]) -> list[Value]:
    types = [value.type for value in function.body.yields]
    return append(Op("call", [Symbol(function.name), *arguments], types)).results


def _leave_pointers(function: Function) -> None:
    body = function.body
    function.distinct |= {len(body.params)}
    body.params.append(Value(PTR, name="the result"))
    with into(body, function.location):
        for position, pointer in enumerate(x for x in body.yields if x.type == PTR):
            store(offset(body.params[-1], 8 * position), pointer)


class Derivatives:
    """The functions that `roots` reach, and the derivatives that have been asked of them."""

    def __init__(self, sources: Sources, roots: Sequence[str]) -> None:
        self.sources = sources
        sources.opaque |= sources.registered.names
        self.gathered = Gathered(sources, roots)
        self.module = self.gathered.module
        self._made: dict[tuple[Request, bool], Function] = {}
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
        for caller in (function, *used_functions(self.module, [function])):
            for value in list(operands(caller.body)):
                if isinstance(value, Symbol) and value.name in self.sources.sites:
                    self.site(value.name)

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
        if site.mode == "batch":
            batch = Batch(site, self.sources, passed)
            self._define_sites(target)
            return batch.deliver(batch.results())

        def run(request: Request, arguments: list[Value]) -> list[Value]:
            count, width = len(target.body.params) + request.pointers, request.width
            lanes = [arguments[:count] + arguments[count + k :: width] for k in range(width)]
            runs = [_call(self._derivative(target, request, k < width - 1), x) for k, x in enumerate(lanes)]
            count = len(target.body.yields)
            return runs[-1][:count] + [x for found in zip(*runs, strict=True) for x in found][count * width :]

        call = Derivative(site, self.sources, passed)
        return call.deliver(call.results(run))

    def _derivative(self, target: Function, request: Request, rehearse: bool) -> Function:
        if (request, rehearse) not in self._made:
            function = clone_function(target)
            substitute(function.body, {function.body.params[i]: Symbol(name) for i, name in request.bound})
            if request.pointers:
                _leave_pointers(function)
            if rehearse:
                function = rehearsal(
                    self.module, self._derivative(target, request, False), len(function.body.params)
                )
            elif request.forward:
                function = self.forward(function, request.inputs)
            else:
                function = self.reverse(function, request.inputs, request.unwanted, request.results)
            kind = "tangent" if request.forward else "gradient"
            function.name = f"{source_names(request.target)}.{kind}.{len(self._made)}"
            self._made[request, rehearse] = self.module.functions[function.name] = function
        return self._made[request, rehearse]

    def forward(self, function: Function, inputs: Collection[int]) -> Function:
        self._define_sites(function)
        simplify(function.body)
        with next_order(self.module, function, self.sources):
            return forward(self.module, function, inputs, strict=True)

    def reverse(
        self,
        function: Function,
        inputs: Collection[int],
        unwanted: Collection[int] = (),
        results: bool = True,
    ) -> Function:
        self._define_sites(function)
        simplify(function.body)
        recognise_accumulates(function, Pointers(self.module, function))
        simplify(function.body)
        with next_order(self.module, function, self.sources):
            return reverse(self.module, function, inputs, unwanted, strict=True, results=results)[0]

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
