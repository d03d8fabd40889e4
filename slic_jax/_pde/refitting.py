"""Fit the coefficients of one law, and the first frames, to short runs by Gauss–Newton steps."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._noise.adequacy import NEGLIGIBLE
from .._noise.growing import independence, scatter
from .._noise.variance import white_variance
from .._numerics.arrays import divide
from .._runtime.modes import on_host
from .._runtime.programs import program
from .boundary import Boundary
from .right_side import Equations
from .shooting import Frames, Shot

# The most rounds for one law, and the cuts of a step that makes the fit worse.
_ROUNDS, _SHARES = 8, (1, 0.3, 0.05)
# A round that gains less χ² than this is the last.
_SETTLED = 0.3
# The error of one step of the solver, as a share of the residual that it must not disturb.
_STEP_ERROR = 0.03
# The most by which a first frame outweighs the others.
_MOST_TRUST = 10.0

_white_variance = program(white_variance)


class Noise(NamedTuple):
    weights: list[Float[np.ndarray, " cells"]]
    rows: Float[np.ndarray, ""]
    """The number of independent residuals."""
    floor: Float[np.ndarray, ""]
    white: np.bool_
    information: float
    tolerance: float


@program
def _noise_of(residuals: Array, means: Array, counted: Array) -> tuple[Array, ...]:
    """For one field, with its runs end to end. A misfit says nothing of how the noise grows."""
    noise = scatter(residuals, means, counted, 1.0, NEGLIGIBLE)
    size = jnp.sqrt(jnp.sum(counted * residuals**2) / jnp.sum(counted) + NEGLIGIBLE**2)
    flat = noise._replace(weights=counted / size, shares=1.0 * counted)
    flat = flat._replace(floor=NEGLIGIBLE * jnp.linalg.norm(flat.weights))
    rows, white = independence(residuals, flat)
    weights = jnp.where(white & (size > 2 * NEGLIGIBLE), noise.weights, flat.weights)
    return weights, rows, white, NEGLIGIBLE * jnp.linalg.norm(weights), size


def _trust(firsts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far each field's first frames outweigh the rest while the residual is not noise.

    A misfit builds up with time, and a free start would shift to hide it. So the start is held by
    the ratio of the misfit's power to that of the noise, which fourth differences show.
    """
    noise = on_host(_white_variance(np.diff(firsts, 4).reshape(len(firsts), -1) ** 2 / 70))
    ratios = divide(1, noise * weights.reshape(len(weights), -1).max(axis=1) ** 2)
    return np.clip(ratios, 1, _MOST_TRUST).reshape(-1, *[1] * (weights.ndim - 1))


@dataclasses.dataclass(frozen=True)
class ShortRuns:
    """The coefficients of all equations lie in one row of choices, less those that are fixed."""

    runs: Sequence[Frames]
    library: Equations
    boundary: Boundary
    fixed: Float[np.ndarray, " choices"]

    def shot(
        self, free: np.ndarray, tolerance: float, starts: list[np.ndarray] | None = None
    ) -> Shot:
        coefficients = (free + self.fixed).reshape(len(self.boundary), -1).T
        law = dataclasses.replace(self.library, coefficients=coefficients)
        starts = starts or [run.start for run in self.runs]
        return Shot.of(law, starts, self.runs, self.boundary, tolerance)

    def free(self, shot: Shot) -> Float[np.ndarray, " choices"]:
        return np.transpose(shot.law.coefficients).ravel() - self.fixed

    def noise(self, shot: Shot) -> Noise:
        values = np.concatenate([run.values for run in self.runs], axis=1)
        counted = np.concatenate([run.counted for run in self.runs], axis=1)
        fields = []
        for own, path, flags in zip(values, np.concatenate(shot.paths, axis=1), counted):
            unit = np.max(np.abs(own)) or 1.0
            weights, *rest = on_host(_noise_of((own - path) / unit, np.abs(path) / unit, flags))
            fields.append(
                (weights / unit, *rest, np.sum((weights * (own - own.mean()) / unit) ** 2))
            )
        weights, rows, white, floors, sizes, signals = map(np.array, zip(*fields))
        ends = np.cumsum([len(run.times) for run in self.runs])[:-1]
        if not white.all():
            firsts = np.append(0, ends)
            weights[:, firsts] *= _trust(values[:, firsts], weights)
        fitted = sum(len(run.modes) for run in self.runs) / counted.sum()
        return Noise(
            weights=[part.ravel() for part in np.split(weights, ends, axis=1)],
            rows=np.asarray(rows.sum() * (1 - fitted)),
            floor=np.asarray(np.linalg.norm(floors)),
            white=white.all(),
            information=signals.sum(),
            tolerance=_STEP_ERROR * sizes.min(),
        )

    def residuals(self, shot: Shot, noise: Noise) -> list[np.ndarray]:
        each = zip(self.runs, shot.paths, noise.weights)
        return [weights * (run.values - path).ravel() for run, path, weights in each]

    def misfit(self, shot: Shot, noise: Noise) -> float:
        total = sum(r @ r for r in self.residuals(shot, noise))
        return float(np.nan_to_num(total, nan=np.inf, posinf=np.inf))

    def by_modes(self, shot: Shot, noise: Noise) -> list[Float[np.ndarray, "modes cells"]]:
        each = enumerate(zip(self.runs, noise.weights))
        return [weights * shot.by_modes(i, run, self.boundary) for i, (run, weights) in each]

    def reduced(
        self, shot: Shot, noise: Noise, chosen: np.ndarray, modes: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The columns and then the residual, once the `modes` have adjusted, and how they do."""
        parts, adjustments = [], []
        for i, (run, residual) in enumerate(zip(self.runs, self.residuals(shot, noise))):
            columns = noise.weights[i] * shot.by_coefficients(i, run, chosen, self.boundary)
            vectors, own = np.vstack([columns, residual]), modes[i]
            adjustments.append(np.linalg.lstsq(own @ own.T, own @ vectors.T)[0].T)
            parts.append(vectors - adjustments[-1] @ own)
        return np.hstack(parts), adjustments

    def refitted(self, shot: Shot, noise: Noise, support: np.ndarray, starts: bool) -> Shot:
        """The best coefficients for these terms and, if asked, the best `starts`.

        The derivatives by the starts are most of the work and change little, so they are made once.
        """
        if not np.isfinite(self.misfit(shot, noise)):
            return shot
        chosen, none = np.flatnonzero(support), [np.zeros((0, len(w))) for w in noise.weights]
        modes = self.by_modes(shot, noise) if starts else none
        for _ in range(_ROUNDS):
            before, (vectors, adjustments) = (
                self.misfit(shot, noise),
                self.reduced(shot, noise, chosen, modes),
            )
            sizes = np.linalg.norm(vectors[:-1], axis=1) + 1e-300
            change = np.zeros(len(support))
            change[chosen] = np.linalg.lstsq(vectors[:-1].T / sizes, vectors[-1], 1e-7)[0] / sizes
            amounts = [np.append(-change[chosen], 1) @ each for each in adjustments]
            moves = [np.tensordot(a, run.modes[: len(a)], 1) for a, run in zip(amounts, self.runs)]
            for share in _SHARES:
                moved = [start + share * move for start, move in zip(shot.starts, moves)]
                trial = self.shot(self.free(shot) + share * change, noise.tolerance, moved)
                if self.misfit(trial, noise) < before:
                    shot = trial
                    break
            if (before - self.misfit(shot, noise)) * noise.rows <= _SETTLED * max(
                before, noise.floor**2
            ):
                break
        return shot
