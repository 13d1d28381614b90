"""Enzyme's attributes and metadata. Those that would change a derivative must not be passed over."""

from __future__ import annotations

import re

from libdescriptor.cc.text import symbols
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.syntax import Tokens
from libdescriptor.compiler.ir.symbols import readable
from libdescriptor.errors import NotDifferentiableError

_DIRECTIVE = re.compile(r'(?<![\w@%$.])(?:(?<!c)"|!)(enzyme_\w+)')
_LABEL = re.compile(r'c"(enzyme_\w+(?:=\w*)?)[^"]*\\00"')
# These only tell Enzyme what we find out for ourselves, or how to be quicker.
_HINTS = re.compile(
    r"""enzyme_( type | ta_norecur | nofree | shouldrecompute | mustcache | nocache | no_escaping_allocation
        | preserve_primal | elementwise_read | active(_val)? | ReadOnlyOrThrow | LocalReadOnlyOrThrow )$""",
    re.VERBOSE,
)
_FIX = "register a rule with __enzyme_register_gradient, or an inactive function with __enzyme_inactive_fn"


def annotated(module: LlvmModule) -> list[tuple[str, str]]:
    """Each function or global that is annotated for Enzyme, with the annotation."""
    line = module.variables.get("llvm.global.annotations", "")
    entries = ([name for name, _ in symbols(entry)] for entry in line.split("}, {"))
    labels = ((names[0], _label(module, names[1])) for names in entries if len(names) > 1)
    return [(module.resolve(name), label) for name, label in labels if label]


def _label(module: LlvmModule, variable: str) -> str:
    found = _LABEL.search(module.variables.get(variable, ""))
    return found[1] if found else ""


class Directives:
    def __init__(self, module: LlvmModule) -> None:
        self.module = module
        self._annotated = [pair for pair in annotated(module) if pair[1] != "enzyme_inactive"]
        self._groups = {name: text for name, text in module.groups.items() if "enzyme_" in text}

    def refuse(self, name: str) -> None:
        """Look at a symbol that differentiated code uses, and at its body."""
        module = self.module
        header = module.definitions.get(name) or module.declarations.get(name)
        lines = [header[0] if header else module.variables.get(name, "")]
        body = module.body(name) if name in module.definitions else ""
        lines += body.split("\n") if self._groups or "enzyme_" in body or ".annotation" in body else []
        for line in lines:
            groups = (self._groups.get(group, "") for group in re.findall(r" (#\d+)", line))
            found = _DIRECTIVE.findall(" ".join([line, *groups]))
            found += [_label(module, x) for x, _ in symbols(line)] if ".annotation" in line else []
            found += [label for other, label in self._annotated if other == name]
            for directive in found:
                if directive and not _HINTS.match(directive):
                    place = module.metadata.location(Tokens(line).after("!dbg")) if header else None
                    message = f"the directive {directive} of '{readable(name)}' is not supported"
                    raise NotDifferentiableError(message, place, _FIX)
