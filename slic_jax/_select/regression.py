"""From rows to a fit: factorise, search, refit, and measure how firm the choice is."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .._numerics.arrays import divide, root
from .._numerics.lapack import lower_inverse
from .criteria import Candidate, Criterion
from .least_squares import Factor, Subset, refit, tolerance
from .search import AbstractSearch, Rules, Score, Summary, neighbour_scores

RELATIONS_KEPT = 4
# A misfit this small is what an ODE solver or a short number format leaves in noise-free data.
NEGLIGIBLE = 1e-4


class Rivals(eqx.Module):
    """How much worse the models one move away score, on the scale of −2 log likelihood."""

    toggle: Float[Array, "terms equations"]
    """The rise on dropping a chosen term, or adding an absent one."""
    swap: Float[Array, "terms equations"]
    """The rise on replacing a chosen term by its best substitute."""
    substitute: Int[Array, "terms equations"]

    @staticmethod
    def of(scores: Float[Array, "equations terms+1 terms+1"]) -> "Rivals":
        """From each equation's table of `neighbour_scores`."""
        rise = scores - scores[:, -1:, -1:]
        swaps = rise[:, :-1, :-1]
        toggle = jnp.minimum(rise[:, :-1, -1], rise[:, -1, :-1])
        return Rivals(
            toggle.T, jnp.min(swaps, axis=2).T, jnp.argmin(swaps, axis=2).astype(jnp.int32).T
        )


class Fit(eqx.Module):
    """The numbers behind a model. Every method for every kind of equation produces one."""

    coefficients: Float[Array, "terms equations"]
    standard_errors: Float[Array, "terms equations"]
    ok: Bool[Array, ""]
    """False if the data was unusable, and then the coefficients are NaN."""
    adequate: Bool[Array, " equations"]
    unexplained: Float[Array, " equations"]
    """The residual's norm as a share of the target's."""
    residual: Float[Array, " equations"]
    """The residual's norm, in the units of the rows."""
    rows: Float[Array, ""]
    """The number of independent rows."""
    path: Float[Array, "terms+1 equations"]
    """The best score found at each number of terms."""
    rivals: Rivals
    lookalike: Int[Array, "terms equations"]
    """For each chosen term, the candidate most like it once the other terms are accounted for."""
    likeness: Float[Array, "terms equations"]
    """Their squared correlation."""
    relations: Float[Array, "relations terms"]
    """The first few combinations of unit columns that vanish on the data; zero rows if fewer."""
    parameters: Float[Array, " parameters"]
    """Constants inside terms; NaN where the chosen terms do not determine them."""
    parameter_errors: Float[Array, " parameters"]

    def replace(self, **changes: Any) -> "Fit":
        return dataclasses.replace(self, **changes)

    def in_units(self, units: Float[Array, "terms equations"]) -> "Fit":
        """Multiply the coefficients and their errors by positive `units`."""
        return self.replace(
            coefficients=self.coefficients * units, standard_errors=self.standard_errors * units
        )

    def judged(self, allowance: Float[Array, " equations"]) -> "Fit":
        """Call an equation adequate if its residual's norm is within `allowance`, or negligible."""
        return self.replace(
            adequate=self.ok & ((self.residual <= allowance) | (self.unexplained < NEGLIGIBLE))
        )

    def failing_unless(self, ok: ArrayLike) -> "Fit":
        ok = self.ok & ok & jnp.all(jnp.isfinite(self.coefficients))
        blank = lambda x: jnp.where(ok, x, jnp.nan)
        return self.replace(
            ok=ok,
            adequate=self.adequate & ok,
            coefficients=blank(self.coefficients),
            standard_errors=blank(self.standard_errors),
            parameters=blank(self.parameters),
        )


