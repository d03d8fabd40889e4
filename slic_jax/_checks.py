"""Small checks and phrases that the errors of every layer share."""

import difflib
from collections.abc import Iterable
from numbers import Integral


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them."""
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"The choices are {', '.join(known[:12])}{', …' if len(known) > 12 else ''}."


def in_order(names: str | Iterable[str], argument: str) -> tuple[str, ...]:
    """One name, or several whose order matters."""
    if isinstance(names, set | frozenset) and len(names) > 1:
        raise TypeError(f"{argument} is a set, which has no order. Pass a list.")
    return (names,) if isinstance(names, str) else tuple(names)


def whole_number(value: object, argument: str, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{argument} must be a whole number; got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{argument} must be at least {least}; got {value}.")
    return int(value)
