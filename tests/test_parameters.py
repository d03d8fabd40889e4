"""Unknown constants inside terms, on plain regressions with known answers and on an ODE."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit

import slic_jax as slic
from slic_jax._select.criteria import Fixed
from slic_jax._select.criteria import slic as criterion
from slic_jax._select.parameters import regress_with_parameters
from slic_jax._select.regression import Rows, Selection
from slic_jax._select.score import Rules

T = np.linspace(0, 150, 500)
X = np.random.default_rng(0).uniform(0.1, 3, len(T))
NOISE = 0.02 * np.random.default_rng(1).normal(size=len(T))
BOUNDS = np.array([[0.0, 5.0], [0.2, 6.0]])


def response(a, w):
    return 2 * X / (1 + a * X) + 0.3 * np.cos(w * T) + NOISE


def regression(y, bounds=BOUNDS, fixed_drive=0.0, x=X):
    """Regress on 1, x, x², x/(1 + a x) and cos(w t), or take that drive's size as given."""
    x, t = x.astype(y.dtype), T.astype(y.dtype)

    def rows_at(parameters):
        a, w = parameters
        columns = jnp.stack([x**0, x, x**2, x / (1 + a * x), jnp.cos(w * t)])
        return Rows(columns, (y - fixed_drive * columns[-1])[None], len(y))

    allowed = jnp.ones((1, 5), bool).at[0, -1].set(fixed_drive == 0)
    rules = Rules(allowed, jnp.zeros_like(allowed), jnp.zeros((1, 5), y.dtype))
    selection = Selection.by_criterion(rules, Fixed(criterion), slic.BestSubset())
    return regress_with_parameters(rows_at, jnp.asarray(bounds, y.dtype), selection)


compiled = jax.jit(regression)


def fitted(y, bounds=BOUNDS, fixed_drive=0.0, x=X):
    return compiled(y, bounds, fixed_drive, x)


def chosen(fit):
    return list(np.flatnonzero(fit.coefficients))


def test_values_and_errors_match_nonlinear_least_squares():
    y = response(1.2, 4.3)
    form = lambda _, b, c, a, w: b * X / (1 + a * X) + c * np.cos(w * T)
    best, covariance = curve_fit(form, T, y, [2, 0.3, 1.2, 4.3], xtol=1e-13, ftol=1e-13)
    fit = fitted(y)
    assert chosen(fit) == [3, 4]
    np.testing.assert_allclose(np.append(fit.coefficients[3:], fit.parameters), best, rtol=1e-6)
    errors = np.append(fit.standard_errors[3:], fit.parameter_errors)
    np.testing.assert_allclose(errors, np.sqrt(np.diag(covariance)), rtol=0.01)


@given(st.floats(0.5, 4), st.floats(0.3, 5.9), st.integers(-12, 12))
def test_a_narrow_basin_is_found_anywhere_in_any_units(a, w, decades):
    fit = fitted(10.0**decades * response(a, w))
    assert chosen(fit) == [3, 4]
    assert np.all(np.abs(fit.parameters - np.array([a, w])) < 4 * fit.parameter_errors)
    assert fit.parameter_errors[1] < 1e-4


def test_exact_data_gives_exact_constants():
    fit = fitted(response(1.2, 4.3) - NOISE)
    assert chosen(fit) == [3, 4]
    np.testing.assert_allclose(fit.parameters, [1.2, 4.3], rtol=1e-8)


@pytest.mark.parametrize("noise", [0, 1, 30])
def test_the_plain_term_wins_when_the_other_collapses_onto_it(noise):
    fit = fitted(2 * X + noise * NOISE)
    assert chosen(fit) == [1]
    assert np.all(np.isinf(fit.parameter_errors))
    assert np.all((BOUNDS[:, 0] <= fit.parameters) & (fit.parameters <= BOUNDS[:, 1]))


def test_bounds_far_narrower_than_the_error_leave_a_constant_undetermined():
    fit = fitted(response(1.2, 4.3), np.array([[1.199, 1.201], [0.2, 6.0]]))
    assert chosen(fit) == [3, 4]
    assert list(np.isinf(fit.parameter_errors)) == [True, False]


def test_a_constant_stops_at_its_bound():
    fit = fitted(response(1.2, 4.3), np.array([[0.0, 1.15], [0.2, 6.0]]))
    assert fit.parameters[0] == 1.15


def test_a_constant_is_found_inside_a_term_whose_coefficient_is_fixed():
    fit = fitted(response(1.2, 4.3), BOUNDS, 0.3)
    assert chosen(fit) == [3]
    np.testing.assert_allclose(fit.parameters[1], 4.3, atol=2e-4)


def test_derivatives_match_finite_differences():
    y, direction = response(1.2, 4.3), np.random.default_rng(2).normal(size=(2, len(T)))

    def summary(step, solve=regression):
        fit = solve(y + step * direction[0], x=X + step * direction[1])
        return jnp.append(fit.coefficients[3:], fit.parameters)

    expected = (summary(1e-5, fitted) - summary(-1e-5, fitted)) / 2e-5
    np.testing.assert_allclose(jax.jit(jax.jacrev(summary))(0.0), expected, rtol=1e-4)


def test_a_float32_batch_matches_single_fits_and_a_bad_member_fails_alone():
    ys = np.stack([response(1.2, 4.3), np.full(len(T), np.nan), response(2.0, 0.7)])
    batch = jax.jit(jax.vmap(regression))(ys.astype(np.float32))
    assert batch.parameters.dtype == np.float32 and list(batch.ok) == [True, False, True]
    for i in (0, 2):
        np.testing.assert_allclose(batch.parameters[i], fitted(ys[i]).parameters, rtol=1e-3)


def test_rosenzweig_macarthur():
    def rates(_, state):
        x, y = state
        eaten = x * y / (1 + 0.8 * x)
        return [x * (1 - x / 4) - eaten, 0.6 * eaten - 0.3 * y]

    t = np.linspace(0, 100, 1000)
    x = solve_ivp(rates, (0, 100), [1.0, 0.5], t_eval=t, rtol=1e-9).y.T
    x += 0.03 * x.std(axis=0) * np.random.default_rng(0).normal(size=x.shape)
    holling = "x*y/(1 + a*x)"
    library = slic.Polynomial(2) + slic.Terms(holling, parameters={"a": (0.1, 5.0)})
    model = slic.discover(x, t, library=library, method="weak")
    found = [{model.terms[i] for i in np.flatnonzero(c)} for c in model.coefficients.T]
    assert found == [{"x", "x**2", holling}, {"y", holling}]
    assert model.parameters["a"] == pytest.approx(0.8, rel=0.05)
