"""Code for the threads of a device, before it is made into PTX or into the host's code. Light to import."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property

from libdescriptor.compiler.ir.warps import BLOCK

Signature = tuple[tuple[str, str], ...]  # Each argument's name and C type: "long", "double" or a pointer.


@dataclass(frozen=True, eq=False)
class ThreadCode:
    """LLVM text that defines `void NAME.thread(i64 thread, arguments...)` for each name in `signatures`.

    No two arrays that one call is given may overlap.
    """

    text: str
    signatures: dict[str, Signature]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def for_gpu(self) -> str:
        """With a kernel `NAME(i64 threads, arguments...)` for each."""
        parts = [self.text, *(f"declare i32 @llvm.nvvm.read.ptx.sreg.{x}.x()" for x in ("ctaid", "tid"))]
        for name, signature in self.signatures.items():
            listed = "".join(f", {x}" for x in typed(signature))
            distinct = listed.replace("ptr ", "ptr noalias ")
            parts.append(f"""
define ptx_kernel void @{name}(i64 %threads{distinct}) "nvvm.maxntid"="{BLOCK}" {{
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %member = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %long.block = zext i32 %block to i64
  %long.member = zext i32 %member to i64
  %first = mul nuw nsw i64 %long.block, {BLOCK}
  %thread = add nuw nsw i64 %first, %long.member
  %wanted = icmp slt i64 %thread, %threads
  br i1 %wanted, label %run, label %end
run:
  call void @{name}.thread(i64 %thread{listed})
  br label %end
end:
  ret void
}}""")
        return "\n".join(parts)

    def for_host(self) -> str:
        """With `NAME(ptr order, i64 count, ptr arguments)`, which runs the threads that `order` lists."""
        parts = [self.text]
        for name, signature in self.signatures.items():
            arguments = typed(signature)
            loads = "".join(
                f"  %at{i} = getelementptr i64, ptr %arguments, i64 {i}\n"
                f"  {x.split()[1]} = load {x.split()[0]}, ptr %at{i}\n"
                for i, x in enumerate(arguments)
            )
            parts.append(f"""
define void @{name}(ptr %order, i64 %count, ptr %arguments) {{
start:
{loads}  br label %run
run:
  %turn = phi i64 [0, %start], [%next, %run]
  %place = getelementptr i64, ptr %order, i64 %turn
  %thread = load i64, ptr %place
  call void @{name}.thread(i64 %thread{"".join(f", {x}" for x in arguments)}) noinline
  %next = add i64 %turn, 1
  %again = icmp slt i64 %next, %count
  br i1 %again, label %run, label %end
end:
  ret void
}}""")
        return "\n".join(parts)


def typed(signature: Signature) -> list[str]:
    """The arguments as LLVM lists them."""
    return [{"long": "i64", "double": "double"}.get(type, "ptr") + f" %a.{name}" for name, type in signature]
