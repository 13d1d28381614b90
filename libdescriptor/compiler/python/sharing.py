"""Arrays and lists that change, and the cases in which a copy stands in for one.

Where paths meet, or a list is given an array, Python has two names for one object and we have two objects.
That can only show if one of them is changed and another is used afterwards, so exactly that is refused.
"""

from __future__ import annotations

from collections.abc import Hashable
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
        self.key: Hashable = ("memory", out.site.key)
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


class _Link(NamedTuple):
    ends: tuple[Mutable, Mutable]
    time: int
    block: Block


def share(copy: Mutable, source: Mutable) -> None:
    out.shared.append(_Link((copy, source), out.now(), out.block))


def check_sharing() -> None:
    links: dict[Mutable, list[_Link]] = {}
    for link in (x for x in out.shared if x.block.is_live):
        for end in link.ends:
            links.setdefault(end, []).append(link)
    for changed in links:
        for change in (x for x in changed.changes if x.block.is_live):
            if any(_shows(change, changed, other) for other in _twins(change, changed, links)):
                problem = "this changes in place an array or list that may also go by another name"
                fix = "give that name a .copy(), or make a new array, as in a = a + b"
                raise refusal(change.place, problem, fix)


def _loops_inside(event: Event, thing: Mutable) -> set[Block]:
    """The loops around an event that the thing outlasts."""
    return {block for block in event.block.chain() if block.is_loop and block.born > thing.born}


def _twins(change: Event, changed: Mutable, links: dict[Mutable, list[_Link]]) -> list[Mutable]:
    """What may be the same object. A link that comes later counts if a loop can carry it round."""
    group: list[Mutable] = []
    loops: set[Block] = set()
    for _ in range(2):
        group = [changed]
        for member in group:
            for link in links[member]:
                if link.time < change.time or not loops.isdisjoint(link.block.chain()):
                    group += [end for end in link.ends if end not in group]
        loops = set().union(*(_loops_inside(change, member) for member in group))
    return group[1:]


def _shows(change: Event, changed: Mutable, other: Mutable) -> bool:
    if other.origin:
        return True
    if other.born > change.time and not _loops_inside(change, changed):
        return False
    loops = _loops_inside(change, other)
    return any(
        use.block.is_live and (use.time > change.time or not loops.isdisjoint(use.block.chain()))
        for use in other.uses
    )
