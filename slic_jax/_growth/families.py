"""The families from which terms are grown, and the ranges of their constants."""

import enum
import functools
import math
import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._terms.expression import Product
from .._terms.parsing import parse


class Needs(enum.Enum):
    """What the values of a family's variables must be like."""

    NOTHING = enum.auto()
    ANGLE = enum.auto()
    POSITIVE = enum.auto()
    AMOUNT = enum.auto()
    """Positive, but for noise about zero."""
    BOTH_SIGNS = enum.auto()


class Family(NamedTuple):
    """A factor in the variables u and v. Each other letter is a constant, as in `span_of`."""

    text: str
    tier: int
    """Zero for the commonest. A family is charged for all that are in its tier or a lower one."""
    degree: int = 1
    """Of the highest monomial that it is tried with."""
    needs: Needs = Needs.NOTHING
    symmetric: bool = False
    """Whether exchanging u and v changes no more than its sign."""
    absorbs: bool = False
    """Whether u times it is already a member of some family."""

    @property
    def tree(self) -> Product:
        return _parsed(self.text)

    @property
    def letters(self) -> tuple[str, ...]:
        return _letters(self.text)

    @property
    def arity(self) -> int:
        return 1 + bool(re.search(r"\bv\b", self.text))

    def with_text(self, letter: str, text: str) -> "Family":
        return self._replace(text=re.sub(rf"\b{letter}\b", text, self.text))

    def pinned(self, letter: str, whole: float) -> "Family":
        text = self.with_text(letter, f"({whole:g})").text
        return self._replace(text=text.replace("**(1)", "").replace("(1)*", ""))


_parsed = functools.cache(parse)
_letters = functools.cache(lambda text: tuple(dict.fromkeys(re.findall(r"\b[a-t]\b|\bw\b", text))))
_ANGLE, _POSITIVE, _AMOUNT, _SIGNED = Needs.ANGLE, Needs.POSITIVE, Needs.AMOUNT, Needs.BOTH_SIGNS

# Where a variable is positive throughout, `abs` is left out.
FAMILIES = (
    # Angles and waves
    Family("sin(u)", 0, 2, _ANGLE),
    Family("cos(u)", 0, 2, _ANGLE),
    Family("sin(u - v)", 0, 2, _ANGLE, symmetric=True),
    Family("cos(u - v)", 1, 2, _ANGLE, symmetric=True),
    Family("sin(2*u)", 1, 2, _ANGLE),
    Family("cos(2*u)", 1, 2, _ANGLE),
    Family("sin(u)*cos(v)", 1, 1, _ANGLE),
    Family("sin(u)*sin(v)", 2, 1, _ANGLE, symmetric=True),
    Family("cos(u)*cos(v)", 2, 1, _ANGLE, symmetric=True),
    Family("sin(u + v)", 2, 1, _ANGLE, symmetric=True),
    Family("cos(u + v)", 2, 1, _ANGLE, symmetric=True),
    Family("tan(u)", 2, 2, _ANGLE),
    Family("1/tan(u)", 2, 2, _ANGLE),
    Family("sin(w*u)", 1),
    Family("cos(w*u)", 1),
    Family("sin(w*u + q)", 2, 0),
    # Powers
    Family("1/u", 0, 2, _POSITIVE, absorbs=True),
    Family("1/u**2", 1, 2, _POSITIVE, absorbs=True),
    Family("1/u**3", 1, 1, _POSITIVE, absorbs=True),
    Family("sqrt(abs(u))", 0, 2),
    Family("1/sqrt(u)", 2, 1, _POSITIVE, absorbs=True),
    Family("abs(u)**p", 1),
    Family("log(u)", 0, 2, _POSITIVE),
    Family("sqrt(u**2 + v**2)", 2, symmetric=True),
    Family("1/(u**2 + v**2)", 2, symmetric=True),
    Family("1/(u**2 + v**2)**1.5", 2, symmetric=True),
    Family("sign(u - v)*sqrt(abs(u - v))", 2, 0, symmetric=True),
    # Corners and jumps
    Family("sign(u)", 0, 1, _SIGNED, absorbs=True),
    Family("abs(u)", 0, 1, _SIGNED),
    Family("abs(u - s)", 2, 0),
    # Exponentials
    Family("exp(-(r*u))", 0),
    Family("exp(r*u)", 0),
    Family("exp(-(k/u))", 2, 1, _POSITIVE),
    Family("exp(-(r*u)**2)", 2),
    # Saturation
    Family("1/(k + u)", 0, 2, _AMOUNT),
    Family("1/(k**2 + u**2)", 0, 2),
    Family("abs(u)**n/(k**n + abs(u)**n)", 1, 1, _AMOUNT),
    Family("1/(k**n + abs(u)**n)", 1, 1, _AMOUNT),
    Family("1/(k + u)**2", 2, 2, _AMOUNT),
    Family("1/(k + u + u**2/j)", 2, 2, _AMOUNT),
    Family("1/sqrt(k**2 + u**2)", 2),
    Family("tanh(a*u)", 1),
    Family("1/(1 + exp(a*(s - u)))", 1, 0),
    Family("1/(1 + exp(a*(u - s)))", 1, 0),
)
# Constants without a unit, and the whole numbers that are preferred for them.
WHOLE = {"n": range(1, 13), "w": range(1, 9), "p": (-6, -5, -4, 6, 7, 8)}


