"""Regression on a library whose terms hold bounded unknown constants."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .annealing import CHAINS, anneal
from .arrays import root
from .chart import Chart, RowsAt
from .criteria import Criterion
from .least_squares import Factor, Subset
from .regression import CriterionScore, Fit, regress, score_for
from .search import AbstractSearch, Choice, Rules, Score, eliminate, summarise
from .variable_projection import Linearisation, Profile, covariance

_MOST_ROUNDS = 6
# The standard deviation of a value drawn at random between the bounds, as a share of their range.
UNINFORMED = 12**-0.5


class Chosen(AbstractSearch):
    """A choice that has already been made."""

    choice: Choice

    def choose(self, factor: Factor, rules: Rules, score: Score) -> Choice:
        return self.choice


class _Candidate(NamedTuple):
    point: Float[Array, " parameters"]
    local: Linearisation
    choice: Choice
    allowed: Bool[Array, "equations terms"]
    total: Float[Array, ""]


class _Problem(NamedTuple):
    """The joint choice of terms and parameters, with each parameter as a share of its range."""

    rows_at: RowsAt
    chart: Chart
    rules: Rules
    criterion: Criterion
    search: AbstractSearch

    def factorised(self, point: Array) -> tuple[Factor, CriterionScore, Array]:
        """The factor, its score, and what makes scores comparable if the targets move too."""
        rows = self.rows_at(point)
        factor = Factor.of(rows.columns, rows.targets)
        score = score_for(rows, factor, self.criterion)
        return factor, score, 2 * score.rows @ jnp.log(factor.target_norms)

    def rough_score(self, place: Array) -> Float[Array, ""]:
        """The profiled score by backward elimination alone, at a place on the chart."""
        factor, score, offset = self.factorised(self.chart.shares(place))
        paths = jax.vmap(eliminate)(factor.problems, self.rules, score)[1]
        return offset + jnp.sum(jnp.min(paths, axis=1))

    def charged(self, factor: Factor, score: CriterionScore, support: Array) -> Float[Array, ""]:
        """The score of all equations, plus a charge for each parameter in use.

        A parameter costs what the criterion asks for one more coefficient, and 2 log m for the
        luck of picking the best of m basins. It is paid once, however many terms share it.
        """
        models = jax.vmap(summarise)(jax.vmap(Subset.of)(factor.problems, support), self.rules)
        # The wider library keeps the charge for picking among terms from rising as well.
        larger = models._replace(size=models.size + 1)
        plain = eqx.tree_at(lambda s: s.terms, score, larger.size.astype(score.terms.dtype))
        scores, extra = score(models), jnp.maximum(plain(larger) - plain(models), 0)
        entered = self.chart.entered(support)
        charges = jnp.min(jnp.where(entered, extra, jnp.inf), axis=1)
        charges += 2 * jnp.log(self.chart.lengths)
        total = jnp.sum(scores) + jnp.sum(jnp.where(jnp.any(entered, axis=1), charges, 0))
        return jnp.where(jnp.isnan(total), jnp.inf, total)

    def settle(self, start: _Candidate) -> _Candidate:
        """Alternate between choosing terms and polishing parameters until the terms stay."""
        rules = eqx.tree_at(lambda r: r.allowed, self.rules, start.allowed)

        def alternate(state: tuple) -> tuple:
            now, best, _, count = state
            factor, score, offset = self.factorised(now.point)
            choice = self.search.choose(factor, rules, score)
            total = offset + self.charged(factor, score, now.choice.support)
            polished = now._replace(choice=Choice(now.choice.support, choice.path), total=total)
            best = _either((count == 1) | (total < best.total), polished, best)
            changed = (count == 0) | jnp.any(choice.support != now.choice.support)
            polish = Profile(self.rows_at, choice.support).polish
            point, local = jax.lax.cond(changed, polish, lambda same: (same, now.local), now.point)
            return now._replace(point=point, local=local, choice=choice), best, changed, count + 1

        unfinished = lambda state: state[2] & (state[3] < _MOST_ROUNDS)
        return jax.lax.while_loop(unfinished, alternate, (start, start, True, 0))[1]

    def solve(self) -> _Candidate:
        """Settle from each chain's best point, then try doing without each parameter in turn."""
        dtype, (equations, terms) = self.chart.lengths.dtype, self.rules.allowed.shape
        starts = jax.vmap(self.chart.shares)(anneal(self.rough_score, self.chart.resolution, dtype))

        def attempt(index: Array, best: _Candidate) -> _Candidate:
            without = self.chart.in_terms[jnp.maximum(index - CHAINS, 0)] & ~self.rules.required
            pruning = index >= CHAINS
            start = best._replace(
                point=jnp.where(pruning, best.point, starts[jnp.minimum(index, CHAINS - 1)]),
                allowed=best.allowed & ~(pruning & without),
            )
            found = self.settle(start)
            return _either((index == 0) | (found.total <= best.total), found, best)

        local = jax.eval_shape(Profile(self.rows_at, self.rules.allowed).linearised, starts[0])
        choice = Choice(self.rules.required, jnp.zeros((equations, terms + 1), dtype))
        blank = _Candidate(
            starts[0], jax.tree.map(jnp.zeros_like, local), choice, self.rules.allowed,
            jnp.zeros((), dtype),
        )  # fmt: skip
        return jax.lax.fori_loop(0, CHAINS + starts.shape[1], attempt, blank)


def _either(first_wins: Array, first: _Candidate, second: _Candidate) -> _Candidate:
    return jax.tree.map(lambda a, b: jnp.where(first_wins, a, b), first, second)


def regress_with_parameters(
    rows_at: RowsAt,
    bounds: Float[Array, "parameters 2"],
    rules: Rules,
    criterion: Criterion,
    search: AbstractSearch,
) -> Fit:
    """Choose the terms and the constants inside them together.

    The constants always come back within their bounds. The error of one is infinite if no chosen
    term holds it, or if the data says no more about it than the bounds do.
    """
    if not len(bounds):
        return regress(rows_at(bounds[:, 0]), rules, criterion, search)
    low, high = bounds.T
    value_at = lambda shares: low * (1 - shares) + high * shares
    live = eqx.filter_closure_convert(lambda shares: rows_at(value_at(shares)), low)
    # The search only picks a basin and a set of terms, so no derivative passes through it.
    arrays, rest = eqx.partition((live, search), eqx.is_array)
    frozen, search = eqx.combine(jax.lax.stop_gradient(arrays), rest)
    chart = Chart.of(frozen, len(bounds), bounds.dtype)
    best = _Problem(frozen, chart, rules, criterion, search).solve()

    point = Profile(live, best.choice.support).following(best.point)
    rules = eqx.tree_at(lambda r: r.allowed, rules, best.allowed)
    fit = regress(live(point), rules, criterion, Chosen(best.choice))
    spread, drift = covariance(best.local.information), best.local.drift
    carried = jnp.einsum("etp,pq,etq->te", drift, spread, drift)
    errors = root(jnp.diagonal(spread))
    return fit.replace(
        standard_errors=jnp.hypot(fit.standard_errors, root(carried)),
        parameters=value_at(point),
        parameter_errors=jnp.where(errors < UNINFORMED, errors * (high - low), jnp.inf),
    ).failing_unless(True)
