"""Find each equation's form on rows that are made again as the laws improve."""

import abc
import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import csr_array

from .._fit.evidence import charges, prior_odds
from .._fit.lineariser import Weighing
from .._noise.adequacy import NEGLIGIBLE
from .._runtime.modes import xp
from .._select.criteria import Criterion
from .._select.prior import Prior
from .._select.result import Fit
from .families import WHOLE
from .laws import Cloud, Factor, Form, Law, Part
from .pool import Operator, factors_for, monomials, whole_pool
from .regression import Regression, Tariff
from .search import MOST_PARTS, Search

_MOST_ROUNDS = 4
_CARRIED_OVER = 12
# The factor by which SLIC asks a second term to cut the squared residual.
_WORTH = 1.5
# The share by which a sensor's offset or gain is commonly off.
_SLIGHT = 0.01


class Mixed(NamedTuple):
    """One equation's white rows: target ≈ mixing @ projection @ (its right side at each sample)."""

    mixing: Float[np.ndarray, "white rows"]
    target: Float[np.ndarray, " white"]
    least: float = 0.0
    """An RSS so far within the rows' known errors that a lower one means nothing."""


class AbstractScreen(abc.ABC):
    """What a kind of equation supplies: a few hundred rows, for given laws of all equations."""

    cloud: Cloud
    projection: csr_array
    weighing: Weighing

    @abc.abstractmethod
    def rows(self, equation: int, laws: Sequence[Law], explained: Sequence[bool]) -> Mixed:
        """Only the laws that have `explained` their own rows may be relied on."""

    @abc.abstractmethod
    def explains(self, equation: int, law: Law) -> bool:
        """Whether noise accounts for what the law leaves of its rows."""

    @abc.abstractmethod
    def after(self, laws: Sequence[Law], explained: Sequence[bool]) -> "AbstractScreen":
        """The rows with their noise, and any states, fitted to these laws."""


class Finalist(NamedTuple):
    law: Law
    errors: dict[Factor, Float[np.ndarray, " constants"]]
    rivals: list[Law]
    """The other laws that were tried, the best first."""
    explained: bool


def cubic_law(coefficients: Float[np.ndarray, " terms"], variables: int) -> Law:
    every, used = monomials(variables, 3), np.flatnonzero(coefficients)
    return Law(Form(tuple(Part(every[i]) for i in used), {}), coefficients[used])


def _with_fixed(law: Law, fixed: Law) -> Law:
    form = law.form._replace(parts=law.form.parts + fixed.form.parts)
    return law._replace(form=form, coefficients=np.append(law.coefficients, fixed.coefficients))


def _by_criterion(law: Law, count: float) -> float:
    """SLIC, for a misfit that is not noise, and a like charge for each freedom beyond the cubic."""
    form = law.form
    freedoms = sum(len(part.monomial) > 3 for part in form.parts)
    freedoms += sum(1 + len(places) for places in form.places.values())
    return law.score + count * (math.log(1 + len(form.parts)) + freedoms * math.log(_WORTH))


def _is_plain(form: Form, cloud: Cloud) -> bool:
    """Whether it is sparse, with no constant that a misfit could have moved off a whole number."""

    def nearly_whole(letter: str, value: float) -> bool:
        if letter == "q":  # A phase, in quarter turns
            return abs(value / (np.pi / 2) - round(value / (np.pi / 2))) < _SLIGHT
        return letter in WHOLE and abs(value - round(value)) < _SLIGHT * abs(value)

    return not (form.grown and len(form.parts) > MOST_PARTS) and not any(
        nearly_whole(letter, float(span.value(place)))
        for factor, places in form.places.items()
        for letter, span, place in zip(factor.family.letters, cloud.spans(factor), places)
    )


