"""Where a function's allocations live, and how it fails: in a general program, or in a kernel."""

from __future__ import annotations

from libdescriptor.compiler.backend.syntax import quoted
from libdescriptor.compiler.backend.writer import Writer
from libdescriptor.compiler.ir.nodes import I64, PTR, Op, Value, const, number

INTERRUPTED, ARENA_FULL, FAILED = -1, 1, 2  # As in src/kernel_abi.h.

# A kernel runs on other people's threads, whose stacks may be small.
LARGEST_ALLOCA = 4096
LARGEST_FRAME = 65536
# Half of a thread's usual stack. Recursion that takes more is a failure, where it would soon be a crash.
DEEPEST_STACK = 4 << 20

# While LLVM optimises a kernel, these are only declared. It then takes each piece of the arena for
# an object of its own, as if from malloc. A piece that will be handed out again escapes, and the
# barrier keeps its loads and stores ahead of the next owner's. Afterwards they inline to nothing.
ARENA_MARKERS = """
define linkonce_odr hidden ptr @__ld_fresh(ptr %arena, i64 %offset) alwaysinline nounwind {
  %piece = getelementptr i8, ptr %arena, i64 %offset
  ret ptr %piece
}
define linkonce_odr hidden void @__ld_escape(ptr %piece) alwaysinline nounwind { ret void }
define linkonce_odr hidden void @__ld_barrier() alwaysinline nounwind { ret void }
"""
_UNLIKELY = '!{!"branch_weights", i32 1, i32 100000}'
_HIDDEN_EFFECT = "nounwind willreturn memory(inaccessiblemem: readwrite)"

# The state of a kernel that is split over several functions.
_STATE = {"arena": "ptr", "low": "i64", "high": "i64", "status": "i32", "top": "i64"}
_STATE |= {"fuel": "i32", "interrupted": "ptr", "caller": "ptr"}
_POLLING = ("interrupted", "caller")  # The fields of LdGang that follow the arena's.
_FUEL = 1024  # Polls between two questions to the caller.
SHARED_STATE = f"@__ld_state = internal thread_local global [{len(_STATE)} x i64] zeroinitializer, align 8"


def announcement(w: Writer, op: Op, message: str) -> tuple[str, int]:
    """A C string that says why the program stops at `op`, and its length."""
    data = f"libdescriptor: {op.location}: this {message}\n".encode(errors="replace")
    return w.unit.table(f"[{len(data) + 1} x i8] c{quoted(data + bytes(1))}"), len(data)


class ProgramScratch:
    """The machine stack, and an arena whose functions the caller links in."""

    def __init__(self, w: Writer) -> None:
        self.w = w

    def is_dynamic(self, alloc: Op) -> bool:
        return number(alloc.args[0]) is None

    def enter(self, arguments: list[Value]) -> None:
        pass

    def leave(self) -> None:
        pass

    def after_call(self) -> None:
        pass

    def poll(self) -> None:
        pass

    def allocate(self, op: Op, in_loop: bool) -> str:
        w, size, align = self.w, op.args[0], op.attrs.get("align") or 16
        if op.attrs["space"] == "arena":
            args = [w.pair(size), ("i64", str(align))]
            piece = w.external("__ld_alloc", "noalias ptr", args, _HIDDEN_EFFECT)
            w.external("__ld_escape", "void", [("ptr", piece)], _HIDDEN_EFFECT)
            return piece
        if self.is_dynamic(op):
            return w.let(f"alloca i8, {w.typed(size)}, align {align}")
        return w.alloca(f"[{max(1, number(size))} x i8]", align)

    def save_stack(self) -> str:
        return self.w.external("llvm.stacksave.p0", "ptr", [])

    def restore_stack(self, saved: str) -> None:
        self.w.external("llvm.stackrestore.p0", "void", [("ptr", saved)])

    def mark(self) -> Value:
        return self.w.call("__ld_mark", PTR, [], "nounwind")

    def release(self, token: Value) -> None:
        self.w.external("__ld_release", "void", [self.w.pair(token)], "nounwind")

    def fail(self, op: Op) -> None:
        if op.attrs.get("announce"):
            text, length = announcement(self.w, op, op.attrs["message"])
            self.w.external("write", "i64", [("i32", "2"), ("ptr", text), ("i64", str(length))])
        self.w.external("llvm.trap", "void", [])
        self.w.do("unreachable")


