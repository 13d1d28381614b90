"""The check on the version that every pickle and stored file carries."""

from __future__ import annotations

from libdescriptor.errors import FileFormatError


def check_version(found: object, newest: int, what: str) -> None:
    """Refuse any version but 1 to `newest`. `what` is a path, or such as "this pickled kernel"."""
    if type(found) is not int or found < 1:
        raise FileFormatError(f"{what} is damaged: its version must be a positive integer, not {found!r:.40}")
    if found > newest:
        raise FileFormatError(
            f"{what} has format version {found}, from a newer release. This one reads up to {newest}: "
            "upgrade libdescriptor"
        )
