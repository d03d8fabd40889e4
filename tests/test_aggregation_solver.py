"""The Smoluchowski solver against closed forms."""

import jax
import numpy as np
import pytest
from scipy.special import gammaln

import slic_jax as slic

SIZE = np.arange(1, 501)
MONOMERS = 1.0 * (SIZE == 1)
T = np.linspace(0, 1, 5)


def constant_solution(tau, size):
    """Smoluchowski's solution from monomers, with tau = K n₁(0) t / 2."""
    return (tau / (1 + tau)) ** (size - 1) / (1 + tau) ** 2


def test_constant_kernel_in_si_units():
    result = slic.smoluchowski(2e-17, 1e15 * MONOMERS, 800 * T)
    assert result.ok
    np.testing.assert_allclose(
        result.states / 1e15, constant_solution(8 * T[:, None], SIZE), rtol=1e-6, atol=1e-11
    )


def test_additive_kernel():
    merged = 1 - np.exp(-T[1:, None])
    logs = (SIZE - 1) * np.log(SIZE * merged) - SIZE * merged - gammaln(SIZE + 1)
    states = slic.smoluchowski(lambda i, j: i + j, MONOMERS, T).states
    np.testing.assert_allclose(states[1:], (1 - merged) * np.exp(logs), rtol=1e-6, atol=1e-11)


def test_mass_is_conserved_when_clusters_reach_the_largest_size():
    states = slic.smoluchowski(1.0, MONOMERS, 1000 * T).states
    assert states[-1, 250:] @ SIZE[250:] > 0.5
    np.testing.assert_allclose(states @ SIZE, 1, rtol=1e-10)


def test_an_open_system_and_its_derivative():
    # With one size, every merger leaves: dn/dt = −K n², so n = 1 / (1 + K t).
    final = lambda rate: slic.smoluchowski(rate, [1.0], T, closed=False).states[-1, 0]
    np.testing.assert_allclose(jax.value_and_grad(final)(3.0), (1 / 4, -1 / 16), rtol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "n0", "t", "message"),
    [
        ([[1, 2], [3, 1]], [1, 0], T, "not symmetric"),
        (-1.0, [1, 0], T, "negative"),
        (np.ones((3, 3)), [1, 0], T, "kernel must be a number or have shape"),
        (1.0, [1, -1], T, r"n0\[1\] is negative"),
        (1.0, np.ones(2001), T, "1 to 2000"),
        (1.0, [1, 0], T[::-1], "must increase"),
    ],
)
def test_bad_input(kernel, n0, t, message):
    with pytest.raises(ValueError, match=message):
        slic.smoluchowski(kernel, n0, t)


def test_rates_that_span_many_decades():
    """Under K = i + j the clusters number exp(−t). The rare largest ones vanish at once."""
    size = np.arange(1.0, 41)
    table = np.where((size[:, None] == 40) | (size == 40), 1e9, size[:, None] + size)
    result = slic.smoluchowski(table, np.eye(40)[0], np.array([0, 0.05, 0.1]), closed=False)
    assert result.ok
    np.testing.assert_allclose(result.states.sum(axis=1), np.exp([0, -0.05, -0.1]), rtol=1e-6)
