"""The joint fit's banded algebra against the dense matrices that it stands for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from slic_jax._numerics.banded import BandedRoot
from slic_jax._ode.clock import Clock
from slic_jax._ode.constraints import Constraints, Splines

STATES, SAMPLES = 2, 150


def dense(stencil):
    matrix = np.zeros((SAMPLES, SAMPLES))
    for weights, offset in zip(np.asarray(stencil.weights), stencil.offsets):
        matrix += weights[:, None] * np.eye(SAMPLES, k=offset)
    return matrix


def spline_matrix(splines):
    """Φ for one equation, from the taps alone."""
    taps, rows = splines.taps, splines.blocks(SAMPLES) * splines.per_block
    tap = np.arange(SAMPLES) - splines.stride * np.arange(rows)[:, None] + len(taps) // 2
    matrix = np.where((tap >= 0) & (tap < len(taps)), taps.take(tap, mode="clip"), 0)
    return matrix * (splines.stride * np.arange(rows) < SAMPLES)[:, None]


@pytest.mark.parametrize(("order", "stride"), [(1, 1), (1, 6), (2, 3)])
def test_covariance_whitening_and_multipliers(order, stride):
    rng = np.random.default_rng(stride)
    steps = rng.uniform(0.7, 1.3, SAMPLES)
    steps[:20] = steps[70] = steps[-30:] = 0
    clock, splines = Clock.of(steps, order), Splines(stride, order, STATES)
    jacobian = 0.1 * rng.standard_normal((order * STATES, STATES, SAMPLES))
    measurement, process = rng.uniform(0.5, 2, (2, STATES, SAMPLES))
    change, target = rng.standard_normal((2, STATES, SAMPLES))
    process, target = (np.asarray(clock.valid) * each for each in (process, target))

    @jax.jit
    def banded(constraints):
        rows = splines.rows(target).reshape(-1, 1, STATES * splines.per_block)
        root = BandedRoot.of(*constraints.covariance())
        white = root.whiten(rows)
        multipliers = constraints.pull_back(root.solve_transposed(white)[:, 0])
        return constraints.apply(change), jnp.sum(white**2), multipliers

    moved, chi_squared, (by_sample, by_identity) = banded(
        Constraints(clock, splines, jacobian, measurement, process)
    )

    through = [np.eye(SAMPLES), dense(clock.slope)] if order == 2 else [np.eye(SAMPLES)]
    slopes = jacobian.reshape(order, STATES, STATES, SAMPLES)
    rates = lambda e, s: sum(j[:, None] * m for j, m in zip(slopes[:, s, e], through))
    operator = np.kron(np.eye(STATES), dense(clock.difference)) - np.block(
        [[dense(clock.integral) @ rates(e, s) for s in range(STATES)] for e in range(STATES)]
    )
    np.testing.assert_allclose(moved.ravel(), operator @ change.ravel(), atol=1e-12)

    tests = np.kron(np.eye(STATES), spline_matrix(splines))
    tests = tests[tests @ process.ravel() > 0]
    covariance = tests @ (operator * measurement.ravel()) @ operator.T @ tests.T
    covariance += np.diag(tests @ process.ravel() / stride)
    solved = np.linalg.solve(covariance, tests @ target.ravel())
    assert chi_squared == pytest.approx(solved @ tests @ target.ravel())
    np.testing.assert_allclose(by_identity.ravel(), tests.T @ solved, atol=1e-8)
    np.testing.assert_allclose(by_sample.ravel(), operator.T @ tests.T @ solved, atol=1e-8)