class CriterionScore(eqx.Module):
    """An information criterion, made safe for exact data and for libraries that outnumber rows."""

    rows: Float[Array, "*equations"]
    floor: Float[Array, "*equations"]
    """The RSS, as a share of the target's, below which a better fit means nothing."""
    luck: Float[Array, "*equations sizes"]
    """For each size of model, the log of the factor by which chance alone shrinks its RSS."""
    criterion: Criterion = eqx.field(static=True)

    @staticmethod
    def of(rows: Array, floor: Array, terms: int, criterion: Criterion) -> "CriterionScore":
        """The score of models picked from so many `terms`."""
        size = np.arange(terms + 1)
        log_choices = np.cumsum(np.log(np.append(1, size[:0:-1] / size[1:])))
        # A criterion's own penalty covers a little of the luck; the rest is taken back.
        spare = jnp.maximum(rows[..., None] - size.astype(rows.dtype), 1)
        luck = jnp.maximum((2 * log_choices + size).astype(rows.dtype) / spare - 0.5, 0)
        # The wrapper hides any array in the criterion, which has no axis for the equations.
        return CriterionScore(rows, floor, luck, functools.partial(criterion))

    def __call__(self, model: Summary) -> Array:
        size = model.size.astype(model.rss.dtype)
        luck = jnp.take_along_axis(
            self.luck, model.size.reshape(*self.rows.shape, -1), -1, mode="clip"
        ).reshape(size.shape)
        mse = jnp.maximum(model.rss, self.floor) * jnp.exp(luck + 1e-3 * model.cost)
        score = self.criterion(
            Candidate(mse, size + 1, self.rows, model.log_det + size * jnp.log(self.rows))
        )
        return jnp.where(((size < self.rows - 1) | (size == 0)) & ~jnp.isnan(score), score, jnp.inf)

    def pooled(self, weights: Float[Array, " equations"]) -> Score:
        """One score for all equations together, their errors averaged with `weights`."""
        terms = len(weights) * (self.luck.shape[-1] - 1)
        score = CriterionScore.of(jnp.sum(self.rows), weights @ self.floor, terms, self.criterion)
        return lambda each: score(
            Summary(weights @ each.rss, *(jnp.sum(field) for field in each[1:]))
        )


class Rows(eqx.Module):
    """A linear problem, targets ≈ coefficients @ columns, and what is known of its errors."""

    columns: Float[Array, "terms rows"]
    targets: Float[Array, "equations rows"]
    count: ArrayLike
    """The number of independent rows."""
    floor: ArrayLike = 0.0
    """For each equation, the norm of the error that remains even in the true model."""
    column_noise: ArrayLike = 0.0
    """For each column, the share of its norm that is noise."""


def _relations(
    library: Float[Array, "terms terms"], noise: ArrayLike
) -> Float[Array, "relations terms"]:
    """Express the first columns that earlier ones explain to within noise by those earlier ones."""
    remainder = jnp.diagonal(library)
    combinations = remainder[:, None] * lower_inverse(library)
    blur = root(jnp.sum((combinations * noise) ** 2, axis=1))
    dependent = jnp.abs(remainder) < jnp.clip(2 * blur, max(1e-5, 10 * tolerance(library)), 0.03)
    first = dependent & (jnp.cumsum(dependent) == 1 + jnp.arange(RELATIONS_KEPT)[:, None])
    return first.astype(library.dtype) @ combinations


def score_for(rows: Rows, factor: Factor, criterion: Criterion) -> CriterionScore:
    """The criterion's score of each equation on these rows."""
    each = jnp.ones_like(factor.target_norms)
    floor = (jnp.asarray(rows.floor) / factor.target_norms) ** 2 + (3 * tolerance(each)) ** 2
    score = CriterionScore.of(each * rows.count, floor, len(rows.columns), criterion)
    return jax.lax.stop_gradient(score)


def regress(rows: Rows, rules: Rules, criterion: Criterion, search: AbstractSearch) -> Fit:
    """Choose and fit each equation's terms. Judging adequacy is left to the caller."""
    factor = Factor.of(rows.columns, rows.targets, search.ridge)
    score = score_for(rows, factor, criterion)
    support, path = search.choose(factor, rules, score)
    subsets = jax.vmap(Subset.of)(factor.problems, support)
    variance = divide(subsets.rss, jnp.maximum(score.rows - jnp.sum(support, axis=1), 1))
    likeness = jax.vmap(lambda subset: subset.likeness)(subsets) * rules.allowed[:, None]
    none = jnp.zeros(0, variance.dtype)
    return Fit(
        coefficients=refit(rows.columns, rows.targets, factor, subsets).T,
        standard_errors=(
            root(variance[:, None] * jax.vmap(lambda s: s.variances)(subsets)) * factor.units
        ).T,
        ok=jnp.all(jnp.isfinite(factor.problems)),
        adequate=jnp.ones(len(variance), bool),
        unexplained=root(subsets.rss),
        residual=root(subsets.rss)
        * jnp.where(jnp.any(rows.targets != 0, axis=1), factor.target_norms, 0),
        rows=score.rows[0],
        path=path.T,
        rivals=Rivals.of(jax.vmap(neighbour_scores)(subsets, rules, score)),
        lookalike=jnp.argmax(likeness, axis=2).astype(jnp.int32).T,
        likeness=jnp.max(likeness, axis=2).T,
        relations=_relations(
            factor.problems[0, :-1, :-1], jax.lax.stop_gradient(rows.column_noise)
        ),
        parameters=none,
        parameter_errors=none,
    ).failing_unless(True)
