"""Laws beyond the cubic, found with no library given."""

import functools

import jax
import numpy as np
import pytest
import sympy
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from problems import LV, LV_TIMES, LV_TRUTH, assert_equations, equations, mentions, noisy, solve

import slic_jax as slic

T = np.linspace(0, 12, 400)
RUNS = [
    noisy(solve(lambda _, x: 0.5 - 2 * x / (1.5 + x), [start], T), seed=seed)
    for seed, start in enumerate((0.05, 4, 12))
]
UPTAKE = [{"1": -1.5, "1/(k + x)": 3.0}], [{"1": 0.5, "x/(k + x)": -2.0}]


@functools.cache
def uptake():
    return slic.discover(RUNS, T)


def test_a_saturating_rate_is_found_with_its_constant():
    model = uptake()
    (truth,) = [each for each in UPTAKE if set(each[0]) == set(equations(model)[0])]
    assert_equations(model, truth, 0.05)
    assert model.terms[:4] == ("1", "x", "x**2", "x**3") and model.adequate
    assert abs(model.parameters["k"] - 1.5) < 4 * model.parameter_errors["k"] < 0.15


def test_a_grown_model_exports_simulates_and_is_saved(tmp_path):
    uptake().save(tmp_path / "model.json")
    model = slic.load(tmp_path / "model.json")
    assert str(model) == str(uptake()) and model.library == uptake().library
    rate = sympy.lambdify(sympy.Symbol("x"), model.to_sympy()[0].rhs)
    assert rate(30.0) == pytest.approx(0.5 - 60 / 31.5, rel=0.01)
    truth = solve(lambda _, x: 0.5 - 2 * x / (1.5 + x), [20], T)
    np.testing.assert_allclose(model.simulate(20.0, T).states, truth, atol=0.1)


@settings(max_examples=2, phases=[Phase.generate])
@given(st.floats(0.5, 6), st.floats(-3, 3))
def test_units_play_no_part(digits_of_x, digits_of_t):
    unit, tick = 10**-digits_of_x, 10**digits_of_t
    model = slic.discover([unit * run for run in RUNS], tick * T)
    np.testing.assert_allclose(model.parameters["k"] / unit, uptake().parameters["k"], 1e-3)
    at = np.array([0.1, 2, 20])
    np.testing.assert_allclose(model.predict(unit * at) * tick / unit, uptake().predict(at), 2e-3)


def test_only_a_single_concrete_call_with_no_library_grows():
    cubic = ("1", "x", "x**2", "x**3")
    assert slic.discover(RUNS, T, library=slic.Polynomial(3)).terms == cubic
    assert slic.discover_batch([RUNS, RUNS], T).terms == cubic
    assert jax.eval_shape(lambda x: slic.discover_function(x, x), T).terms == cubic


def test_the_library_of_a_model_repeats_it_in_a_batch():
    batch = slic.discover_batch([RUNS], T, library=uptake().library)
    np.testing.assert_allclose(batch.coefficients[0], uptake().coefficients, rtol=0.01)
    with pytest.raises(ValueError, match="'x', which is not a variable here"):
        slic.discover(RUNS, T, names=["sugar"], library=uptake().library)


def test_what_is_known_holds_while_the_library_grows():
    model = slic.discover(RUNS, T, fix={"x": {"1": 0.5}}, forbid=["x"])
    assert_equations(model, UPTAKE[1], 0.03)


def test_a_sparse_polynomial_law_is_not_even_screened(monkeypatch):
    monkeypatch.setattr("slic_jax._growth.growth.finalists", None)
    assert_equations(slic.discover(LV, LV_TIMES), LV_TRUTH, 0.02)


@pytest.mark.parametrize("turn", [2 * np.pi, 360])
def test_an_angle_that_wraps(turn):
    t = np.linspace(0, 40, 1200)
    angle = solve(lambda _, x: 1.3 - np.sin(x), [0], t)
    angle += 0.01 * np.random.default_rng(0).standard_normal(angle.shape)
    unit = turn / (2 * np.pi)
    model = slic.discover(unit * angle % turn, t)
    assert len(equations(model)[0]) == 2 and mentions(model, "unwrapped")
    at = np.linspace(-9, 9, 7)
    np.testing.assert_allclose(model.predict(unit * at)[:, 0] / unit, 1.3 - np.sin(at), atol=0.01)


X = np.random.default_rng(0).uniform(0.1, 10, 400)


def test_a_static_law_prefers_the_plain_power():
    model = slic.discover_function(X, noisy(2 * X**1.5, 0.02))
    assert_equations(model, [{"x*sqrt(x)": 2.0}], 0.01)


def test_a_true_cubic_grows_nothing():
    model = slic.discover_function(X, noisy(1 + 2 * X - 0.5 * X**2 + 0.03 * X**3, 0.02))
    assert len(model.terms) == 4


def test_a_rival_form_is_named():
    """Near zero the sine and the tangent differ by x³/2, which this noise hides."""
    x = X / 100
    model = slic.discover_function(x, noisy(np.sin(x), 0.1), forbid=["x"])
    assert_equations(model, [{"sin(x)": 1.0}], 0.02)
    assert mentions(model, "in place of sin(x)")


def test_a_map_with_a_corner():
    orbit = [0.3]
    for _ in range(400):
        orbit.append(1 - 1.8 * abs(orbit[-1]))
    assert_equations(slic.discover_map(orbit), [{"1": 1.0, "abs(x)": -1.8}], 1e-6)
