"""One equation's rows: what a form is charged, how well it fits, and what might improve it."""

import functools
import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._noise.adequacy import NEGLIGIBLE
from .families import FAMILIES, Needs
from .laws import Cloud, Factor, Form, Law, Monomial, Part
from .pool import Operator, Pool

# A factor's prior odds fall as this power of the number that are no rarer. It and the odds of a
# constant, as a χ², were set on ODEBench.
_ODDS_POWER = 1.5
_CONSTANT_ODDS, _UNLIKELY = 4.0, 8.0
_MOST_STEPS = 15
# In cells: the step of a finite difference, and the longest step of a fit.
_NUDGE, _REACH = 1e-6, 2.0
# Unit columns that differ by less than this are the same.
_DISTINCT = 1e-6
_RANKS = np.cumsum(np.bincount([family.tier for family in FAMILIES]))


class Tariff(NamedTuple):
    """The χ² that each piece of a law must save."""

    monomials: Mapping[Monomial, float]
    """As the full fit would charge the cubic's terms."""
    occam: float
    """The part of that which pays for fixing a number."""
    variables: int
    barred: frozenset[Monomial]
    borrowed: frozenset[tuple]
    """The forms of factors in other equations, whose choice has been paid for."""

    def of_part(self, part: Part) -> float:
        if not part.factors and part.monomial in self.barred:
            return np.inf
        if part.factors:
            # Each factor counts as one more degree.
            like = sorted([*part.monomial, *(f.variables[0] for f in part.factors)][:3])
            return self.monomials[tuple(like)] + sum(_beside(f, part) for f in part.factors)
        if (degree := len(part.monomial)) <= 3:
            return self.monomials[part.monomial]
        rank = math.comb(self.variables + degree, degree)
        return self.monomials[part.monomial[:3]] + 2 * _ODDS_POWER * math.log(rank)

    def of_factor(self, factor: Factor, angles: Set[int] = frozenset()) -> float:
        """A variable that is known to be among the `angles` makes other waves in it likelier."""
        rank = _RANKS[factor.family.tier] * self.variables ** len(factor.variables)
        choice = 0 if factor.form in self.borrowed else 2 * _ODDS_POWER * math.log(rank)
        if factor.family.needs is Needs.ANGLE and angles >= set(factor.variables):
            choice /= 2
        return choice + len(factor.family.letters) * (self.occam + _CONSTANT_ODDS)

    def of_form(self, form: Form) -> float:
        charge, angles = sum(map(self.of_part, form.parts)), set()
        for factor in sorted(form.places, key=lambda f: (f.family.tier, f.form)):
            charge += self.of_factor(factor, angles)
            angles |= set(factor.variables if factor.family.needs is Needs.ANGLE else ())
        return charge


def _beside(factor: Factor, part: Part) -> float:
    """A token that favours the plainer of two equal terms, or more for the likes of x·sin(x)."""
    periodic = factor.family.needs is Needs.ANGLE or "w" in factor.family.letters
    return _UNLIKELY if periodic and set(factor.variables) & set(part.monomial) else 0.5


def orthonormal(vectors: Float[np.ndarray, "k rows"]) -> Float[np.ndarray, "rank rows"]:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    _, sizes, basis = np.linalg.svd(
        vectors / np.where(lengths > 0, lengths, 1), full_matrices=False
    )
    return basis[sizes > _DISTINCT / 100]


