"""What holds at each end of each axis, and how a user states it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._checks import suggestion
from .._data.arguments import one_of
from .._model.report import listed

PERIODIC, FIXED, NO_FLUX, OPEN = "periodic", "fixed", "no flux", "open"
OFFSETS = {PERIODIC: (0.5, 0.0), NO_FLUX: (0.0, 0.5), FIXED: (0.0, 0.5, 1.0), OPEN: (0.0,)}
"""Where each kind may lie, the usual place first."""


class Side(NamedTuple):
    kind: str
    offset: float
    """Steps from the last sample to the boundary. On a ring, zero if it repeats the first."""

    @staticmethod
    def usual(kind: str) -> "Side":
        return Side(kind, OFFSETS[kind][0])


Ends = tuple[Side, Side]
Boundary = tuple[tuple[Ends, ...], ...]
"""For each field, the ends of each axis of space."""


def everywhere(kind: str, fields: int, axes: int) -> Boundary:
    side = Side.usual(kind)
    return (((side, side),) * axes,) * fields


def overridden(read: Boundary, given: Any, names: Sequence[str], letters: str) -> Boundary:
    """`given` is a kind, a pair of them for the two ends, or a dict of those by axis or field."""

    def choice(given: Any, name: str, letter: str) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key in given.keys() - {*names, *letters}:
            raise ValueError(
                f"boundary: {key!r} is neither an axis nor a field. "
                f"{suggestion(str(key), [*letters, *names])}"
            )
        found = (choice(given.get(key), name, letter) for key in (name, letter))
        return next((each for each in found if each is not None), None)

    def ends(own: Ends, kinds: Any) -> Ends:
        if kinds is None:
            return own
        kinds = kinds if isinstance(kinds, tuple | list) else (kinds, kinds)
        if len(kinds) != 2:
            raise ValueError(f"boundary: an axis has two ends; got {kinds!r}.")
        kinds = [one_of(kind, (PERIODIC, FIXED, NO_FLUX), "boundary") for kind in kinds]
        low, high = (s if s.kind == kind else Side.usual(kind) for s, kind in zip(own, kinds))
        return low, high

    return checked(
        tuple(
            tuple(ends(own, choice(given, name, letter)) for own, letter in zip(axes, letters))
            for axes, name in zip(read, names)
        )
    )


def checked(boundary: Boundary) -> Boundary:
    for axis in zip(*boundary):
        sides = {side for ends in axis for side in ends}
        if any(side.offset not in OFFSETS.get(side.kind, ()) for side in sides):
            raise ValueError(f"boundary: {sorted(sides)} holds an unknown kind or offset.")
        if len(sides) > 1 and any(side.kind == PERIODIC for side in sides):
            raise ValueError(
                "boundary: an axis is periodic at both ends for all fields, or at none."
            )
    return boundary


def is_known(boundary: Boundary) -> bool:
    return all(side.kind != OPEN for axes in boundary for ends in axes for side in ends)


def require_known(boundary: Boundary, letters: str) -> Boundary:
    for letter, axis in zip(letters, zip(*boundary)):
        if any(side.kind == OPEN for ends in axis for side in ends):
            raise ValueError(
                f"A simulation needs a boundary condition, and none is known at an end of "
                f'{letter}. Pass one, as in boundary={{"{letter}": "no flux"}}.'
            )
    return boundary


def in_words(boundary: Boundary, names: Sequence[str], letters: str) -> Iterator[str]:
    """A sentence on the boundaries, unless all are periodic."""
    kinds = {side.kind for axes in boundary for ends in axes for side in ends}
    if kinds <= {PERIODIC}:
        return

    def along(letter: str, low: Side, high: Side) -> str:
        if low.kind != high.kind:
            return f"{low.kind} at the low end of {letter} and {high.kind} at the high end"
        return f"{low.kind} {'along' if low.kind == PERIODIC else 'at both ends of'} {letter}"

    texts = [listed([along(a, *ends) for a, ends in zip(letters, axes)]) for axes in boundary]
    text = texts[0] if len(set(texts)) == 1 else "; ".join(map("for {}, {}".format, names, texts))
    advice = " An open end shows no boundary condition, so simulate needs boundary=."
    yield f"Boundaries: {text}.{advice * (OPEN in kinds)}"
