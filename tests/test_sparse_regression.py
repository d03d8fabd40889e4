import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import slic_jax as slic
from slic_jax._select.criteria import CRITERIA

ROWS, TERMS = 120, 10
SEEDS = st.integers(0, 10**6)


def problem(seed, noise=0.3):
    """Strongly correlated columns, on which a greedy search often goes wrong."""
    rng = np.random.default_rng(seed)
    theta = rng.standard_normal((ROWS, 3)) @ rng.standard_normal(
        (3, TERMS)
    ) + 0.3 * rng.standard_normal((ROWS, TERMS))
    truth = rng.uniform(1, 3, (TERMS, 2)) * rng.choice([-1, 1], (TERMS, 2))
    truth *= rng.permuted(np.tile(np.arange(TERMS) < 3, (2, 1)), axis=1).T
    return theta, theta @ truth + noise * rng.standard_normal((ROWS, 2)), truth


def pseudoinverse_fit(theta, y, support):
    return np.stack(
        [np.linalg.pinv(theta * own) @ target * own for own, target in zip(support.T, y.T)], 1
    )


@pytest.mark.parametrize(
    ("criterion", "penalty"),
    [("slic", lambda k: ROWS * np.log(k)), ("bic", lambda k: k * np.log(ROWS))],
)
def test_best_subset_matches_full_enumeration(criterion, penalty):
    subsets = np.array(list(itertools.product([False, True], repeat=TERMS)))
    for seed in range(12):
        theta, y, _ = problem(seed, noise=0.6)
        mse = np.array(
            [
                np.mean((y - theta[:, s] @ np.linalg.lstsq(theta[:, s], y)[0]) ** 2, axis=0)
                for s in subsets
            ]
        )
        best = subsets[
            np.argmin(ROWS * np.log(mse) + penalty(subsets.sum(1, keepdims=True) + 1), axis=0)
        ].T
        found = slic.sparse_regression(theta, y, criterion=criterion).coefficients
        np.testing.assert_allclose(found, pseudoinverse_fit(theta, y, best), rtol=1e-9)


def algorithm_one(theta, y):
    score = lambda xi: np.mean((y - theta @ xi) ** 2) * (np.count_nonzero(xi) + 1)
    best = np.linalg.pinv(theta) @ y
    for _ in range(10):
        thresholds = [*np.abs(best[best != 0]), np.inf]
        best = min(
            (pseudoinverse_fit(theta, y, np.abs(best) >= cut) for cut in thresholds), key=score
        )
    return best


@given(SEEDS, st.booleans())
def test_threshold_sweep_matches_a_plain_loop(seed, duplicated):
    theta, y, _ = problem(seed)
    if duplicated:
        theta[:, -1] = 0
    found = slic.sparse_regression(theta, y, search=slic.ThresholdSweep()).coefficients
    np.testing.assert_allclose(found, algorithm_one(theta, y), rtol=1e-8, atol=1e-12)


def test_stlsq_matches_a_plain_loop():
    theta, y, _ = problem(1)
    support = np.ones((TERMS, 2), bool)
    for _ in range(TERMS):
        support = np.abs(pseudoinverse_fit(theta, y, support)) >= 0.1
    found = slic.sparse_regression(theta, y, search=slic.STLSQ(0.1)).coefficients
    np.testing.assert_allclose(found, pseudoinverse_fit(theta, y, support), rtol=1e-9)


def test_lasso_keeps_the_terms_of_the_convex_minimiser():
    theta, y, _ = problem(2)
    loss = lambda p: np.mean((y[:, 0] - theta @ (p[:TERMS] - p[TERMS:])) ** 2) / 2 + 0.05 * p.sum()
    parts = minimize(loss, np.zeros(2 * TERMS), bounds=[(0, None)] * 2 * TERMS, tol=1e-14).x
    found = slic.sparse_regression(theta, y, search=slic.Lasso(0.05)).coefficients[:, 0]
    np.testing.assert_array_equal(found != 0, np.abs(parts[:TERMS] - parts[TERMS:]) > 1e-5)


def test_criteria_follow_the_papers_formulas():
    n, k, mse = 50.0, 3.0, 0.2
    penalties = {
        "slic": n * np.log(k),
        "aic": 6,
        "aicc": 2 * n * k / 46,
        "hqic": k * np.log(np.log(n)),
        "bic": k * np.log(n),
        "kic": -k * np.log(2 * np.pi) + np.log(7 / mse**2),
        "bc": n ** (1 / 3) * (1 + 1 / 2 + 1 / 3),
    }
    for name, criterion in CRITERIA.items():
        assert criterion(slic.Candidate(mse, k, n, np.log(7))) == pytest.approx(
            n * np.log(mse) + penalties[name]
        )


def test_a_users_criterion_decides():
    theta, y, _ = problem(3)
    five_terms = lambda c: jnp.log(c.mse) + 100 * jnp.abs(c.k - 6)
    assert np.count_nonzero(
        slic.sparse_regression(theta, y, criterion=five_terms).coefficients, axis=0
    ).tolist() == [5, 5]


@given(SEEDS)
def test_units_and_the_order_of_terms_do_not_matter(seed):
    theta, y, _ = problem(seed)
    rng = np.random.default_rng(seed)
    units, order = 10.0 ** rng.uniform(-9, 9, TERMS), rng.permutation(TERMS)
    changed = slic.sparse_regression((theta * units)[:, order], 1e7 * y).coefficients
    expected = 1e7 * (slic.sparse_regression(theta, y).coefficients / units[:, None])[order]
    np.testing.assert_allclose(changed, expected, rtol=1e-8)


@pytest.mark.parametrize("search", [slic.BestSubset(), slic.ThresholdSweep()])
def test_rank_deficient_libraries_fit_without_huge_coefficients(search):
    theta, _, _ = problem(4)
    theta[:, 7], theta[:, 8], theta[:, 9] = theta[:, 0], theta[:, 1] + theta[:, 2], 0
    y = theta[:, :2] * [2, -3]
    model = slic.sparse_regression(theta, y, search=search)
    np.testing.assert_allclose(theta @ model.coefficients, y, atol=1e-8)
    assert np.abs(model.coefficients).max() < 3.01
    assert any("theta0 and theta7 are twins" in note for note in model.notes)


@given(SEEDS)
def test_unrelated_columns_give_the_empty_model(seed):
    rng = np.random.default_rng(seed)
    model = slic.sparse_regression(
        rng.standard_normal((ROWS, TERMS)), rng.standard_normal((ROWS, 2))
    )
    assert str(model).startswith("y0 = 0\ny1 = 0")


def test_gradients_are_those_of_least_squares_on_the_support():
    theta, y, truth = problem(5, noise=0.05)
    own = truth[:, 0] != 0
    found = jax.grad(lambda a: slic.sparse_regression(a, y).coefficients[:, 0].sum())(theta)
    expected = jax.grad(lambda a: jnp.linalg.solve(a.T @ a, a.T @ y[:, 0]).sum())(theta[:, own])
    np.testing.assert_allclose(found[:, own], expected, atol=1e-10)
    assert not found[:, ~own].any()


def test_bad_matrices_are_refused():
    theta, y, _ = problem(0)
    with pytest.raises(ValueError, match="transposed"):
        slic.sparse_regression(theta.T, y)
    with pytest.raises(ValueError, match=r"y\[3, 1\] is nan"):
        slic.sparse_regression(theta, jnp.asarray(y).at[3, 1].set(np.nan))
    with pytest.raises(ValueError, match="Did you mean 'bic'"):
        slic.sparse_regression(theta, y, criterion="bicc")
