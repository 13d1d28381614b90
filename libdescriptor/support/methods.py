"""Whether a short cut may pass a method by."""

from __future__ import annotations

from collections.abc import Iterable


def inherits(instance: object, base: type, methods: Iterable[str]) -> bool:
    """Whether neither the object nor its class has replaced any of these methods of `base`."""
    kind, own = type(instance), vars(instance)
    for name in methods:
        if name in own or (kind is not base and getattr(kind, name) is not getattr(base, name)):
            return False
    return True
