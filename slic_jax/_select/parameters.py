"""Regression on a library whose terms hold bounded unknown constants."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from .._numerics.arrays import divide, root
from .._runtime.derivatives import without_derivative
from .._runtime.loops import pick
from .._runtime.modes import Mode, mode, on_host, xp
from .._runtime.programs import program
from .annealing import CHAINS, anneal
from .chart import Chart
from .least_squares import Factor, Subset
from .moves import Rivals, summarise
from .regression import Reduced, RowsAt, Selection, as_pytree, regress
from .result import Fit
from .score import Rules, Score, Summary
from .search import Chosen, Proposal, eliminate
from .variable_projection import Linearisation, Profile

_MOST_ROUNDS = 10
# The standard deviation of a value drawn at random between the bounds, as a share of their range.
UNINFORMED = 12**-0.5


class Estimates(NamedTuple):
    """Constants that have already been placed, for a later stage to refine."""

    values: Float[ArrayLike, " parameters"]
    errors: Float[ArrayLike, " parameters"]


class _Candidate(NamedTuple):
    point: Float[Array, " parameters"]
    local: Linearisation
    choice: Proposal
    allowed: Bool[Array, "equations terms"]
    charges: Float[Array, " parameters"]
    total: Float[Array, ""]
    """The score of all equations, plus the charge for each parameter in use."""


class _Problem(NamedTuple):
    """The joint choice of terms and parameters, with each parameter as a share of its range."""

    rows_at: RowsAt
    chart: Chart
    selection: Selection
    most_charge: float

    @property
    def rules(self) -> Rules:
        return self.selection.rules

    def factorised(self, point: Array) -> tuple[Factor, Score, Array]:
        """The factor, its score, and what makes scores comparable if the targets move too."""
        reduced = Reduced.of(self.rows_at(point))
        factor, score = reduced.factor, reduced.score(self.selection)
        return factor, score, 2 * score.rows @ jnp.log(factor.target_norms)

    def rough_score(self, place: Array) -> Float[Array, ""]:
        """The profiled score by backward elimination alone, at a place on the chart."""
        factor, score, offset = self.factorised(self.chart.shares(place))
        paths = jax.vmap(eliminate, (0, 0, 0, None))(
            factor.problems, self.rules, score, factor.terms
        )[1]
        return offset + jnp.sum(jnp.min(paths, axis=1))

    def charges(self, models: Summary, score: Score, support: Array) -> Array:
        """What each parameter costs, once, however many terms share it.

        That is what the score asks for one more coefficient, and 2 log m for the luck of
        picking the best of m basins.
        """
        cheapest = score.by_evidence * jnp.min(self.rules.cost, axis=1)
        larger = models._replace(size=models.size + 1, cost=models.cost + cheapest)
        # Nothing is picked from the library here, so the charge for that is left out.
        plain = eqx.tree_at(lambda s: s.luck, score, jnp.zeros_like(score.luck))
        extra = jnp.maximum(plain(larger) - plain(models), 0)
        entered = self.chart.entered(support)
        payers = entered | ~jnp.any(entered, axis=1, keepdims=True)
        extra = jnp.min(jnp.where(payers, extra, jnp.inf), axis=1)
        return jnp.minimum(extra + 2 * jnp.log(self.chart.lengths), self.most_charge)

    def without_weakest(
        self, now: _Candidate, factor: Factor, subsets: Subset, score: Score
    ) -> Array:
        """The support less the term that the parameters could best make up for.

        A search at fixed parameters cannot see this move, as the term corrects their error.
        """
        noise = subsets.rss / jnp.maximum(score.rows - jnp.sum(subsets.support, axis=1), 1)
        variances = noise[:, None] * jax.vmap(lambda s: s.variances)(subsets)
        variances += (now.local.carried_errors / factor.units) ** 2
        droppable = subsets.support & ~self.rules.required
        evidence = jnp.where(droppable, divide(subsets.coefficients**2, variances), jnp.inf)
        return subsets.support & ~(droppable & (evidence == jnp.min(evidence)))

    def settle(self, start: _Candidate) -> _Candidate:
        """Alternate between choosing terms and polishing parameters while the total falls."""
        rules = self.rules._replace(allowed=start.allowed)

        def alternate(state: tuple) -> tuple:
            now, best, _, count = state
            support = now.choice.support
            factor, score, offset = self.factorised(now.point)
            subsets = jax.vmap(Subset.of)(factor.problems, support)
            models = jax.vmap(summarise)(subsets, rules)
            charges = self.charges(models, score, support)
            total = offset + jnp.sum(score(models))
            total += jnp.sum(charges, where=jnp.any(self.chart.entered(support), axis=1))
            standing, path = self.selection.search.choose(factor, rules, score)
            chosen = standing.subset.support
            now = now._replace(
                choice=Proposal(support, path), charges=charges,
                total=jnp.where(jnp.isnan(total), jnp.inf, total),
            )  # fmt: skip
            # The first round only picks terms for the starting point.
            better = (count <= 1) | (now.total < best.total)
            stuck = (count > 0) & jnp.all(chosen == support)
            support = jnp.where(stuck, self.without_weakest(now, factor, subsets, score), chosen)
            polish = Profile(self.rows_at, support).polish
            point, local = jax.lax.cond(better, polish, lambda same: (same, now.local), now.point)
            following = now._replace(point=point, local=local, choice=Proposal(support, path))
            return following, pick(better, now, best), better, count + 1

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
            return pick((index == 0) | (found.total <= best.total), found, best)

        local = jax.eval_shape(Profile(self.rows_at, self.rules.allowed).linearised, starts[0])
        choice = Proposal(self.rules.required, jnp.zeros((equations, terms + 1), dtype))
        blank = _Candidate(
            starts[0], jax.tree.map(jnp.zeros_like, local), choice, self.rules.allowed,
            jnp.zeros_like(starts[0]), jnp.zeros((), dtype),
        )  # fmt: skip
        return jax.lax.fori_loop(0, CHAINS + starts.shape[1], attempt, blank)


def regress_with_parameters(
    rows_at: RowsAt,
    bounds: Float[Array, "parameters 2"],
    selection: Selection,
    most_charge: float = jnp.inf,
) -> Fit:
    """Choose the terms and the constants inside them together.

    The constants always come back within their bounds. The error of one is infinite if no chosen
    term holds it, or if the data says no more about it than the bounds do. `most_charge`
    caps what a constant costs, for one that is expected rather than guessed at.
    """
    if not len(bounds):
        return regress(rows_at, bounds[:, 0], selection)
    return on_host(_regress(as_pytree(rows_at), bounds, selection, most_charge))


def regress_at(rows_at: RowsAt, estimates: Estimates, selection: Selection) -> Fit:
    """Choose the terms alone, which spares the search for constants and its compilation."""
    values, errors = map(xp.asarray, estimates)
    return regress(rows_at, values, selection).replace(parameter_errors=errors)


@program(static=("most_charge",))
def _regress(rows_at: RowsAt, bounds: Array, selection: Selection, most_charge: float) -> Fit:
    low, high = bounds.T
    value_at = lambda shares: low * (1 - shares) + high * shares
    by_shares = lambda shares: rows_at(value_at(shares))

    def refitted(support: Array, point: Array) -> Fit:
        if mode() is Mode.TRACED:
            point = Profile(by_shares, support).following(point)
        chosen = Chosen(support, point)
        return regress(rows_at, value_at(point), selection._replace(search=chosen))

    if isinstance(chosen := selection.search, Chosen):
        return refitted(chosen.support, (chosen.parameters - low) / (high - low))

    # The search only picks a basin and a set of terms, so no derivative passes through it.
    def search() -> tuple[Chart, _Candidate]:
        chart = Chart.of(by_shares, len(bounds), bounds.dtype)
        return chart, _Problem(by_shares, chart, selection, most_charge).solve()

    chart, best = without_derivative(search)
    fit = refitted(best.choice.support, best.point)
    # A rival that brings in an idle parameter has to pay for it too.
    idle = ~jnp.any(chart.entered(best.choice.support), axis=1)
    surcharge = jnp.sum(jnp.where(idle[:, None] & chart.in_terms, best.charges[:, None], 0), axis=0)
    toggle, swap, substitute = fit.rivals.toggle, fit.rivals.swap, fit.rivals.substitute
    errors = root(jnp.diagonal(best.local.covariance))
    return fit.replace(
        standard_errors=jnp.hypot(fit.standard_errors, best.local.carried_errors.T),
        rivals=Rivals(toggle + surcharge[:, None], swap + surcharge[substitute], substitute),
        path=best.choice.path.T,
        parameter_errors=jnp.where(errors < UNINFORMED, errors * (high - low), jnp.inf),
    ).failing_unless(True)
