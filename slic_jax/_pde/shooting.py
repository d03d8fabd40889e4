"""Short runs under a trial law: their paths, and how those move with the law and the start."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._numerics.arrays import magnitude
from .._runtime.programs import program
from .boundary import Boundary
from .right_side import Equations
from .simulation import dynamics
from .stepping import WaveIMEX
from .walls import real_modes

# The most modes of a first frame that are fitted, by the number of space axes. Each is one more
# derivative of the path.
_MODES = {1: 48, 2: 96, 3: 96}
# Derivatives by coefficients are carried this many at a time.
_SLOTS = 4
_FEWEST_STEPS, _MOST_STEPS = 4, 128


class Frames(NamedTuple):
    """One run, with the modes in which its true first frame may differ from the measured one."""

    values: Float[np.ndarray, "fields time *space"]
    counted: Bool[np.ndarray, "fields time *space"]
    """False where a value was missing, and is only filled in."""
    inputs: Float[np.ndarray, "inputs time *space"]
    times: Float[np.ndarray, " time"]
    start: Float[np.ndarray, "fields *space"]
    modes: Float[np.ndarray, "modes fields *space"]

    @staticmethod
    def of(
        channels: np.ndarray, counted: np.ndarray, times: np.ndarray, boundary: Boundary
    ) -> "Frames":
        fields, shape = len(boundary), channels.shape[2:]
        starts, modes = [], []
        for index, (frames, axes) in enumerate(zip(channels, boundary)):
            bases = list(map(real_modes, shape, axes))
            spectra = _transformed(frames, list(map(np.linalg.inv, bases))).reshape(len(frames), -1)
            order = np.argsort(-np.sum(spectra**2, axis=0))
            free, rest = np.split(order, [_MODES[len(shape)]])
            # A law could earn credit by damping the noise of the first frame, so that is removed.
            # Three standard deviations are 4.4 median sizes.
            noise = 4.4 * np.median(np.abs(spectra[:, rest])) if len(rest) else 0
            spectra[0, rest] *= np.abs(spectra[0, rest]) > noise
            chosen = np.concatenate([spectra[:1], free[:, None] == np.arange(len(order))])
            first, *own = _transformed(chosen.reshape(-1, *shape), bases)
            starts.append(first)
            modes += [np.multiply.outer(np.arange(fields) == index, mode) for mode in own]
        values, inputs = np.split(channels, [fields])
        return Frames(values, counted[:fields], inputs, times, np.stack(starts), np.stack(modes))


def _transformed(frames: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    return functools.reduce(lambda x, matrix: np.tensordot(x, matrix, (1, 1)), matrices, frames)


def _path(
    equations: Equations,
    start: Array,
    inputs: Array,
    times: Array,
    steps: Array,
    boundary: Boundary,
) -> tuple[Float[Array, "fields time *space"], Float[Array, ""]]:
    """The path, and the worst error of a step. Equal `steps` keep it smooth in the law."""
    rates, waves = dynamics(equations, start, boundary)
    names, solver = equations.basis.scope.variables[len(start) :], WaveIMEX(waves, about_peak=True)
    sizes = magnitude(start.reshape(len(start), -1))

    def interval(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Array]:
        first, span = times[index], times[index + 1] - times[index]
        given = lambda t: (
            inputs[:, index] + (t - first) / span * (inputs[:, index + 1] - inputs[:, index])
        )
        term = diffrax.ODETerm(lambda t, y, _: rates(y, dict(zip(names, given(t))), t))  # pyright: ignore
        linear = solver.init(term, first, first + span, carry[0], None)

        def step(count: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            ends = first + span * count / steps, first + span * (count + 1) / steps
            y, error, *_ = solver.step(term, *ends, carry[0], None, linear, False)
            error = jnp.max(jnp.abs(error).reshape(len(y), -1), axis=1)
            size = jnp.maximum(sizes, magnitude(carry[0].reshape(len(y), -1)))
            return y, jnp.maximum(carry[1], jax.lax.stop_gradient(jnp.max(error / size)))

        carry = jax.lax.fori_loop(0, steps, step, carry)
        return carry, carry[0]

    (_, error), later = jax.lax.scan(interval, (start, 0 * sizes[0]), jnp.arange(len(times) - 1))
    return jnp.moveaxis(jnp.concatenate([start[None], later]), 0, 1), error


_solve = program(_path, static=("boundary",))


@program(static=("boundary",))
def _derive(
    equations: Equations, start: Array, inputs: Array, times: Array, steps: Array,
    changes: tuple[Array, Array], boundary: Boundary,
) -> Float[Array, "changes fields time *space"]:  # fmt: skip
    def path(coefficients: Array, start: Array) -> Array:
        law = dataclasses.replace(equations, coefficients=coefficients)
        return _path(law, start, inputs, times, steps, boundary)[0]

    return jax.vmap(lambda *change: jax.jvp(path, (equations.coefficients, start), change)[1])(
        *changes
    )


class Shot(NamedTuple):
    """A law and a first frame for each run, with the paths that follow. They are NaN on failure."""

    law: Equations
    starts: list[np.ndarray]
    paths: list[Float[np.ndarray, "fields time *space"]]
    steps: list[int]

    @staticmethod
    def of(
        law: Equations, starts: list[np.ndarray], runs: Sequence[Frames], boundary: Boundary,
        tolerance: float,
    ) -> "Shot":  # fmt: skip
        paths, counts = [np.full(run.values.shape, np.nan) for run in runs], []
        for index, (start, run) in enumerate(zip(starts, runs)):
            steps = _FEWEST_STEPS
            while steps <= _MOST_STEPS:
                path, error = _solve(law, start, run.inputs, run.times, np.int32(steps), boundary)
                if float(error) < tolerance:
                    break
                steps *= 2 if float(error) < 1 else 4
            else:
                break
            paths[index] = np.asarray(path)
            counts.append(steps)
        return Shot(law, starts, paths, counts)

    def by_modes(
        self, index: int, run: Frames, boundary: Boundary
    ) -> Float[np.ndarray, "modes cells"]:
        """The derivatives of one run's path by the modes of its first frame."""
        still = np.zeros((len(run.modes), *np.shape(self.law.coefficients)))
        return self._along(index, run, (still, run.modes), len(still), boundary)

    def by_coefficients(
        self, index: int, run: Frames, chosen: np.ndarray, boundary: Boundary
    ) -> Float[np.ndarray, "chosen cells"]:
        """`chosen` counts through the terms of each equation in turn."""
        terms, fields = np.shape(self.law.coefficients)
        units = np.eye(fields * terms)[chosen].reshape(-1, fields, terms).mT
        still = np.zeros((len(chosen), *run.start.shape))
        width = _SLOTS if len(chosen) <= 2 * _SLOTS else len(run.modes)
        return self._along(index, run, (units, still), width, boundary)

    def _along(
        self, index: int, run: Frames, changes: tuple, width: int, boundary: Boundary
    ) -> np.ndarray:
        given = self.law, self.starts[index], run.inputs, run.times, np.int32(self.steps[index])
        found = np.zeros((count := len(changes[0]), run.values.size))
        for first in range(0, count, width):
            slots = np.minimum(first + np.arange(width), count - 1)
            part = _derive(
                *given, tuple(each[slots].astype(run.start.dtype) for each in changes), boundary
            )
            found[slots] = np.reshape(part, (width, -1))
        return np.nan_to_num(found, posinf=0, neginf=0)