@dataclass(frozen=True)
class _Equation:
    index: int
    allowed: Bool[np.ndarray, " terms"]
    required: tuple[Part, ...]
    fixed: Law

    def regression(
        self,
        screen: AbstractScreen,
        rows: Mixed,
        prices: np.ndarray,
        odds: np.ndarray,
        others: Form,
    ) -> Regression:
        cloud, operator = screen.cloud, Operator(screen.projection, rows.mixing)
        cubic = monomials(len(cloud.values), 3)
        tariff = Tariff(
            monomials=dict(zip(cubic, prices.tolist())),
            occam=max(float(np.min(prices - odds)), 0),
            variables=len(cloud.values),
            barred=frozenset(m for m, free in zip(cubic, self.allowed) if not free),
            borrowed=frozenset(factor.form for factor in others.places),
        )
        target = rows.target - operator(cloud.rates(self.fixed))
        return Regression(cloud, operator, target, float(screen.weighing.rows), rows.least, tariff)

    def explains(self, screen: AbstractScreen, regression: Regression, law: Law) -> bool:
        exact = law.rss < NEGLIGIBLE**2 * (regression.target @ regression.target)
        return bool(exact) or screen.explains(self.index, _with_fixed(law, self.fixed))


def _finalist(search: Search) -> Finalist:
    ranked, regression = search.ranked(), search.regression
    best = regression.fit(ranked[0].form)
    if not (explained := search.explains(best)):
        rescored = lambda law: law._replace(score=_by_criterion(law, regression.count))
        plain = (law for law in ranked if _is_plain(law.form, regression.cloud))
        ranked = sorted(map(rescored, plain), key=lambda law: law.score)
        best = rescored(regression.fit(ranked[0].form))
    return Finalist(best, regression.errors(best), ranked[1:], explained)


def _grown_parts(laws: Iterable[Law]) -> Form:
    """All their grown terms. A flux that leaves one state often enters another."""
    merged = Form((), {})
    for law in laws:
        for part in law.form.parts:
            if part.grown and part not in merged.parts:
                merged = merged.adding(part, {f: law.form.places[f] for f in part.factors})
    return merged


def finalists(
    screen: AbstractScreen, prior: Prior, criterion: Criterion, start: Fit, degrees: Sequence[bool]
) -> tuple[list[Finalist], Cloud]:
    """Each equation's best law, from the cubic's fit. `degrees` marks the angles in degrees."""
    count, odds = len(screen.cloud.values), np.asarray(prior_odds(prior.rules()))
    equations = [
        _Equation(i, allowed, cubic_law(required, count).form.parts, cubic_law(fixed, count))
        for i, (allowed, required, fixed) in enumerate(zip(*map(np.asarray, prior[:3])))
    ]
    cubics = [
        cubic_law(c * e.allowed, count) for c, e in zip(np.asarray(start.coefficients.T), equations)
    ]
    found = [Finalist(law, {}, [], not e.allowed.any()) for law, e in zip(cubics, equations)]

    def whole() -> tuple[list[Law], list[bool]]:
        laws = [_with_fixed(own.law, e.fixed) for own, e in zip(found, equations)]
        return laws, [own.explained for own in found]

    for turn in range(_MOST_ROUNDS):
        screen = screen.after(*whole()) if turn else screen
        cloud, before = screen.cloud, [own.law.form.key for own in found]
        factors = factors_for(cloud, degrees)
        pool = whole_pool(cloud, factors, Operator(screen.projection))
        prices = np.asarray(charges(xp.asarray(odds), screen.weighing, criterion, start.support))
        for equation in (each for each in equations if each.allowed.any()):
            i, rows = equation.index, screen.rows(equation.index, *whole())
            others = _grown_parts(own.law for j, own in enumerate(found) if j != i)
            regression = equation.regression(screen, rows, prices[i], odds[i], others)
            explains = functools.partial(equation.explains, screen, regression)
            search = Search(
                regression, pool.mixed(rows.mixing), factors, equation.required, explains
            )
            for law in [cubics[i], found[i].law, *found[i].rivals[:_CARRIED_OVER]]:
                search.fit(law.form)
            # After two rounds the rows hardly change.
            if turn < 2:
                search.from_below()
            search.from_above(others, afresh=turn < 2)
            search.improve()
            found[i] = _finalist(search)
        if turn and before == [own.law.form.key for own in found]:
            break
    return found, screen.cloud
