"""Choose the kernel by how well it reproduces the measured trajectories.

Each Gauss–Newton round solves the equation under the current kernel, which makes the trajectories
linear in the next one, and then chooses the terms and the fractal dimension afresh.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from .._numerics.arrays import root
from .._runtime.loops import select
from .._select.least_squares import Factor, Subset, norms, refit, tolerance
from .._select.regression import Rows
from .noise import FAINT, Scatter, independence
from .record import Record
from .selection import Finding, Selector
from .shooting import Shot, Trial
from .weak import Balances

_MOST_ROUNDS = 24
# Rounds after these are damped, which ends most cycles.
_BOLD_ROUNDS = 12
_MOST_CHANGE = 0.7
_DIFFERENTIATED_ROUNDS = 6


class _Round(NamedTuple):
    """What was learnt at one trial."""

    trial: Trial
    proposal: Trial
    finding: Finding
    misfit: Float[Array, ""]
    near: Bool[Array, ""]
    """Whether the trajectories are close enough for their residuals to show the noise."""
    settled: Bool[Array, ""]


def _between(start: Trial, end: Trial, share: ArrayLike) -> Trial:
    return jax.tree.map(lambda a, b: a + share * (b - a), start, end)


class _Fitter(NamedTuple):
    record: Record
    selector: Selector
    background: Float[Array, "runs frames sizes"]
    """A few times the noise, which keeps the logarithms of empty bins finite."""

    def log_residuals(self, shot: Shot) -> Float[Array, "runs frames sizes"]:
        level = lambda n: jnp.log(jnp.maximum(n, 0) + self.background)
        return self.record.counted * (level(self.record.n) - level(shot.n))

    def weighted(self, shot: Shot, near: Array) -> tuple[Array, Scatter]:
        """Residuals and their noise.

        Far from the answer a tail can be wrong by decades, which only its logarithm follows.
        """
        logs, scale = self.log_residuals(shot), jnp.maximum(shot.n, 0) + self.background
        noise = shot.scatter(self.record)
        deviations = scale * (root(jnp.sum(logs**2) / noise.rows) + tolerance(logs))
        rough = noise._replace(weights=self.record.counted / deviations, floor=0 * noise.floor)
        return select(near, (self.record.n - shot.n, noise), (scale * logs, rough))

    def learn(self, shot: Shot, near: Array) -> _Round:
        """`shot` holds the tangents along the node tables, and last along the trial's kernel."""
        record, selector = self.record, self.selector
        residuals, noise = self.weighted(shot, near)
        reduced = shot.reduced(record, residuals, noise.weights)
        columns, own = reduced.columns[:-1], reduced.columns[-1]
        rows, white = independence(residuals, noise)
        targets = (reduced.residual + own)[None]
        rows_at = lambda df: Rows(selector.interpolate(columns, df[0]), targets, rows, noise.floor)
        fit = selector.choose(rows_at, own.dtype)

        nodes = selector.interpolate(jnp.eye(len(columns), dtype=own.dtype), fit.parameters[0])
        change = jnp.append(fit.coefficients[:, 0] @ nodes, -1)
        kernel = jnp.maximum(selector.kernel(fit), 0)
        proposal = Trial(kernel, shot.trial.nuisances + reduced.adjustment(change))
        # The linearisation is not trusted to change the kernel by more than a part of its effect.
        share = jnp.minimum(_MOST_CHANGE * norms(own) / norms(change @ reduced.columns), 1)
        length = reduced.length(change)
        size = lambda x: root(jnp.sum((noise.weights * x) ** 2))
        fit = fit.replace(
            adequate=white[None], unexplained=(size(residuals) / size(record.n))[None]
        )
        misfit = jnp.sum(self.log_residuals(shot) ** 2)
        return _Round(
            shot.trial,
            _between(shot.trial, proposal, share),
            Finding(fit, selector.contrasts(rows_at, fit), shot.escaped),
            misfit,
            near=near | (misfit < 0.02 * noise.rows) | (length**2 < 0.05 * noise.rows),
            settled=near & (length < 1e-2 + 0.2 * noise.floor),
        )


