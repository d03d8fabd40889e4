"""Simulations that need more than an explicit solver, and those that cannot finish."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from problems import written
from scipy.integrate import solve_ivp

from slic_jax._numerics.rosenbrock import Rodas

DECAY = {"x_t": {"x": -0.5}}


@pytest.mark.parametrize("friction", ["sign(x_t)", "`coulomb`(x_t)"])
def test_dry_friction_comes_to_rest(friction):
    model = written({"x_tt": {"x": -1, friction: -0.15}}, {"coulomb": jnp.sign}, order=2)
    # Each half swing takes π and loses 0.3, until the spring cannot overcome the friction.
    result = model.simulate([1, 0], np.pi * np.arange(8))
    np.testing.assert_allclose(result.states[:, 0], [1, -0.7, 0.4] + [-0.1] * 5, atol=1e-5)
    np.testing.assert_allclose(result.states[:, 1], 0, atol=1e-5)
    assert result.ok and not result.reason


def test_a_block_on_a_belt_breaks_free_on_time():
    model = written({"x_tt": {"x": -1, "sign(x_t - 0.2)": -0.5}}, order=2)
    t = np.linspace(0, 8, 9)
    expected = np.where(t < 2.5, 0.2 * t, 0.5 + 0.2 * np.sin(t - 2.5))
    np.testing.assert_allclose(model.simulate([0, 0.2], t).states[:, 0], expected, atol=1e-6)


def test_two_bodies_stick_and_move_on_together():
    model = written({"x_t": {"sign(x - y)": -1, "1": 0.5}, "y_t": {"sign(x - y)": 1}})
    # The gap closes at 1.5 and so at t = 2/3. The sum grows at 0.5 throughout.
    expected = [[1, 0], [0.75, 0.5], [1, 1], [8, 8]]
    np.testing.assert_allclose(model.simulate([1, 0], [0, 0.5, 2, 30]).states, expected, atol=1e-6)


def test_the_stiff_method_is_of_fourth_order_and_of_third_between_steps():
    term, exact = diffrax.ODETerm(lambda t, y, _: -t * y**2), lambda t: 2 / (1 + t**2)

    @jax.jit
    def errors(h):
        end, _, dense, *_ = Rodas().step(term, 1.0, 1 + h, jnp.ones(1), None, None, False)
        within = Rodas.interpolation_cls(1.0, 1 + h, **dense).evaluate(1 + 0.3 * h)
        return jnp.concatenate([end - exact(1 + h), within - exact(1 + 0.3 * h)])

    # The error of a single step is one order higher.
    np.testing.assert_array_less([4.6, 3.6], np.log2(errors(0.01) / errors(0.005)))


def test_robertsons_kinetics_get_a_stiff_method():
    model = written(
        {
            "x_t": {"x": -0.04, "y*z": 1e4},
            "y_t": {"x": 0.04, "y*z": -1e4, "y**2": -3e7},
            "z_t": {"y**2": 3e7},
        }
    )

    def rates(_, state):
        x, y, z = state
        return [1e4 * y * z - 0.04 * x, 0.04 * x - 1e4 * y * z - 3e7 * y**2, 3e7 * y**2]

    t = np.append(0, 4 * np.logspace(-5, 10, 16))
    truth = solve_ivp(rates, t[[0, -1]], [1, 0, 0], "LSODA", t, rtol=1e-9, atol=1e-20).y.T
    np.testing.assert_allclose(model.simulate([1, 0, 0], t).states, truth, rtol=1e-3)


def test_a_fixed_step_solver():
    t = np.linspace(0, 4, 5)
    result = written(DECAY).simulate(1.0, t, solver=diffrax.Euler())
    np.testing.assert_allclose(result.states[:, 0], np.exp(-t / 2), rtol=1e-4)


def test_a_blow_up_keeps_the_values_before_it_and_says_why():
    t = np.linspace(0, 2, 21)
    result = written({"x_t": {"x**2": 1}}).simulate(1.0, t)
    assert not result.ok and np.isnan(result.states[11:]).all() and "blow up" in result.reason
    np.testing.assert_allclose(result.states[:10, 0], 1 / (1 - t[:10]), rtol=1e-6)


def test_unix_times_under_float32_jit():
    elapsed = np.linspace(0, 4, 9)
    t = 1.7e9 + elapsed
    with jax.enable_x64(False):
        model = written({"x_t": {"x": -0.5, "u": 2}}, inputs=["u"])
        states = jax.jit(lambda x0: model.simulate(x0, t, {"u": elapsed}).states)(0.0)
        merged = jax.jit(model.simulate, static_argnames="solver")(
            0.0, t, {"u": 1.0}, solver=diffrax.Euler()
        )
    ramp = 4 * (elapsed - 2) + 8 * np.exp(-elapsed / 2)
    np.testing.assert_allclose(states[:, 0], ramp, atol=1e-4)
    assert not merged.ok and "subtract the first" in merged.reason


def test_inputs_in_every_form():
    model = written({"x_t": {"x": -0.5, "u": 2}}, inputs=["u"])
    t = np.linspace(100, 101, 11)
    ramp = 4 * (t - 102) + 8 * np.exp(-(t - 100) / 2)
    dates = lambda t: pd.Timestamp("2024-01-01") + pd.to_timedelta(t, "s")
    for times, u in (
        (t, t - 100),
        (t, lambda s: s - 100),
        (t, ([90, 110], [-10, 10])),
        (t, (np.nextafter(t, 0), t - 100)),
        (t, pd.Series(t - 100, t)[::-1]),
        (dates(t), (dates([90, 110]), [-10, 10])),
    ):
        np.testing.assert_allclose(model.simulate(0, times, {"u": u}).states[:, 0], ramp, atol=1e-7)
    np.testing.assert_allclose(model.simulate(4, t, {"u": 1}).states, 4)
    for inputs, message in (
        ({"u": ([0, 100.5], [0, 1])}, "covers"),
        ({}, "lacks 'u'"),
        ({"u": [1, 2]}, "11 times"),
    ):
        with pytest.raises(ValueError, match=message):
            model.simulate(0, t, inputs)
