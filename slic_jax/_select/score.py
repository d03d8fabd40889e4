"""The score of a set of terms: by an information criterion, or by its evidence."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from .criteria import Candidate, Criterion

# Under a criterion a term's cost only breaks ties: each unit raises the error by this share.
TIE_BREAK = 1e-3
# A criterion's own penalty covers this much of the luck of picking from many terms. Set on the
# paper's ODEs, cut short.
_COVERED_LUCK = 0.5


class Rules(NamedTuple):
    """What is known of each term before the search. Leading axes, if any, are equations."""

    allowed: Bool[Array, "*equations terms"]
    required: Bool[Array, "*equations terms"]
    cost: Float[Array, "*equations terms"]
    """Under evidence the χ² that the term must save; under a criterion, what breaks ties."""

    def enforce(self, support: Bool[Array, "... terms"]) -> Bool[Array, "... terms"]:
        return (support & self.allowed) | self.required


class Summary(NamedTuple):
    """All that a score may use of a model. The fields broadcast against each other."""

    rss: Array
    size: Array
    cost: Array
    log_det: Array


class Score(eqx.Module):
    """Lower is better, on the scale of −2 log likelihood.

    It is made safe for exact data, and for libraries that outnumber the rows.
    """

    rows: Float[Array, "*equations"]
    floor: Float[Array, "*equations"]
    """The RSS, as a share of the target's, below which a better fit means nothing."""
    luck: Float[Array, "*equations sizes"]
    """For each size of model, the log of the factor by which chance alone shrinks its RSS."""
    by_evidence: Bool[Array, "*equations"]
    """Whether the score is n·log(mse) plus the terms' costs, in place of the criterion."""
    criterion: Criterion = eqx.field(static=True)

    @staticmethod
    def of(
        rows: Array, floor: Array, by_evidence: Array, criterion: Criterion, terms: ArrayLike,
        width: int,
    ) -> "Score":  # fmt: skip
        """The score of models picked from so many `terms`, which are padded to `width`."""
        size = jnp.arange(width + 1, dtype=rows.dtype)
        ratios = jnp.where(size > 0, jnp.maximum(terms + 1 - size, 1) / jnp.maximum(size, 1), 1)
        log_choices = (size[:, None] >= size).astype(size.dtype) @ jnp.log(ratios)
        spare = jnp.maximum(rows[..., None] - size, 1)
        luck = jnp.maximum((2 * log_choices + size) / spare - _COVERED_LUCK, 0)
        # The wrapper hides any array in the criterion, which has no axis for the equations.
        rows, floor, luck = jax.lax.stop_gradient((rows, floor, luck))
        return Score(rows, floor, luck, by_evidence, functools.partial(criterion))

    @property
    def tilt(self) -> Float[Array, "*equations"]:
        """How much a unit of cost raises the logarithm of the error."""
        return jnp.where(self.by_evidence, 1 / self.rows, TIE_BREAK)

    def priced(self, rss: Array, cost: Array) -> Array:
        """The error with the cost in it, which ranks models of one size as their scores would."""
        return jnp.maximum(rss, self.floor) * jnp.exp(self.tilt * cost)

    def __call__(self, model: Summary) -> Array:
        size = model.size.astype(model.rss.dtype)
        luck = jnp.take_along_axis(
            self.luck, model.size.reshape(*self.rows.shape, -1), -1, mode="clip"
        ).reshape(size.shape)
        mse = self.priced(model.rss, model.cost + luck / self.tilt)
        own = self.criterion(
            Candidate(mse, size + 1, self.rows, model.log_det + size * jnp.log(self.rows))
        )
        possible = ((size < self.rows - 1) | (size == 0)) & (own < jnp.inf)
        score = jnp.where(self.by_evidence, self.rows * jnp.log(mse), own)
        return jnp.where(possible, score, jnp.inf)

    def pooled(self, weights: Float[Array, " equations"]):
        """One score for all equations together, their errors averaged with `weights`."""
        terms = len(weights) * (self.luck.shape[-1] - 1)
        score = Score.of(
            jnp.sum(self.rows), weights @ self.floor, jnp.all(self.by_evidence), self.criterion,
            terms, terms,
        )  # fmt: skip
        return lambda each: score(
            Summary(weights @ each.rss, *(jnp.sum(field) for field in each[1:]))
        )