def _converge(record: Record, selector: Selector) -> _Round:
    tables = selector.node_tables(record.n.dtype)
    balances = Balances.of(record, tables)
    openness, index, scale = balances.best_single()
    fitter = _Fitter(record, selector, 3 * balances.deviations + FAINT * record.peaks)
    # The most negative value shows how far background noise reaches.
    n0 = jnp.where(record.n[:, 0] > -1.5 * jnp.minimum(jnp.min(record.n), 0), record.n[:, 0], 0)
    # Monomers must be able to merge, or a start from monomers alone would have no derivatives.
    kernel = scale * jnp.maximum(tables[index], 0.3 * tables[index, 0, 1])
    first = Trial.of(kernel, n0, openness.astype(n0.dtype), record.n.shape[1])

    def advance(state: tuple[_Round, Array]) -> tuple[_Round, Array]:
        last, count = state
        trial = _between(last.trial, last.proposal, jnp.where(count < _BOLD_ROUNDS, 1, 0.5))
        shot = Shot.of(record, trial, jnp.concatenate([tables, trial.kernel[None]]))
        # The allowance lets a sparser kernel through, which fits a little worse.
        allowed = 1.5 * last.misfit + 1e-4 * record.n.size
        acceptable = jnp.sum(fitter.log_residuals(shot) ** 2) <= allowed
        retreat = lambda: last._replace(proposal=_between(last.trial, trial, 0.4))
        return jax.lax.cond(acceptable, lambda: fitter.learn(shot, last.near), retreat), count + 1

    never, nothing = jnp.array(False), first._replace(kernel=0 * first.kernel)
    start = _Round(
        nothing, first, selector.blank(n0.dtype), jnp.array(jnp.inf, n0.dtype), never, never
    )
    unfinished = lambda state: record.usable & ~state[0].settled & (state[1] < _MOST_ROUNDS)
    return jax.lax.while_loop(unfinished, advance, (start, jnp.array(0)))[0]


def _refined(record: Record, selector: Selector, last: _Round) -> Float[Array, " terms+1"]:
    """The coefficients and df after further rounds with the terms held, which are differentiable.

    The rounds contract quickly, so their derivatives converge on those of the fixed point.
    """
    fit = last.finding.fit
    low, high = selector.basis.bounds[0]
    df = fit.parameters[0]
    movable = jnp.isfinite(fit.parameter_errors[0]) & (low < df) & (df < high)
    free = jnp.append(fit.coefficients[:, 0] != 0, movable)

    def improve(state: tuple[Array, Array], _: None) -> tuple:
        values, nuisances = state
        tables, slopes = jax.jvp(selector.tables, (values[-1],), (jnp.ones_like(df),))
        kernel, slope = (jnp.tensordot(values[:-1], x, 1) for x in (tables, slopes))
        shot = Shot.of(record, Trial(kernel, nuisances), jnp.concatenate([tables, slope[None]]))
        reduced = shot.reduced(record, record.n - shot.n, shot.scatter(record).weights)
        factor = Factor.of(reduced.columns, reduced.residual[None])
        subsets = jax.vmap(Subset.of)(factor.problems, free[None])
        change = refit(reduced.columns, reduced.residual[None], factor, subsets)[0]
        return (values + change, nuisances + reduced.adjustment(change)), None

    start = jnp.append(fit.coefficients, df), last.proposal.nuisances
    return jax.lax.scan(improve, start, length=_DIFFERENTIATED_ROUNDS)[0][0]


def fit_trajectories(record: Record, selector: Selector) -> Finding:
    """The best kernel for a scaled record. Its coefficients and df are differentiable."""
    selector = jax.lax.stop_gradient(selector)
    last = _converge(jax.lax.stop_gradient(record), selector)
    fit = last.finding.fit

    # The rounds that give derivatives are traced and run only if someone asks for those.
    @jax.custom_jvp
    def values(record: Record, selector: Selector, last: _Round) -> Array:
        return jnp.append(last.finding.fit.coefficients, last.finding.fit.parameters)

    @values.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        record, *rest = primals
        refined = lambda n, steps: _refined(Record(n, steps, record.counted), *rest)
        return values(*primals), jax.jvp(refined, record[:2], tangents[0][:2])[1]

    found = values(record, selector, last)
    fit = fit.replace(coefficients=found[:-1, None], parameters=found[-1:])
    return last.finding._replace(fit=fit)
