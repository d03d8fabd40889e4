"""Delays, lags and mass matrices."""

import jax
import numpy as np
import pytest
import sympy
from problems import assert_equations, noisy, solve, written

import slic_jax as slic


def delayed_logistic():
    """x' = 1.8 x (1 − x(t − 1)) by Heun's method, every 0.03."""
    x = [0.4] * 501
    for _ in range(15 * 999):
        slope = 1.8 * x[-1] * (1 - x[-501])
        x.append(x[-1] + 0.001 * (slope + 1.8 * (x[-1] + 0.002 * slope) * (1 - x[-500])))
    return np.array(x[500::15])


def test_an_unknown_delay(tmp_path):
    x, t = delayed_logistic(), 0.03 * np.arange(1000)
    earlier = slic.Terms("x(t-s)", parameters={"s": (0, 3)})
    found = slic.discover(
        noisy(x, 0.02), t, library=slic.Polynomial(1) * (slic.Terms("1") + earlier)
    )
    found.save(tmp_path / "model.json")
    model = slic.load(tmp_path / "model.json")
    assert str(model) == str(found)
    assert_equations(model, [{"x": 1.8, "x*x(t - s)": -1.8}], 0.01)
    assert abs(model.parameters["s"] - 1) < 4 * model.parameter_errors["s"] < 0.01
    assert model.score(x, t) > 0.999
    forecast = model.simulate(x[500], t[500:700], history=(t[:500], x[:500]))
    np.testing.assert_allclose(forecast.states[:, 0], x[500:700], atol=0.02)
    (call,) = model.to_sympy()[0].atoms(sympy.Function)
    assert float(call.args[0].subs("t", 0)) == pytest.approx(-1, rel=0.01)


def test_simulation_follows_the_exact_solution_of_a_delay_equation():
    model = written({"x_t": {"`x(t - 1)`": -1.0}}, kind="delay ode", inputs=["x(t - 1)"])
    t = np.linspace(0, 3, 13)
    exact = 1 - t + np.maximum(t - 1, 0) ** 2 / 2 - np.maximum(t - 2, 0) ** 3 / 6
    np.testing.assert_allclose(model.simulate(1.0, t).states[:, 0], exact, atol=1e-5)
    ramp = model.simulate(0.0, t[:5], history=lambda t: t)
    np.testing.assert_allclose(ramp.states[:, 0], t[:5] - t[:5] ** 2 / 2, atol=1e-7)
    with pytest.raises(ValueError, match=r"history covers \[-0.2, 0\]"):
        model.simulate(1.0, t, history=([-0.2, -0.1, 0], [1, 1, 1]))


def test_a_known_dead_time():
    t = 0.03 * np.arange(1000)
    drive = lambda t: np.sin(t) + np.sin(2.3 * t)
    x = solve(lambda t, x: 3 * drive(t - 0.7) - x, [0], t)
    library = slic.Polynomial(1) + slic.Terms("u(t - 0.7)")
    model = slic.discover(noisy(x), t, inputs={"u": drive(t)}, library=library, method="weak")
    assert_equations(model, [{"x": -1.0, "u(t - 0.7)": 3.0}], 0.01)
    run = model.simulate(x[100], t[100:300], inputs={"u": (t, drive(t))})
    np.testing.assert_allclose(run.states, x[100:300], atol=0.03)


def test_henon_from_one_coordinate(tmp_path):
    x = [0.1, 0.1]
    for _ in range(400):
        x.append(1 - 1.4 * x[-1] ** 2 + 0.3 * x[-2])
    slic.discover_map(x, lags=2).save(tmp_path / "model.json")
    model = slic.load(tmp_path / "model.json")
    assert_equations(model, [{"1": 1.0, "x(t - 1)": 0.3, "x**2": -1.4}], 1e-6)
    np.testing.assert_allclose(
        model.simulate(x[50], 10, history=x[:50]).states[:, 0], x[50:60], 1e-5
    )
    assert model.score(x) == pytest.approx(1)


def test_a_double_pendulum_from_its_angles(tmp_path):
    def swing(_, state):
        x, y, x_t, y_t = state
        sine, cosine = np.sin(x - y), np.cos(x - y)
        forces = [-(y_t**2) * sine - 19.62 * np.sin(x), x_t**2 * sine - 9.81 * np.sin(y)]
        return [x_t, y_t, *np.linalg.solve([[2, cosine], [cosine, 1]], forces)]

    t = 0.01 * np.arange(1500)
    states = solve(swing, [1.2, -1.0, 0, 0], t)
    couplings = slic.Terms("x_tt", "y_tt", "x_t**2", "y_t**2") * slic.Terms(
        "sin(x - y)", "cos(x - y)"
    )
    library = slic.Polynomial(1) + slic.Fourier(1, of=["x", "y"]) + couplings
    slic.discover(noisy(states[:, :2]), t, order=2, library=library).save(tmp_path / "model.json")
    model = slic.load(tmp_path / "model.json")
    truth = [
        {"sin(x)": -9.81, "y_tt*cos(x - y)": -0.5, "y_t**2*sin(x - y)": -0.5},
        {"sin(y)": -9.81, "x_tt*cos(x - y)": -1.0, "x_t**2*sin(x - y)": 1.0},
    ]
    assert_equations(model, truth, 0.04)
    assert model.inputs == () and "y_{tt}" in model.to_latex()
    np.testing.assert_allclose(model.predict(states[70]), swing(0, states[70])[2:], rtol=0.05)
    np.testing.assert_allclose(
        model.simulate(states[0], t[:100]).states[:, :2], states[:100, :2], atol=0.05
    )


X = np.sin(0.1 * np.arange(200))
fit = lambda *texts, x=X, order=1, **bounds: slic.discover(
    x, 0.1, order=order, library=slic.Terms(*texts, parameters=bounds)
)
MISTAKES = {
    "needs bounds": lambda: fit("x(t - s)"),
    "not negative": lambda: fit("x(t - s)", s=(-1, 1)),
    "any other way": lambda: fit("s*x(t - s)", s=(0.1, 1)),
    "has no delay": lambda: fit("x(t - 0)"),
    "A delay is a state": lambda: fit("x(t + 1)"),
    "needs order=2": lambda: fit("x_tt"),
    "not linear": lambda: fit("x_tt**2", order=2),
    "whole number of samples": lambda: slic.discover_map(X, library=slic.Terms("x(t - 0.5)")),
    "too short": lambda: slic.discover_map(X, lags=195),
    "lags must be at least": lambda: slic.discover_map(X, lags=-1),
    "concrete data": lambda: jax.eval_shape(lambda x: fit("x(t - 1)", x=x), X),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named(cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        MISTAKES[cause]()
