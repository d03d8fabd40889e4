"""Inputs, prior knowledge, and targets other than a derivative that must be estimated."""

import numpy as np
import pytest
from problems import (
    LV_CLEAN,
    LV_TIMES,
    LV_TRUTH,
    QUADRATIC,
    assert_equations,
    equations,
    fit_lv,
    mentions,
    noisy,
    solve,
)

import slic_jax as slic

T = LV_TIMES
drive = lambda t: np.sin(t) + np.sin(2.3 * t)
DRIVEN = solve(lambda t, x: -x + 3 * drive(t), [0.0], T)


def test_twin_inputs_are_named_and_do_not_cancel():
    twin = drive(T) + 1e-6 * np.random.default_rng(0).standard_normal(len(T))
    model = slic.discover(
        noisy(DRIVEN), T, inputs={"u": drive(T), "w": twin}, library=slic.Polynomial(1)
    )
    found = equations(model)[0]
    assert len(found) == 2 and found["x"] == pytest.approx(-1, rel=0.01)
    assert found.get("u", found.get("w")) == pytest.approx(3, rel=0.01)
    assert mentions(model, "u and w are twins")
    assert {model.alternatives[0].dropped, model.alternatives[0].added} == {"u", "w"}


def test_a_switched_input_and_a_constant_for_each_run():
    t, switch = T[:700], lambda t: 1.0 * (np.floor(t / 2 + 0.005) % 2)
    runs = [
        noisy(solve(lambda t, x, w=w: -x + 3 * switch(t) + w, [0.0], t), 0.01, w) for w in (1, 4)
    ]
    model = slic.discover(runs, t, inputs={"u": switch(t), "w": [1, 4]}, library=slic.Polynomial(1))
    assert_equations(model, [{"x": -1, "u": 3, "w": 1}], 0.02)


def test_terms_in_time_are_found_and_simulated():
    library = slic.Polynomial(1) + slic.Terms("sin(t)", "cos(t)", "sin(2.3*t)", "t")
    model = slic.discover(noisy(DRIVEN)[100:], T[100:], library=library, method="weak")
    assert_equations(model, [{"x": -1, "sin(t)": 3, "sin(2.3*t)": 3}], 0.01)
    np.testing.assert_allclose(model.simulate(DRIVEN[500], T[500:]).states, DRIVEN[500:], atol=0.03)


def test_a_known_equation_stays_exact_and_weak_damping_is_kept():
    t = np.arange(12_000) / 200
    x = solve(lambda _, s: [s[1], -400 * s[0] - 0.02 * s[1]], (1, 0), t)
    model = slic.discover(x, t, names=["x", "v"], known={"x": "v"})
    assert equations(model)[0] == {"v": 1.0}
    assert_equations(model, [{"v": 1}, {"x": -400, "v": -0.02}], 1e-4)


@pytest.mark.parametrize("method", ["auto", "weak"])
def test_terms_can_be_required_forbidden_and_fixed(method):
    assert set(equations(fit_lv(require={"x": ["y**2"]}, method=method))[0]) == {"x", "x*y", "y**2"}
    without = fit_lv(forbid={"y_t": ["y*x"]}, method=method)
    assert "x*y" not in equations(without)[1] and not without.adequate
    fixed = fit_lv(fix={"x": {"x": 1.0}}, known={"y": "-0.75*y + x*y/4"}, method=method)
    assert_equations(fixed, LV_TRUTH, 0.01)
    assert equations(fixed)[0]["x"] == 1 and equations(fixed)[1] == LV_TRUTH[1]


def test_each_equation_can_have_its_own_library():
    model = fit_lv(library={"x": QUADRATIC, "y": slic.Polynomial(1)})
    assert set(equations(model)[0]) == {"x", "x*y"}
    assert set(equations(model)[1]) <= {"1", "x", "y"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require": {"x": ["x*yy"]}}, r"Did you mean 'x\*y'"),
        ({"forbid": {"yy": ["x"]}}, "Did you mean 'y'"),
        ({"require": ["x"], "forbid": ["x"]}, "also required"),
        ({"fix": {"x": {"x": "one"}}}, "finite number"),
        ({"library": {"x": QUADRATIC}}, "no entry for the equation of 'y'"),
        ({"derivatives": np.ones((3, 2))}, "derivatives must have shape"),
    ],
)
def test_misspelt_knowledge_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit_lv(**options)


def test_measured_derivatives():
    x, y = LV_CLEAN.T
    rates = noisy(np.stack([x - 0.5 * x * y, -0.75 * y + 0.25 * x * y], axis=1), 0.05)
    rates[3, 0] = np.nan
    model = fit_lv(LV_CLEAN, derivatives=rates)
    assert_equations(model, LV_TRUTH, 0.01)
    assert model.adequate and mentions(model, "dropped", "1")


def test_a_discrete_map():
    states = [np.array([0.1, 0.1])]
    for _ in range(400):
        states.append(np.array([1 - 1.4 * states[-1][0] ** 2 + states[-1][1], 0.3 * states[-1][0]]))
    states = np.array(states)
    model = slic.discover_map([states[:200], states[250:]])
    assert_equations(model, [{"1": 1, "y": 1, "x**2": -1.4}, {"x": 0.3}], 1e-9)
    assert str(model).startswith("x_next = 1.000 + 1.000 y - 1.400 x**2")
    np.testing.assert_allclose(model.simulate(states[0], 20).states, states[:20], atol=1e-7)
    assert model.score(states[200:250]) == pytest.approx(1)


def test_a_static_function_and_its_adequacy():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, (300, 2))
    y = 2 * x[:, 0] / x[:, 1] ** 2 + 0.01 * rng.standard_normal(300)
    model = slic.discover_function(
        x, y, names=["m", "r"], library=slic.Polynomial(1) * slic.Terms("1", "1/r", "1/r**2")
    )
    assert_equations(model, [{"m/r**2": 2}], 0.01)
    assert model.adequate and model.score(x, y) > 0.999
    assert not slic.discover_function(x, y, library=QUADRATIC).adequate