@dataclass(frozen=True)
class Regression:
    """target ≈ operator(the right side at each sample), with white errors."""

    cloud: Cloud
    operator: Operator
    target: Float[np.ndarray, " rows"]
    count: float
    """The number of independent rows."""
    least: float
    tariff: Tariff
    _columns: dict = field(default_factory=dict)

    @functools.cached_property
    def floor(self) -> float:
        return float((NEGLIGIBLE / 10) ** 2 * self.target @ self.target) + np.finfo(float).tiny

    def score(self, rss: np.ndarray | float, charge: np.ndarray | float) -> np.ndarray:
        return self.count * np.log(np.maximum(rss, self.least) + self.floor) + charge

    def columns(self, form: Form) -> Float[np.ndarray, "parts rows"]:
        return self._with_slopes(form, False)[0]

    def _with_slopes(self, form: Form, sloped: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The columns, and their changes with each constant, for a step of one cell."""
        cloud, free = self.cloud, [f for f in form.places if f.family.letters]
        cells = [span.cell for factor in free for span in cloud.spans(factor)] * sloped
        columns = np.empty((len(form.parts), len(self.target)))
        slopes = np.zeros((len(cells), *columns.shape))
        ends = dict(zip(free, np.cumsum([len(f.family.letters) for f in free])))
        for i, part in enumerate(form.parts):
            own = [f for f in part.factors if f in ends]
            if not own:
                if part not in self._columns:
                    self._columns[part] = self.operator(cloud.part(part, form.places))
                columns[i] = self._columns[part]
                continue
            spots = {f: range(ends[f] - len(f.family.letters), ends[f]) for f in own}
            moved = [j for f in own for j in spots[f]] * sloped
            nudges = np.zeros((1 + len(moved), ends[free[-1]]))
            nudges[range(1, len(nudges)), moved] = [_NUDGE * cells[j] for j in moved]
            places = {**form.places, **{f: form.places[f] + nudges[:, spots[f]] for f in own}}
            rows = self.operator(cloud.part(part, places))
            columns[i], slopes[moved, i] = rows[0], (rows[1:] - rows[0]) / _NUDGE
        return columns, slopes

    def _solved(self, form: Form, charge: float) -> tuple[Law, np.ndarray]:
        """The law at these constants, and its residual."""
        columns, slopes = self._with_slopes(form)
        lengths = np.linalg.norm(columns, axis=1)
        if not (np.isfinite(slopes).all() and np.isfinite(lengths).all() and lengths.all()):
            return Law(form, 0 * lengths), self.target
        basis, triangle = np.linalg.qr(columns.T / lengths)
        if len(columns) >= len(self.target) or (np.abs(triangle.diagonal()) < _DISTINCT).any():
            return Law(form, 0 * lengths), self.target
        along = self.target @ basis
        coefficients, residual = (
            np.linalg.solve(triangle, along) / lengths,
            self.target - basis @ along,
        )
        tangents, rss = coefficients @ slopes, float(residual @ residual)
        tangents -= tangents @ basis @ basis.T
        return Law(
            form, coefficients, rss, charge, float(self.score(rss, charge)), tangents
        ), residual

    def fit(self, form: Form, to_beat: float = np.inf) -> Law:
        """Fit the constants by Gauss–Newton steps, unless those show that `to_beat` is far off."""
        law, residual = self._solved(form, self.tariff.of_form(form))
        spans = [span for factor in form.places for span in self.cloud.spans(factor)]
        if not spans or np.isinf(law.score):
            return law
        low, high, cell = np.array([span[1:4] for span in spans]).T
        splits, reach = np.cumsum([len(p) for p in form.places.values()])[:-1], _REACH
        for _ in range(_MOST_STEPS):
            here, pull = np.concatenate(list(law.form.places.values())), law.tangents @ residual
            free = ~(((here <= low) & (pull < 0)) | ((here >= high) & (pull > 0)))
            step = np.linalg.lstsq(law.tangents.T * free, residual, rcond=1e-9)[0]
            hoped = self.score(max(law.rss - step @ pull, 0), law.charge)
            if law.score - hoped < 0.02 or hoped - (law.score - hoped) > to_beat:
                break
            step *= min(1, reach / np.abs(step).max())
            places = np.split(np.clip(here + cell * step, low, high), splits)
            trial = self._solved(Form(form.parts, dict(zip(form.places, places))), law.charge)
            if trial[0].score < law.score:
                (law, residual), reach = trial, min(2 * reach, _REACH)
            elif (reach := np.abs(step).max() / 4) < 1e-4:
                break
        return law

    def errors(self, law: Law) -> dict[Factor, Float[np.ndarray, " constants"]]:
        """The standard error of each constant's place."""
        if not len(law.tangents):
            return {factor: np.zeros(0) for factor in law.form.places}
        information = law.tangents @ law.tangents.T * self.count / (law.rss + self.floor)
        cells = iter(
            np.sqrt(np.linalg.pinv(information + np.eye(len(information)) / 25).diagonal())
        )
        spans = {factor: self.cloud.spans(factor) for factor in law.form.places}
        return {f: np.array([span.cell * next(cells) for span in spans[f]]) for f in spans}

    def remainders(self, base: Form, pool: Pool) -> Float[np.ndarray, " columns"]:
        """The RSS with each column added to `base`, whose constants may move a little."""
        columns, slopes = self._with_slopes(base)
        basis = orthonormal(np.nan_to_num(np.concatenate([columns, *slopes])))
        residual = self.target - self.target @ basis.T @ basis
        overlaps = pool.columns @ np.vstack([residual, basis]).T
        novelty = 1 - np.einsum("ij,ij->i", overlaps[:, 1:], overlaps[:, 1:])
        gain = np.where(novelty > _DISTINCT**2, overlaps[:, 0] ** 2 / novelty, 0)
        return np.maximum(residual @ residual - gain, 0)

    def weakest_dropped(self, law: Law, kept: tuple[Part, ...]) -> Form | None:
        """Without the term whose loss lowers the score most, or raises it least."""
        parts = law.form.parts
        if len(parts) <= len(kept):
            return None
        columns, slopes = self._with_slopes(law.form)
        design = np.concatenate([columns, law.coefficients @ slopes])
        lengths = np.linalg.norm(design, axis=1) + np.finfo(float).tiny
        variances = (np.linalg.pinv(design.T / lengths, 1e-12) ** 2).sum(axis=1)
        rises = (law.coefficients * lengths[: len(parts)]) ** 2 / variances[: len(parts)]
        scores = self.score(law.rss + rises, -np.array([self.tariff.of_part(p) for p in parts]))
        return law.form.without(
            parts[np.argmin(np.where([p in kept for p in parts], np.inf, scores))]
        )
