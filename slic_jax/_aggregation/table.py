"""Choose a kernel's terms from a table of its values."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._fit.lineariser import AbstractLineariser, Report, Weighing
from .._fit.loop import run_loop
from .._noise.adequacy import NEGLIGIBLE
from .._noise.growing import Scatter, independence, scatter
from .._numerics.arrays import divide, root
from .._select.least_squares import tolerance
from .._select.regression import Rows, RowsAt, Selection
from .selection import Finding, Selector

# A rate whose weighted size is under this share of the largest counts as less than a row.
_RESOLVED = 0.01
# The weights follow the fit, and have stopped changing it after this many rounds.
_ROUNDS = 3


class _Noise(NamedTuple):
    scatter: Scatter
    rows: Float[Array, ""]
    """The number of independent rows."""
    contrasts: Float[Array, " terms"]
    rounds: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class TableLineariser(AbstractLineariser):
    """Each step takes the noise, unless it is given, and the number of rows from the one before."""

    table: Float[Array, "sizes sizes"]
    precisions: Float[Array, "sizes sizes"]
    selector: Selector
    learns_noise: bool

    @property
    def accuracy(self) -> float:
        return max(NEGLIGIBLE, 10 * tolerance(self.table))

    def noise_of(self, residuals: Array, means: Array) -> Scatter:
        counted = jnp.triu(self.precisions > 0)
        if self.learns_noise:
            return scatter(residuals, means, counted, 1.0, self.accuracy)
        scale = counted * root(self.precisions)
        # A few rates that carry nearly all of the weight are only a few rows.
        sizes = scale * jnp.abs(self.table)
        shares = jnp.minimum(divide(sizes, _RESOLVED * jnp.max(sizes)), 1)
        return Scatter(scale, divide(1, scale), shares, self.accuracy * root(jnp.sum(sizes**2)))

    def linearise(self, state: _Noise, levels: None) -> tuple[RowsAt, Weighing]:
        pairs = np.triu_indices(len(self.table))
        scale, floor = state.scatter.weights[pairs], state.scatter.floor
        rows_at = lambda df: Rows(
            scale * self.selector.tables(df[0])[:, *pairs], scale * self.table[pairs][None],
            state.rows, floor,
        )  # fmt: skip
        return rows_at, Weighing(state.rows)

    def solve(
        self, state: _Noise, levels: None, rows: RowsAt, selection: Selection
    ) -> tuple[_Noise, Report]:
        fit = self.selector.choose(rows, selection)
        fitted = self.selector.kernel(fit)
        noise = self.noise_of(self.table - fitted, fitted)
        count, white = independence(self.table - fitted, noise)
        after = _Noise(noise, count, self.selector.contrasts(rows, fit), state.rounds + 1)
        return after, Report.of(fit.replace(adequate=white[None]), after.rounds >= _ROUNDS)


def fit_table(
    table: Float[Array, "sizes sizes"],
    weights: Float[Array, "sizes sizes"] | None,
    selector: Selector,
) -> Finding:
    """Fit rates of order one at most. NaN marks one that is unknown."""
    precisions = jnp.where(
        jnp.isnan(table), 0, 1 if weights is None else weights / jnp.max(weights)
    )
    totals = precisions * jnp.nan_to_num(table)
    precisions = (precisions + precisions.T).astype(table.dtype)
    table = divide(totals + totals.T, precisions)
    lineariser = TableLineariser(table, precisions, selector, learns_noise=weights is None)
    # The first round takes errors to be in proportion to the rates, or to a typical small one.
    logs = jnp.log(jnp.abs(table) + lineariser.accuracy)
    guess = jnp.abs(table) + jnp.exp(jnp.mean(logs, where=jnp.triu(precisions > 0)))
    noise = lineariser.noise_of(0.1 * guess, guess)
    first = _Noise(
        noise, noise.rows, jnp.zeros(len(selector.basis.terms), table.dtype), jnp.int32(0)
    )
    fit, state, *_ = run_loop(lineariser, selector.task, selector.start(first, table.dtype))
    return Finding(fit, state.contrasts, jnp.zeros((), table.dtype))
