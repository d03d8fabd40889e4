"""Choose a PDE by how well it reproduces runs that are too short for a derivative in time.

The paths are linearised in every term, which suggests laws. That misjudges distant ones, so each
suggestion is fitted in full before it may replace the current law.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._fit.lineariser import AbstractLineariser, Report, Weighing
from .._fit.loop import Start, run_loop
from .._noise.adequacy import NEGLIGIBLE
from .._noise.growing import independence, scatter
from .._runtime.modes import on_host
from .._runtime.programs import program
from .._select.moves import Rivals
from .._select.prior import Prior, Task
from .._select.regression import Rows, Selection, regress
from .._select.result import Fit
from .._select.score import Score, Summary
from .._select.search import Chosen
from .boundary import Boundary
from .right_side import Equations
from .shooting import Frames, Shot

# Gauss–Newton rounds for one law, and the cuts of a step that makes the fit worse.
_ROUNDS, _SHARES = 12, (1, 0.4, 0.1, 0.02)
# A round that gains less χ² than this is the last.
_SETTLED = 0.1
# The single moves, the most promising first, that are fitted in full at each step.
_MOVES = 5


class _Noise(NamedTuple):
    weights: list[Float[np.ndarray, " cells"]]
    rows: Float[np.ndarray, ""]
    floor: Float[np.ndarray, ""]
    white: Bool[np.ndarray, ""]


@program
def _noise_of(residuals: Array, means: Array, counted: Array) -> tuple[Array, ...]:
    """For one field, whose runs lie end to end in time."""
    noise = scatter(residuals, means, counted, 1.0, NEGLIGIBLE)
    floor = NEGLIGIBLE * jnp.linalg.norm(noise.weights)
    return noise.weights, *independence(residuals, noise), floor


@program
def _scored(selection: Selection, rows: Array, floor: Array, rss: Array, support: Array) -> Array:
    terms = support.shape[1]
    score = Score.of(rows, floor, selection.by_evidence, selection.criterion, terms, terms)
    cost = jnp.sum(selection.rules.cost * support, axis=1)
    return score(Summary(rss, jnp.sum(support, axis=1), cost, 0 * rss))[0]


def _given(rows: Rows, parameters: Array) -> Rows:
    return rows


@dataclasses.dataclass(frozen=True)
class FrameLineariser(AbstractLineariser):
    """Each field's path depends on every equation, so all their terms form one row of choices."""

    patience: ClassVar[int] = 12

    runs: Sequence[Frames]
    counted: Sequence[Bool[np.ndarray, "fields time *space"]]
    boundary: Boundary
    fixed: Float[np.ndarray, " choices"]

    def shot(self, like: Shot, free: np.ndarray, starts: list[np.ndarray]) -> Shot:
        coefficients = (free + self.fixed).reshape(len(self.boundary), -1).T
        law = dataclasses.replace(like.law, coefficients=coefficients)
        return Shot.of(law, starts, self.runs, self.boundary)

    def free(self, shot: Shot) -> Float[np.ndarray, " choices"]:
        return np.transpose(shot.law.coefficients).ravel() - self.fixed

    def residuals(self, shot: Shot, noise: _Noise) -> list[np.ndarray]:
        each = zip(self.runs, shot.paths, noise.weights)
        return [weights * (run.values - path).ravel() for run, path, weights in each]

    def misfit(self, shot: Shot, noise: _Noise) -> float:
        total = sum(r @ r for r in self.residuals(shot, noise))
        return float(np.nan_to_num(total, nan=np.inf, posinf=np.inf))

    def reduced(self, shot: Shot, noise: _Noise, chosen: np.ndarray) -> tuple[np.ndarray, list]:
        """The columns and then the residual, once the first frames have adjusted, and how they do."""
        parts, adjustments = [], []
        for i, (run, residual) in enumerate(zip(self.runs, self.residuals(shot, noise))):
            modes, columns = (
                noise.weights[i] * x for x in shot.tangents(i, run, chosen, self.boundary)
            )
            vectors = np.vstack([columns, residual])
            adjustments.append(np.linalg.lstsq(modes @ modes.T, modes @ vectors.T)[0].T)
            parts.append(vectors - adjustments[-1] @ modes)
        return np.hstack(parts), adjustments

    def refitted(self, shot: Shot, noise: _Noise, support: np.ndarray, guess: np.ndarray) -> Shot:
        """The best law with these terms, from the better of `guess` and the present coefficients."""
        chosen = np.flatnonzero(support)
        starts = (self.shot(shot, support * c, shot.starts) for c in (guess, self.free(shot), 0))
        shot = min(starts, key=lambda each: self.misfit(each, noise))
        for _ in range(_ROUNDS):
            if not np.isfinite(before := self.misfit(shot, noise)):
                break
            vectors, adjustments = self.reduced(shot, noise, chosen)
            sizes = np.linalg.norm(vectors[:-1], axis=1) + 1e-300
            change = np.zeros(len(support))
            change[chosen] = np.linalg.lstsq(vectors[:-1].T / sizes, vectors[-1], 1e-7)[0] / sizes
            left = np.append(-change[chosen], 1)
            moves = [np.tensordot(left @ a, run.modes, 1) for a, run in zip(adjustments, self.runs)]
            tried = (
                self.shot(
                    shot,
                    self.free(shot) + s * change,
                    [a + s * b for a, b in zip(shot.starts, moves)],
                )
                for s in _SHARES
            )
            shot = next((each for each in tried if self.misfit(each, noise) < before), shot)
            if (before - self.misfit(shot, noise)) * noise.rows <= _SETTLED * before:
                break
        return shot

    def linearise(self, state: Shot, levels: None) -> tuple[_Noise, Weighing]:
        values, paths, counted = (
            np.concatenate(each, axis=1)
            for each in ([run.values for run in self.runs], state.paths, self.counted)
        )
        fields = []
        for own, path, flags in zip(values, paths, counted):
            unit = np.max(np.abs(own)) or 1.0
            weights, *rest = on_host(_noise_of((own - path) / unit, np.abs(path) / unit, flags))
            fields.append((weights / unit, *rest))
        weights, rows, white, floors = map(np.array, zip(*fields))
        ends = np.cumsum([len(run.times) for run in self.runs])[:-1]
        fitted = sum(len(run.modes) for run in self.runs) / counted.sum()
        noise = _Noise(
            [part.ravel() for part in np.split(weights, ends, axis=1)],
            np.asarray(rows.sum() * (1 - fitted)), np.asarray(np.linalg.norm(floors)), white.all(),
        )  # fmt: skip
        signal = np.sum((weights * (values - values[:, :1].mean())) ** 2)
        return noise, Weighing(noise.rows, signal)

    def rows(self, shot: Shot, noise: _Noise) -> jax.tree_util.Partial:
        vectors = self.reduced(shot, noise, np.arange(len(self.fixed)))[0]
        targets = vectors[-1] + self.free(shot) @ vectors[:-1]
        return jax.tree_util.Partial(
            _given, Rows(vectors[:-1], targets[None], noise.rows, noise.floor)
        )

    def solve(
        self, state: Shot, levels: None, rows: _Noise, selection: Selection
    ) -> tuple[Shot, Report]:
        noise, none, linear = rows, np.zeros(0), self.rows(state, rows)
        held = lambda rows, support: regress(
            rows, none, selection._replace(search=Chosen(support[None], none))
        )

        def scored(shot: Shot, support: np.ndarray) -> float:
            numbers = noise.rows[None], noise.floor[None] ** 2, np.array([self.misfit(shot, noise)])
            return float(_scored(selection, *numbers, support[None]))

        def tried(support: np.ndarray) -> tuple[float, Shot, np.ndarray]:
            guess = np.nan_to_num(held(linear, support).coefficients[:, 0])
            shot = self.refitted(state, noise, support, guess)
            return scored(shot, support), shot, support

        now = (self.free(state) != 0) | selection.rules.required[0]
        moves = list(_moves(now, held(linear, now).rivals))
        supports = [
            now,
            *(support for *_, support in moves),
            regress(linear, none, selection).support[0],
        ]
        results = {
            key: tried(support) for key, support in {s.tobytes(): s for s in supports}.items()
        }
        best, shot, support = min(results.values(), key=lambda result: result[0])
        fit = held(self.rows(shot, noise), support)
        rivals = Rivals(*map(np.array, fit.rivals))
        steady = (support == now).all()
        for kind, term, other in moves if steady else ():
            rivals[kind][term] = results[other.tobytes()][0] - best
        fit = fit.replace(
            coefficients=self.free(shot)[:, None], rivals=rivals, adequate=noise.white[None]
        )
        moved = sum(
            np.sum((w * (a - b).ravel()) ** 2)
            for w, a, b in zip(noise.weights, shot.paths, state.paths)
        )
        return shot, Report.of(fit, steady and moved < 1 + noise.floor**2)


