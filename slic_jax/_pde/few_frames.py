"""Choose a PDE by how well it reproduces runs that are too short for a derivative in time.

The paths are linearised in every term, which suggests laws. That misjudges distant ones, so each
suggestion is fitted in full before it may replace the current law.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._fit.lineariser import AbstractLineariser, Report, Weighing
from .._fit.loop import Start, run_loop
from .._runtime.modes import xp
from .._runtime.programs import program
from .._select.moves import Rivals
from .._select.prior import Prior, Task
from .._select.regression import Rows, Selection, regress
from .._select.result import Fit
from .._select.score import Score, Summary
from .._select.search import Chosen
from .boundary import PERIODIC
from .refitting import Noise, ShortRuns
from .shooting import Shot

# The most single moves that are fitted in full at each step, and while the residual is not noise.
_MOVES, _FAR_MOVES = 3, 6
# Once it is noise, the linearised scores are good, and a move that they put this far behind is not.
_HOPELESS = 6.0
# A law whose misfit from the measured first frames is this many times the best is dropped there.
_FAR_BEHIND = 1.5
# Charges, as a χ², under which larger laws are suggested, and the most terms that those may add.
_LOW_CHARGES, _LONGEST_LEAP = (10, 5, 2.5, 1), 3
# A large misfit is worth few rows, too few to pay for the terms that would remove it. So for these
# first steps the charges are cut to this share. Both were set on Burgers and the scratch assay.
_EXPLORING_STEPS, _EXPLORING = 4, 0.2
# Measured fields seldom lie on a ring, so one must beat walls by odds of 20 to 1.
_RING = 6.0
# The tolerance of the first paths, which only fixed terms move.
_ROUGH = 1e-3
_NO_CONSTANTS = np.zeros(0)


@program
def _scored(selection: Selection, rows: Array, floor: Array, rss: Array, support: Array) -> Array:
    terms = support.shape[1]
    score = Score.of(rows, floor, selection.by_evidence, selection.criterion, terms, terms)
    cost = jnp.sum(selection.rules.cost * support, axis=1)
    return score(Summary(rss, jnp.sum(support, axis=1), cost, 0 * rss))[0]


def _given(rows: Rows, parameters: Array) -> Rows:
    return rows


def _held(rows: jax.tree_util.Partial, selection: Selection, support: np.ndarray) -> Fit:
    chosen = selection._replace(search=Chosen(support[None], _NO_CONSTANTS))  # pyright: ignore
    return regress(rows, _NO_CONSTANTS, chosen)  # pyright: ignore


def _moves(
    support: np.ndarray, rivals: Rivals, near: bool
) -> Iterator[tuple[int, int, np.ndarray]]:
    """The best toggles (kind 0) and swaps (kind 1) by their linearised scores."""
    rises, index = np.stack([rivals.toggle[:, 0], rivals.swap[:, 0]]), np.arange(len(support))
    for place in np.argsort(rises, axis=None)[: _MOVES if near else _FAR_MOVES]:
        kind, term = divmod(int(place), len(support))
        if rises[kind, term] < (_HOPELESS if near else np.inf):
            added = (index == rivals.substitute[term, 0]) & (kind == 1)
            yield kind, term, support ^ (index == term) ^ added


def _leaps(
    support: np.ndarray, rows: jax.tree_util.Partial, selection: Selection, near: bool
) -> Iterator[Any]:
    """The search's choice and, while the residual is not noise, its choices at lower charges.

    Terms such as u and u² may help only together.
    """
    yield regress(rows, _NO_CONSTANTS, selection).support[0]  # pyright: ignore
    for charge in () if near else _LOW_CHARGES:
        rules = selection.rules._replace(cost=charge + 0.01 * selection.rules.cost)
        cheap = selection._replace(rules=rules, by_evidence=np.ones(1, bool))
        found = regress(rows, _NO_CONSTANTS, cheap).support[0]  # pyright: ignore
        if found.sum() <= support.sum() + _LONGEST_LEAP:
            yield found


@dataclasses.dataclass(frozen=True)
class FrameLineariser(AbstractLineariser):
    """Each field's path depends on every equation, so all their terms are chosen together.

    Its levels count the steps.
    """

    patience: ClassVar[int] = 8

    record: ShortRuns

    def linearise(self, state: Shot, levels: int) -> tuple[Noise, Weighing]:
        noise = self.record.noise(state)
        exploring = levels < _EXPLORING_STEPS and not noise.white
        return noise, Weighing(noise.rows, noise.information, _EXPLORING if exploring else 1.0)  # pyright: ignore

    def rows(self, shot: Shot, noise: Noise) -> jax.tree_util.Partial:
        free, modes = self.record.free(shot), self.record.by_modes(shot, noise)
        vectors = self.record.reduced(shot, noise, np.arange(len(free)), modes)[0]
        targets = vectors[-1] + free @ vectors[:-1]
        rows = Rows(vectors[:-1], targets[None], noise.rows, noise.floor)  # pyright: ignore
        return jax.tree_util.Partial(_given, rows)

    def solve(
        self, state: Shot, levels: int, rows: Noise, selection: Selection
    ) -> tuple[Shot, Report]:
        record, noise, linear = self.record, rows, self.rows(state, rows)
        free, misfit = record.free(state), lambda shot: record.misfit(shot, noise)

        def roughly(support: np.ndarray) -> Shot:
            guess = np.nan_to_num(_held(linear, selection, support).coefficients[:, 0])
            shots = (record.shot(support * each, noise.tolerance) for each in (guess, free))
            return record.refitted(min(shots, key=misfit), noise, support, starts=False)

        def scored(shot: Shot, support: np.ndarray) -> float:
            numbers = noise.rows[None], noise.floor[None] ** 2, np.array([misfit(shot)])
            return float(_scored(selection, *numbers, support[None]))

        now = (free != 0) | selection.rules.required[0]
        moves = list(_moves(now, _held(linear, selection, now).rivals, bool(noise.white)))
        supports = [now, *(support for *_, support in moves)]
        supports += _leaps(now, linear, selection, bool(noise.white))
        supports = {support.tobytes(): support for support in supports} | {now.tobytes(): now}
        shots = {key: roughly(support) for key, support in supports.items()}
        limit = _FAR_BEHIND * min(map(misfit, shots.values()))
        for key, support in supports.items():
            if misfit(shots[key]) <= limit or support is now:
                moved = record.shot(record.free(shots[key]), noise.tolerance, state.starts)
                start = (
                    state if support is now and free.any() else min(shots[key], moved, key=misfit)
                )
                shots[key] = record.refitted(start, noise, support, starts=True)
        scores = {key: scored(shots[key], support) for key, support in supports.items()}
        best = min(scores, key=scores.__getitem__)

        shot, kept = shots[best], best == now.tobytes()
        fit = _held(linear, selection, supports[best])
        rivals = jax.tree.map(np.array, fit.rivals)
        for kind, term, other in moves if kept else ():
            rivals[kind][term] = scores[other.tobytes()] - scores[best]
        fit = fit.replace(
            coefficients=record.free(shot)[:, None], rivals=rivals, adequate=np.array([noise.white])
        )
        gain = (misfit(state) - misfit(shot)) * noise.rows / max(misfit(state), noise.floor**2)
        return shot, Report.of(fit, kept and gain < 1, levels + 1)


def fit_frames(records: Sequence[ShortRuns], task: Task) -> tuple[Fit, ShortRuns]:
    """The `records` differ in their boundaries. The first finds a law; another may suit it."""
    (equations, terms), prior = np.shape(task.prior.allowed), task.prior
    allowed, required, fixed = (np.reshape(each, (1, -1)) for each in prior[:3])
    task = task._replace(prior=Prior(allowed, required, fixed, np.tile(prior.degrees, equations)))
    blank = Fit.blank(equations * terms, 1, _NO_CONSTANTS)  # pyright: ignore

    def settled(record: ShortRuns, shot: Shot, steps: int) -> tuple[Fit, Shot]:
        return run_loop(FrameLineariser(record), task, Start(shot, blank, levels=steps))[:2]

    record = records[0]
    fit, shot = settled(record, record.shot(np.zeros(equations * terms), _ROUGH), 0)
    noise, free = record.noise(shot), record.free(shot)

    def deviance(record: ShortRuns, shot: Shot) -> float:
        rings = sum(low.kind == PERIODIC for low, _ in record.boundary[0])
        level = np.log(record.misfit(shot, noise) + noise.floor**2)
        return float(noise.rows * level + _RING * rings)

    for other in records[1:]:
        trial = other.refitted(other.shot(free, noise.tolerance), noise, free != 0, starts=True)
        if deviance(other, trial) < deviance(record, shot):
            record, shot = other, trial
    # The criterion may have led out of a dead end, and then evidence should have the last word.
    if record is not records[0] or (noise.white and not fit.adequate.all()):
        fit, shot = settled(record, shot, _EXPLORING_STEPS)
    return _by_equation(fit, prior), record


def _by_equation(fit: Fit, prior: Prior) -> Fit:
    equations, terms = np.shape(prior.allowed)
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
        rivals=Rivals(toggle, xp.where(own, swap, np.inf), substitute % terms),
        lookalike=apart(fit.lookalike) % terms, likeness=apart(fit.likeness),
        relations=relations[:, 0] * ~relations[:, 1:].any(axis=(1, 2))[:, None],
    )  # fmt: skip
