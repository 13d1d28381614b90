"""Arrays and lists that change, and the cases in which a copy stands in for one.

Where paths meet, or a list is given an array, Python has two names for one object and we have two objects.
That can only show if one of them is changed and another is used afterwards, so exactly that is refused.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from libdescriptor.compiler.python.code import Block, Place, out, refusal, refuse


class Event(NamedTuple):
    time: int
    block: Block
    place: Place


class Mutable:
    """It starts as a value that each change replaces. A change in a loop or a branch needs real memory."""

    def __init__(self, contents: Any, origin: str = "") -> None:
        self.home, self.born, self.origin = out.block, out.tick(), origin
        self.key = ("memory", out.site.key)
        self.uses: list[Event] = []
        self.changes: list[Event] = []
        self._history = [(0, contents)]

    @property
    def contents(self) -> Any:
        now = out.now()
        return next(contents for time, contents in reversed(self._history) if time < now)

    def replace(self, contents: Any) -> None:
        self._history.append((out.tick(), contents))

    @property
    def is_at_home(self) -> bool:
        return out.block.scope is self.home.scope

    def note_use(self) -> None:
        self.uses.append(Event(out.now(), out.block, out.site.place))

    def note_change(self) -> None:
        if self.origin:
            refuse(f"this changes {self.origin}", "change a copy")
        self.changes.append(Event(out.tick(), out.block, out.site.place))


def share(copy: Mutable, source: Mutable, since: int | None = None) -> None:
    if copy is not source:
        out.shared.append((copy, source, out.now() if since is None else since, out.block))


def check_sharing() -> None:
    groups: dict[Mutable, set[Mutable]] = {}
    since: dict[Mutable, tuple[int, Block]] = {}
    for copy, source, time, block in out.shared:
        if block.is_live:
            group = groups.get(copy, {copy}) | groups.get(source, {source})
            groups |= dict.fromkeys(group, group)
            for member in (copy, source):
                since.setdefault(member, (time, block))
    for changed, group in groups.items():
        start, block = since[changed]
        around = block.loops_since(changed.home)  # Their next iteration comes after the copy.
        for change in changed.changes:
            loops = [x for x in change.block.chain() if x.is_loop]
            if not change.block.is_live or (change.time < start and not set(loops) & set(around)):
                continue
            for other in sorted(group - {changed}, key=lambda x: x.born):
                again = {x for x in loops if x.born > other.born}
                is_older = other.born < change.time or bool(set(loops) & set(around))
                seen = is_older and any(
                    use.block.is_live and (use.time > change.time or again & set(use.block.chain()))
                    for use in other.uses
                )
                if seen or other.origin:
                    raise refusal(
                        change.place,
                        "this changes in place an array or list that may also go by another name",
                        "give that name a .copy(), or make a new array, as in a = a + b",
                    )