def suits(needs: Needs, values: Float[np.ndarray, " n"]) -> bool:
    low, high = values.min(), values.max()
    # A variable that strays below zero by under a twentieth of its size is taken for an amount.
    signed = min(-low, high) > max(-low, high) / 20
    match needs:
        case Needs.POSITIVE:
            return low > 0
        case Needs.AMOUNT:
            return high > -low and not signed
        case Needs.BOTH_SIGNS:
            return signed
    return True


class Span(NamedTuple):
    """Where a constant is looked for. A positive one is described by its logarithm."""

    grid: Float[np.ndarray, " points"]
    low: float
    high: float
    cell: float
    """A change that alters the term's shape noticeably."""
    logarithmic: bool = False

    def value(self, place: np.ndarray) -> np.ndarray:
        return np.exp(place) if self.logarithmic else place


def _positive(grid: np.ndarray, low: float, high: float, cell: float = 0.7) -> Span:
    return Span(np.log(grid), math.log(low), math.log(high), cell, True)


def span_of(letter: str, u: Float[np.ndarray, " n"], v: Float[np.ndarray, " n"]) -> Span:
    """Ranges follow the data, and so its units. Beyond them a family tends to a simpler one."""
    size, extent = np.abs(u).max(), np.ptp(u)
    match letter:
        case "k" | "j":  # A level of u. It keeps a pole clear of any noise below zero.
            least = max(size / 1000, -2 * u.min() * suits(Needs.AMOUNT, u))
            grid = np.geomspace(max(size / 100, least), 2 * size, 9 if letter == "k" else 4)
            return _positive(grid, least, 10 * size)
        case "r":  # A rate of growth or decay along u
            return _positive(np.geomspace(0.75, 24, 6) / extent, 0.2 / extent, 40 / extent)
        case "a":  # The steepness of a step along u
            return _positive(np.geomspace(1, 32, 6) / extent, 0.2 / extent, 300 / extent)
        case "w":  # A frequency along u
            return _positive(np.linspace(1.5, 24, 16) / size, 0.5 / size, 40 / size, 0.1)
        case "n":  # A Hill exponent
            return _positive(np.array([1.5, 3, 6]), 0.5, 20, 0.4)
        case "s":  # A place along u
            return Span(
                np.linspace(u.min(), u.max(), 9), u.min() - extent, u.max() + extent, extent / 8
            )
        case "p":  # A free exponent
            grid = np.array([-2.5, -1.5, -0.7, -0.3, 0.3, 0.7, 1.3, 1.7, 2.5, 3.5])
            return Span(grid if u.min() > 0 else grid[grid > 0], -7 if u.min() > 0 else 0.1, 9, 0.5)
        case "q":  # A phase
            return Span(np.pi * np.array([0.25, 0.75]), -np.pi, 2 * np.pi, 0.8)
    # b is the weight of v beside u.
    ratio = extent / np.ptp(v)
    return Span(np.zeros(1), -30 * ratio, 30 * ratio, ratio / 2)