def _moves(support: np.ndarray, rivals: Rivals) -> Iterator[tuple[int, int, np.ndarray]]:
    """The best toggles (kind 0) and swaps (kind 1) by their linearised scores, and every drop."""
    rises, index = np.stack([rivals.toggle[:, 0], rivals.swap[:, 0]]), np.arange(len(support))
    ranks = np.argsort(np.argsort(rises, axis=None)).reshape(rises.shape)
    for kind, term in np.argwhere(np.isfinite(rises) & ((ranks < _MOVES) | support)):
        added = (index == rivals.substitute[term, 0]) & (kind == 1)
        yield kind, term, support ^ (index == term) ^ added


def fit_frames(
    runs: Sequence[Frames],
    counted: Sequence[np.ndarray],
    law: Equations,
    boundary: Boundary,
    task: Task,
) -> Fit:
    """`law` holds the grid and the whole library."""
    (equations, terms), prior = np.shape(task.prior.allowed), task.prior
    flat = Prior(
        *(np.reshape(each, (1, -1)) for each in prior[:3]), np.tile(prior.degrees, equations)
    )
    lineariser = FrameLineariser(runs, counted, boundary, np.ravel(prior.fixed))
    first = lineariser.shot(
        Shot(law, [], [], []), np.zeros(equations * terms), [r.start for r in runs]
    )
    start = Start(first, Fit.blank(equations * terms, 1, np.zeros(0)))
    fit = run_loop(lineariser, task._replace(prior=flat), start).fit

    apart = lambda by_choice: by_choice.reshape(equations, terms).T
    each = lambda shared: np.repeat(shared, equations, axis=-1)
    toggle, swap, substitute = map(apart, fit.rivals)
    own = substitute // terms == np.arange(equations)
    relations = fit.relations.reshape(-1, equations, terms)
    return fit.replace(
        coefficients=apart(fit.coefficients) + np.transpose(prior.fixed),
        standard_errors=apart(fit.standard_errors),
        adequate=each(fit.adequate), unexplained=each(fit.unexplained), residual=each(fit.residual),
        path=each(fit.path[: terms + 1]),
        rivals=Rivals(toggle, np.where(own, swap, np.inf), substitute % terms),
        lookalike=apart(fit.lookalike) % terms, likeness=apart(fit.likeness),
        relations=relations[:, 0] * ~relations[:, 1:].any(axis=(1, 2))[:, None],
    )  # fmt: skip
