"""What a user knows of a flow beyond its terms, and whether the data bears that out."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._contest.constraints import conservation_laws
from .._contest.offer import Offer
from .._contest.problem import SHORT
from .._data.hidden import initial_values
from .._data.reading import Measurements
from .._filter.fitting import can_filter
from .._model.report import number
from .._runtime.precision import namespace
from .._select.prior import Prior
from .._terms.basis import Basis

# Runs as brief as this leave a weak form no room, however many there are.
_BRIEF_RUN, _MOST_IN_BRIEF_RUNS = 25, 600
# Bounds on the channels, and on channels × samples × size, which keep a round to a few seconds.
_MOST_CHANNELS, _MOST_NUMBERS = 1200, 2e7
# Standard deviations.
_CLEAR = 5.0


class Knowledge(NamedTuple):
    hidden: tuple[str, ...]
    initial: list[Any]
    """For each run, a value or NaN for each position and velocity."""
    pins: bool
    nonnegative: bool
    laws: np.ndarray

    @staticmethod
    def of(
        data: Measurements,
        order: int,
        hidden: tuple[str, ...],
        initial: Mapping[str, Any] | None,
        nonnegative: bool,
        conserved: Iterable[str] | None,
    ) -> "Knowledge":
        if not isinstance(nonnegative, bool | np.bool_):
            raise TypeError(f"nonnegative must be True or False; got {nonnegative!r}.")
        laws = conservation_laws(conserved, data.names)
        if order != 1 and (nonnegative or len(laws)):
            raise ValueError("nonnegative and conserved are for first-order equations.")
        starts = initial_values(
            initial, data, data.scope(order).variables[: order * len(data.names)]
        )
        if nonnegative and namespace(starts) is np and (np.array(starts) < 0).any():
            raise ValueError("initial has a negative value, which contradicts nonnegative=True.")
        return Knowledge(hidden, starts, bool(initial), bool(nonnegative), laws)

    @property
    def binding(self) -> bool:
        """Whether a fit that ignored it would be sure to break it."""
        return bool(self.hidden or self.pins or len(self.laws))

    @property
    def given(self) -> bool:
        return self.binding or self.nonnegative

    def offer(self, data: Measurements, basis: Basis, prior: Prior, order: int) -> Offer | None:
        """None if the record is best fitted without a contest."""
        given, size = self.given, order * len(data.names)
        if not (given or (is_short(data) and prior.estimates is None)):
            return None
        channels = np.sum(prior.allowed) * max(self.laws.any(axis=0).sum() - 1, 2) / 2
        numbers = channels * data.samples * size
        if (
            not can_filter(size, data.samples)
            or channels > _MOST_CHANNELS
            or numbers > _MOST_NUMBERS
        ):
            if not given:
                return None
            raise ValueError(
                f"x is too large for hidden states or constraints: {data.samples:,} samples of "
                f"{len(data.names)} states with {len(basis.terms)} terms. Use fewer of those."
            )
        signed = list(data.inputs)
        if namespace(data.runs) is np:
            negative = np.any([(run.values < 0).any(axis=0) for run in data.runs], axis=0)
            signed = [name for name, flag in zip(signed, negative[len(data.names) :]) if flag]
        hidden = [data.names.index(name) for name in self.hidden]
        return Offer.of(basis, prior, hidden, self.laws, signed if self.nonnegative else None)

    def scales(self, data: Measurements, offer: Offer | None) -> Iterator[str]:
        """What the data cannot fix of each hidden state."""
        for name, links in zip(self.hidden, () if offer is None else offer.links.T):
            pinned = namespace(self.initial) is not np or any(
                abs(start[data.names.index(name)]) > 0 for start in self.initial
            )
            if links[0] >= 0 and not pinned:
                yield (
                    f"The data cannot fix the scale of {name}, which is set so that one term has "
                    "the coefficient 1. Adding measured terms to it gives other forms of this law."
                )

    def contradictions(self, data: Measurements) -> Iterator[str]:
        """By the readings alone, since a fit that is held to a falsehood overstates the noise."""
        if not self.given or namespace(data.runs, self.initial) is not np:
            return
        runs = [run.values[:, : len(data.names)] for run in data.runs]
        for i, name in enumerate(data.names):
            columns = [run[:, i] for run in runs]
            margin = _CLEAR * _roughness(columns) + 1e-6 * np.fmax.reduce(np.abs(columns[0]))
            if self.nonnegative and (least := min(np.fmin.reduce(c) for c in columns)) < -margin:
                yield f"The data contradicts nonnegative: {name} falls to {number(least)}."
            for column, given in zip(columns, self.initial):
                if abs(column[0] - given[i]) > margin:
                    yield f"The data contradicts initial: {name} starts at {number(column[0])}."
                    break
        for law in self.laws:
            sums = [run[:, law != 0] @ law[law != 0] for run in runs]
            sums = [each[np.isfinite(each)] for each in sums if np.isfinite(each).sum() > 2]
            drift = np.concatenate([each - each.mean() for each in sums] or [[0.0]])
            jumps = np.concatenate([np.diff(each) for each in sums] or [[0.0]])
            # Von Neumann's ratio, which noise keeps within 1/√n of one.
            kept = np.sum(jumps**2) / 2 >= np.sum(drift**2) * np.exp(-_CLEAR / len(drift) ** 0.5)
            if not kept and np.ptp(drift) > 1e-3 * max(np.abs(each).max() for each in sums):
                names = ", ".join(np.array(data.names)[law != 0])
                by = number(np.ptp(drift))
                yield f"The data contradicts conserved: the sum of {names} drifts by {by}."


def is_short(data: Measurements) -> bool:
    brief = max(len(run.values) for run in data.runs) < _BRIEF_RUN
    return data.samples < (_MOST_IN_BRIEF_RUNS if brief else SHORT)


def _roughness(columns: list[np.ndarray]) -> float:
    """An upper bound on the noise, from third differences."""
    differences = np.concatenate([np.diff(c[np.isfinite(c)], 3) for c in columns])
    return float(np.sqrt(np.mean(differences**2) / 20)) if len(differences) else np.inf
