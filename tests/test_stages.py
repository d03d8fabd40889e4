"""Smoothing, differences, quadrature and projection against closed forms and dense algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import LV_CLEAN, LV_TIMES, LV_TRUTH, QUADRATIC, assert_equations
from scipy.linalg import block_diag
from scipy.ndimage import correlate1d

import slic_jax as slic
from slic_jax._numerics import lapack
from slic_jax._numerics.banded import BandedRoot
from slic_jax._numerics.projection import project
from slic_jax._numerics.stencils import identities

RNG = np.random.default_rng(0)
T = np.linspace(0, 20, 2000)


def test_noise_estimate_ignores_the_signal_and_a_few_spikes():
    x = 100 * np.sin(T)[:, None] + [0.01, 2.0] * RNG.standard_normal((2000, 2))
    x[[100, 900]] += 500
    np.testing.assert_allclose(slic.estimate_noise(x[:, 1]), 2.0, rtol=0.15)
    np.testing.assert_allclose(slic.estimate_noise(x[1000:]), [0.01, 2.0], rtol=0.1)


def laplacian(n):
    differences = np.diff(np.eye(n), axis=0)
    return differences.T @ differences


def test_smoothing_solves_the_penalised_problem_in_two_dimensions():
    x = RNG.standard_normal((6, 5))
    roughness = np.kron(laplacian(6), np.eye(5)) + np.kron(np.eye(6), laplacian(5))
    expected = np.linalg.solve(np.eye(30) + 3 * roughness @ roughness, x.ravel())
    np.testing.assert_allclose(slic.smooth(x, (0, 1), strength=3.0).ravel(), expected, atol=1e-12)


def test_cross_validation_removes_noise_and_leaves_clean_data():
    clean = np.cos(np.pi * T / 2)
    smoothed = jax.jit(slic.smooth)(np.stack([clean + 0.3 * RNG.standard_normal(2000), clean], 1))
    assert np.std(smoothed[:, 0] - clean) < 0.06
    assert np.abs(smoothed[:, 1] - clean).max() < 1e-5


def test_differences_are_of_fourth_order():
    errors = []
    for n in 50, 100:
        t = np.linspace(0, 1, n + 1) ** 1.2
        errors.append(
            np.abs(jax.jit(slic.differentiate)(np.sin(3 * t), t) - 3 * np.cos(3 * t))[5:-2].max()
        )
    assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("order", [1, 2])
def test_identities_are_exact_for_polynomials_on_uneven_times_and_stop_at_breaks(order):
    t = np.cumsum(RNG.uniform(0.5, 1.5, 30)) / 10
    steps = np.append(np.diff(t), 0)
    steps[14] = 0
    x = np.polynomial.Polynomial(RNG.standard_normal(4 + order))
    jump = 100 * (np.arange(30) > 14)
    difference, integral = jax.jit(identities, static_argnums=1)(steps, order)
    left, right = difference.apply(x(t) + jump), integral.apply(x.deriv(order)(t))
    inner = np.r_[1:13, 16:28]
    np.testing.assert_allclose(left[inner], right[inner], rtol=1e-9)
    assert left[14] == right[14] == 0


@pytest.mark.parametrize(("length", "reach", "stride"), [(20, 4, 1), (1000, 30, 7), (333, 2, 3)])
def test_projection_is_a_strided_correlation(length, reach, stride):
    values, kernel = RNG.standard_normal((2, length)), RNG.standard_normal(2 * reach + 1)
    expected = correlate1d(values, kernel, mode="constant")[:, ::stride]
    np.testing.assert_allclose(
        jax.jit(project, static_argnums=2)(values, kernel, stride), expected, atol=1e-12
    )


@pytest.mark.parametrize(
    ("ours", "numpys", "shape"),
    [
        (lapack.inverse, np.linalg.inv, (4, 4)),
        (lambda a: lapack.lower_inverse(jnp.tril(a)), lambda a: np.linalg.inv(np.tril(a)), (4, 4)),
        (lambda a: lapack.cholesky(a @ a.T), lambda a: np.linalg.cholesky(a @ a.T), (4, 4)),
        (lapack.triangularise, lambda a: np.linalg.qr(a.T, "r").T, (4, 9)),
        (lapack.triangularise, lambda a: np.linalg.qr(a.T, "r").T, (4, 70_000)),
    ],
)
def test_factorisations_and_their_gradients_under_vmap(ours, numpys, shape):
    stack, direction = RNG.standard_normal((2, 3, *shape)) + 3 * np.eye(*shape)
    weights = RNG.standard_normal((4, 4))
    # Squares, because the signs of a QR factor are arbitrary.
    values, slopes = jax.vmap(jax.value_and_grad(lambda a: jnp.sum(weights * ours(a) ** 2)))(stack)
    expected = lambda stack: np.array([np.sum(weights * numpys(a) ** 2) for a in stack])
    np.testing.assert_allclose(values, expected(stack))
    difference = (expected(stack + 1e-6 * direction) - expected(stack - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose(np.sum(slopes * direction, axis=(1, 2)), difference, rtol=1e-5)


def test_banded_whitening_inverts_the_covariance():
    halves = RNG.standard_normal((2, 5, 3, 4))
    operator = np.pad(block_diag(*halves[0]), ((0, 0), (0, 4))) + np.pad(
        block_diag(*halves[1]), ((0, 0), (4, 0))
    )
    covariance = operator @ operator.T
    blocks = np.pad(covariance, ((0, 3), (0, 0))).reshape(6, 3, 5, 3)
    vector, k = RNG.standard_normal(15), np.arange(5)
    root = BandedRoot.of(blocks[k, :, k], blocks[k + 1, :, k])
    white = root.whiten(vector.reshape(5, 1, 3))
    np.testing.assert_allclose(
        root.solve_transposed(white).ravel(), np.linalg.solve(covariance, vector)
    )


@pytest.mark.parametrize("window", ["auto", "ssim", 51])
def test_the_weak_form_feeds_sparse_regression(window):
    rows = slic.weak_form(LV_CLEAN, LV_TIMES, library=QUADRATIC, window=window)
    truth = np.array([[each.get(term, 0) for each in LV_TRUTH] for term in rows.terms])
    assert np.abs(rows.theta @ truth - rows.y).max() < 1e-5 * np.abs(rows.y).max()
    assert rows.window == 51 if window == 51 else 20 < rows.window < 200


def test_the_stages_combine_into_a_discovery():
    rows = slic.weak_form(LV_CLEAN, LV_TIMES, library=QUADRATIC)
    assert_equations(slic.sparse_regression(rows.theta, rows.y, terms=rows.terms), LV_TRUTH, 1e-6)