class KernelScratch(ProgramScratch):
    """The gang's arena. Stack allocations grow up from `low`, and arena ones down from `high`."""

    def __init__(self, w: Writer, result: str, is_root: bool, shared: bool, releases: bool) -> None:
        super().__init__(w)
        self.result, self.is_root, self.shared, self.releases = result, is_root, shared, releases
        self.slots: dict[str, str] = {}
        self.dynamic: dict[Op, bool] = {}
        self.frame = 0
        self.first_low = ""

    def _get(self, slot: str) -> str:
        return self.w.let(f"load {_STATE[slot]}, ptr {self.slots[slot]}")

    def _set(self, slot: str, value: object) -> None:
        self.w.do(f"store {_STATE[slot]} {value}, ptr {self.slots[slot]}")

    def is_dynamic(self, alloc: Op) -> bool:
        if "in_frame" in alloc.attrs:  # Code for a device has decided already.
            return not alloc.attrs["in_frame"]
        if alloc not in self.dynamic:
            size = number(alloc.args[0])
            fits = size is not None and 0 <= size <= min(LARGEST_ALLOCA, LARGEST_FRAME - self.frame)
            self.frame += size if fits else 0
            self.dynamic[alloc] = not fits
        return self.dynamic[alloc]

    def enter(self, arguments: list[Value]) -> None:
        w = self.w
        state = self.shared and w.external("llvm.threadlocal.address.p0", "ptr", [("ptr", "@__ld_state")])
        for k, (name, type) in enumerate(_STATE.items()):
            self.slots[name] = (
                w.let(f"getelementptr i64, ptr {state}, i64 {k}") if state else w.alloca(type, 8)
            )
        if self.is_root:
            polling = {x.name: w.name(x) for x in arguments if x.name in _POLLING}
            arena, size = arguments[: len(arguments) - len(polling)][-2:]
            size = w.call("llvm.smax.i64", I64, [size, const(I64, 0)])
            self._set("arena", w.name(arena))
            self._set("low", 0)
            self._set("high", w.let(f"and {w.typed(size)}, -64"))
            self._set("status", 0)
            self._set("fuel", _FUEL)
            for name in _POLLING:
                self._set(name, polling.get(name, "null"))
        if self.shared:
            self._watch_depth()
        self.first_low = self.save_stack()

    def _watch_depth(self) -> None:
        w = self.w
        frame = w.external("llvm.frameaddress.p0", "ptr", [("i32", "0")])
        here = w.let(f"ptrtoint ptr {frame} to i64")
        if self.is_root:
            self._set("top", here)
            return
        # Its status follows those of the module's `fail` ops.
        steps = (op for function in w.unit.module.functions.values() for op in function.body.walk())
        code = 1 + max((op.attrs.get("code", 0) for op in steps if op.name == "fail"), default=-1)
        used = w.let(f"sub i64 {self._get('top')}, {here}")
        self._stop_if(w.let(f"icmp sgt i64 {used}, {DEEPEST_STACK}"), FAILED + code)
        self.poll()

    def poll(self) -> None:
        w = self.w
        due, ask, go_on = w.fresh("due"), w.fresh("ask"), w.fresh("go")
        fuel = w.let(f"sub i32 {self._get('fuel')}, 1")
        self._set("fuel", fuel)
        w.do(f"br i1 {w.let(f'icmp eq i32 {fuel}, 0')}, label %{due}, label %{go_on}, !prof {_UNLIKELY}")
        w.start(due)
        self._set("fuel", _FUEL)
        question = self._get("interrupted")
        w.do(f"br i1 {w.let(f'icmp ne ptr {question}, null')}, label %{ask}, label %{go_on}")
        w.start(ask)
        answer = w.let(
            f"call i32 {question}(ptr {self._get('caller')}) nounwind memory(inaccessiblemem: readwrite)"
        )
        self._stop_if(w.let(f"icmp ne i32 {answer}, 0"), INTERRUPTED)
        w.do(f"br label %{go_on}")
        w.start(go_on)

    def leave(self) -> None:
        if not self.is_root:
            self.restore_stack(self.first_low)

    def _stop(self, status: object) -> None:
        if self.is_root:
            self.w.do(f"ret i32 {status}")
        else:
            self._set("status", status)
            self.w.do("ret void" if self.result == "void" else f"ret {self.result} zeroinitializer")

    def _stop_if(self, condition: str, status: object) -> None:
        w = self.w
        stop, go_on = w.fresh("stop"), w.fresh("go")
        w.do(f"br i1 {condition}, label %{stop}, label %{go_on}, !prof {_UNLIKELY}")
        w.start(stop)
        self._stop(status)
        w.start(go_on)

    def after_call(self) -> None:
        if self.shared:
            status = self._get("status")
            self._stop_if(self.w.let(f"icmp ne i32 {status}, 0"), status)

    def allocate(self, op: Op, in_loop: bool) -> str:
        w, on_stack = self.w, op.attrs["space"] == "stack"
        if on_stack and not self.is_dynamic(op):
            return super().allocate(op, in_loop)
        size, low, high = w.name(op.args[0]), self._get("low"), self._get("high")
        # Compare before rounding up, which could overflow. The room left is a multiple of 64.
        self._stop_if(w.let(f"icmp ugt i64 {size}, {w.let(f'sub i64 {high}, {low}')}"), ARENA_FULL)
        rounded = w.let(f"and i64 {w.let(f'add i64 {size}, 63')}, -64")
        if on_stack:
            offset = low
            self._set("low", w.let(f"add i64 {low}, {rounded}"))
        else:
            offset = w.let(f"sub i64 {high}, {rounded}")
            self._set("high", offset)
        args = [("ptr", self._get("arena")), ("i64", offset)]
        piece = w.external("__ld_fresh", "noalias align 64 ptr", args, _HIDDEN_EFFECT)
        if (in_loop or not self.is_root) if on_stack else self.releases:
            w.external("__ld_escape", "void", [("ptr", piece)], _HIDDEN_EFFECT)
        return piece

    def _barrier(self) -> None:
        self.w.external("__ld_barrier", "void", [], "nounwind willreturn")

    def save_stack(self) -> str:
        return self._get("low")

    def restore_stack(self, saved: str) -> None:
        self._barrier()
        self._set("low", saved)

    def mark(self) -> Value:
        return self.w.compute(PTR, f"inttoptr i64 {self._get('high')} to ptr")

    def release(self, token: Value) -> None:
        self._barrier()
        self._set("high", self.w.name(self.w.convert("ptrtoint", token, I64)))

    def fail(self, op: Op) -> None:
        self._stop(FAILED + op.attrs.get("code", 0))
