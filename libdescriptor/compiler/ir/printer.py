"""IR as text, for people."""

from __future__ import annotations

from libdescriptor.compiler.ir.nodes import Block, Const, Function, Symbol, Value

_HIDDEN = frozenset(["align", "abi", "layout", "flags"])


def show(function: Function) -> str:
    names: dict[Value, str] = {}
    lines: list[str] = []

    def name(value: Value) -> str:
        if isinstance(value, Const):
            return "undef" if value.value is None else repr(value.value)
        if isinstance(value, Symbol):
            return "@" + value.name
        return names.setdefault(value, f"%{value.name}{len(names)}")

    def declare(values: list[Value]) -> str:
        return ", ".join(f"{name(x)}: {x.type}" for x in values)

    def write(block: Block, indent: str) -> None:
        for op in block.ops:
            results = f"{declare(op.results)} = " if op.results else ""
            attrs = "".join(f" [{k}={v}]" for k, v in op.attrs.items() if k not in _HIDDEN)
            lines.append(f"{indent}{results}{op.name} {', '.join(map(name, op.args))}{attrs}")
            for position, inner in enumerate(op.blocks):
                if inner.params:
                    lines[-1] += f" as ({declare(inner.params)})"
                if position and (inner.ops or inner.yields):
                    lines.append(f"{indent}else")
                write(inner, indent + "  ")
        if block.yields:
            lines.append(f"{indent}yield {', '.join(map(name, block.yields))}")

    lines.append(f"function {function.name}({declare(function.body.params)})")
    write(function.body, "  ")
    return "\n".join(lines)
