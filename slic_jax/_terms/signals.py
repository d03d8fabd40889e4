"""Variables that are worked out from the record: earlier values, and second derivatives.

Each is a variable with a telling name, such as `x(t - s)` or `y_tt`, that follows the inputs.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_EARLIER = rf"\(\s*t\s*-\s*({_NUMBER}|[^\W\d]\w*)\s*\)"


class Delay(NamedTuple):
    variable: str
    lag: float | str
    """A time, or the name of an unknown constant."""

    @property
    def name(self) -> str:
        lag = self.lag if isinstance(self.lag, str) else repr(float(self.lag)).removesuffix(".0")
        return f"{self.variable}(t - {lag})"


def _delay(match: re.Match) -> Delay:
    return Delay(match[1], float(match[2]) if re.fullmatch(_NUMBER, match[2]) else match[2])


def _pattern(variables: Iterable[str]) -> str:
    choices = "|".join(map(re.escape, sorted(variables, key=len, reverse=True)))
    return rf"(?<![\w.])({choices or '(?!)'}){_EARLIER}"


def delays_in(texts: Iterable[str], variables: Iterable[str]) -> tuple[Delay, ...]:
    """The earlier values of these variables that the texts mention."""
    pattern = _pattern(variables)
    return tuple(dict.fromkeys(_delay(m) for text in texts for m in re.finditer(pattern, text)))


def delays_among(variables: Sequence[str]) -> dict[str, Delay]:
    """Those of the variables that are earlier values of others, by name."""
    found = delays_in([name for name in variables if name.endswith(")")], variables)
    return {delay.name: delay for delay in found if delay.name in variables}


def with_standard_delays(text: str, names: Sequence[str]) -> str:
    """`x(t-1.0)` becomes `x(t - 1)`."""
    return re.sub(_pattern(names), lambda m: _delay(m).name, text) if "(" in text else text


def accelerations_in(texts: Iterable[str], states: Iterable[str]) -> tuple[str, ...]:
    """The second derivatives of these states that the texts mention."""
    text = " ".join(texts)
    return tuple(f"{s}_tt" for s in states if re.search(rf"(?<![\w.]){re.escape(s)}_tt\b", text))
