"""The Kalman algebra against dense matrices, and the joining of inputs against closed forms."""

import jax
import numpy as np
import pytest
from scipy.linalg import block_diag

from slic_jax._numerics.joins import Join, along_step, curves
from slic_jax._numerics.kalman import StateSpace

pytestmark = pytest.mark.newest
SAMPLES, SIZE, CHANNELS = 12, 4, 2


@pytest.mark.parametrize("coloured", [False, True])
def test_whitening_and_smoothing(coloured):
    rng = np.random.default_rng(0)
    transition, roots = 0.6 * rng.standard_normal((2, SAMPLES, SIZE, SIZE))
    process, measurement = roots @ roots.mT, rng.uniform(0.5, 2, (SAMPLES, CHANNELS))
    measured = rng.random(measurement.shape) < 0.8
    readings, forcing = rng.standard_normal((SAMPLES, CHANNELS)), rng.normal(size=(SAMPLES, SIZE))

    @jax.jit
    def filtered():
        space = StateSpace(transition, process, measurement, measured, coloured)
        gains = space.gains()
        errors = space.innovations(gains, readings[..., None], forcing[..., None])[..., 0]
        return (
            errors,
            gains.variances,
            space.estimates(gains, readings, forcing),
            space.precisions(),
        )

    errors, variances, estimates, (precisions, _) = filtered()
    steps = np.roll(block_diag(*transition[1:], np.zeros((SIZE, SIZE))), SIZE, axis=0)
    spread = np.linalg.inv(np.eye(SAMPLES * SIZE) - steps)
    seen = np.eye(CHANNELS, SIZE) + coloured * np.eye(CHANNELS, SIZE, SIZE - CHANNELS)
    seen = np.kron(np.eye(SAMPLES), seen)[measured.ravel()]
    mean, prior = spread @ forcing.ravel(), spread @ block_diag(*process) @ spread.T
    covariance = seen @ prior @ seen.T + np.diag(measurement[measured])
    root, residual = np.linalg.cholesky(covariance), readings[measured] - seen @ mean
    np.testing.assert_allclose((errors / variances**0.5)[measured], np.linalg.solve(root, residual))
    np.testing.assert_allclose(variances[measured], np.diag(root) ** 2)
    np.testing.assert_allclose(precisions[measured], np.diag(np.linalg.inv(covariance)))
    smoothed = mean + prior @ seen.T @ np.linalg.solve(covariance, residual)
    np.testing.assert_allclose(estimates.smoothed.ravel(), smoothed)


def test_each_way_of_joining_samples():
    t = np.arange(60.0)
    wave = lambda t: np.sin(2 * np.pi * 0.3 * t)
    between = jax.jit(lambda x: along_step(curves(x, np.ones(60)).swapaxes(0, 1), 0.3))(wave(t))
    np.testing.assert_allclose(between[Join.HELD], wave(t), atol=1e-12)
    np.testing.assert_allclose(between[Join.STRAIGHT, :-1], np.interp(t + 0.3, t, wave(t))[:-1])
    np.testing.assert_allclose(between[Join.BAND_LIMITED, 12:-12], wave(t + 0.3)[12:-12], atol=1e-3)
