"""Records on which a rule that never sees the law, or a charge that ignores the noise, goes wrong.

Most have the shape of `LV`, so that they share its compiled programs.
"""

import os
from pathlib import Path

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
    lotka_volterra,
    mentions,
    noisy,
    solve,
)
from scipy.signal import lfilter

import slic_jax as slic
from slic_jax import metrics

T = LV_TIMES
normal = lambda *shape, seed=0: np.random.default_rng(seed).standard_normal(shape)


def coverage(models, truth):
    """The share of the true coefficients inside their 95% intervals."""
    truth = metrics.coefficient_matrix(truth, models[0].terms)
    inside = [np.abs(m.coefficients - truth) < 1.96 * m.standard_errors for m in models]
    return np.mean(np.array(inside)[:, truth != 0])


def test_a_clear_line_under_more_noise_than_signal():
    x = normal(2000)
    model = slic.discover_function(x, 2 * x + 2.2 * normal(2000, seed=1))
    assert_equations(model, [{"x": 2}], 0.05)
    assert model.adequate and model.noise.measurement == pytest.approx(2.2, rel=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_a_weak_but_certain_term_of_a_function(seed):
    x = np.random.default_rng(seed).uniform(-2, 2, 2000)
    model = slic.discover_function(x, noisy(2 * x + 0.2 * x**2, 0.5, seed))
    assert_equations(model, [{"x": 2, "x**2": 0.2}], 0.25)


def test_noise_in_a_smooth_variable_does_not_flatten_a_function():
    x = np.sin(np.linspace(0, 40, 2000))
    model = slic.discover_function(noisy(x, 0.3), noisy(2 * x, 0.02, 1))
    assert_equations(model, [{"x": 2}], 0.025)  # Least squares is 8% low.


def test_free_exponents_under_noise_that_grows_with_the_target():
    a, b, c = x = 1 + np.abs(normal(3, 1000))
    y = 13 * b**1.56 * c / a**1.76 * (1 + 0.4 * normal(1000, seed=1))
    power = slic.Terms("b**p*c/a**q", parameters={"p": (0, 3), "q": (0, 3)})
    model = slic.discover_function(x.T, y, names=list("abc"), library=slic.Polynomial(1) + power)
    assert list(equations(model)[0].values()) == pytest.approx([13], rel=0.15)
    assert list(model.parameters.values()) == pytest.approx([1.56, 1.76], abs=0.13)


def test_maps_that_noise_drives_and_maps_that_it_only_blurs():
    matrix, x = np.array([[0.9, 0.2], [-0.2, 0.7]]), normal(1000, 2)
    for k in range(999):
        x[k + 1] += matrix @ x[k]
    driven = slic.discover_map(x)
    assert_equations(driven, [{"x": 0.9, "y": 0.2}, {"x": -0.2, "y": 0.7}], 0.2)
    np.testing.assert_allclose(driven.noise.process, 1, rtol=0.1)

    x[0], truth = (0.63, 0.19), [{"1": 1, "y": 1, "x**2": -1.4}, {"x": 0.3}]
    for k in range(999):
        x[k + 1] = 1 - 1.4 * x[k, 0] ** 2 + x[k, 1], 0.3 * x[k, 0]
    models = [slic.discover_map(noisy(x, 0.05, seed)) for seed in range(10)]
    for model in models:
        assert_equations(model, truth, 0.02)
    assert coverage(models, truth) > 0.8
    np.testing.assert_allclose(models[0].noise.measurement, 0.05 * x.std(axis=0), rtol=0.1)


def test_noise_does_not_hide_what_drives_a_slow_map():
    u = np.resize(np.repeat([0.0, 1.0], [400, 600]), 3000)
    model = slic.discover_map(noisy(lfilter([0, 0.01], [1, -0.99], u)), inputs={"u": u})
    assert_equations(model, [{"x": 0.99, "u": 0.01}], 0.005)


def test_real_pulses_are_not_spikes():
    t = 0.1 * np.arange(1500)
    x = solve(lambda _, s: [s[1], 10 * (1 - s[0] ** 2) * s[1] - s[0]], (2, 0), t)
    model = slic.discover(noisy(x, 0.02), t)
    assert_equations(model, [{"y": 1}, {"x": -1, "y": 10, "x**2*y": -10}], 0.02)
    assert model.notes == ()


def test_slow_and_fast_under_heavy_noise():
    t = 0.5 * np.arange(1500)
    rates = lambda _, s: [s[0] - s[0] ** 3 / 3 - s[1] + 0.5, 0.08 * (s[0] + 0.7 - 0.8 * s[1])]
    truth = [{"1": 0.5, "x": 1, "y": -1, "x**3": -1 / 3}, {"1": 0.056, "x": 0.08, "y": -0.064}]
    for seed in range(3):
        assert_equations(slic.discover(noisy(solve(rates, (-1, 1), t), 0.1, seed), t), truth, 0.1)


def test_a_held_input_is_found_and_simulated_and_saved(tmp_path):
    u, kept = np.repeat(normal(300), 5), np.exp(-0.05)
    x = lfilter([0, 2 * (1 - kept)], [1, -kept], u)
    model = slic.discover(noisy(x, 0.02, 1), 0.05, inputs={"u": u}, library=QUADRATIC)
    assert_equations(model, [{"x": -1, "u": 2}], 0.01)
    model.save(tmp_path / "held.json")
    run = slic.load(tmp_path / "held.json").simulate(0.0, 0.05 * np.arange(1500), {"u": u})
    np.testing.assert_allclose(run.states[:, 0], x, atol=0.01)


def test_a_band_limited_input_is_found_and_simulated():
    t, speeds = 0.05 * np.arange(1500), np.linspace(1, 40, 17)
    waves = np.exp(1j * (np.outer(t, speeds) + 3 * normal(17)))
    u, x = waves.sum(axis=1).real, (waves @ (20 / (10 + 1j * speeds))).real
    model = slic.discover(noisy(x, 0.01), 0.05, inputs={"u": u}, library=QUADRATIC)
    assert_equations(model, [{"x": -10, "u": 20}], 0.01)
    assert np.std(model.simulate(x[0], t, {"u": u}).states[:, 0] - x) < 0.02 * x.std()


def test_samples_in_bursts():
    t = np.cumsum(np.resize([0.001, 0.001, 0.001, 0.1], 1500))
    model = fit_lv(noisy(lotka_volterra(t=t), 0.05), t)
    assert_equations(model, LV_TRUTH, 0.02)
    assert model.notes == ()


@pytest.mark.newest
def test_a_clipped_sensor():
    model = fit_lv(np.minimum(noisy(LV_CLEAN, 0.05), np.quantile(LV_CLEAN, 0.9, axis=0)))
    assert_equations(model, LV_TRUTH, 0.02)
    assert model.adequate and mentions(model, "clipped")


def test_a_signal_that_comes_to_rest_is_not_clipped():
    model = slic.discover(1.5 - np.exp(-3 * T), T)
    assert_equations(model, [{"1": 4.5, "x": -3}], 1e-6)
    assert not mentions(model, "clipped")


def test_a_filtered_sensor():
    noise = lambda seed: lfilter([0.436], [1, -0.9], normal(1500, 2, seed=seed), axis=0)
    models = [fit_lv(LV_CLEAN + 0.1 * noise(seed)) for seed in range(5)]
    for model in models:
        assert_equations(model, LV_TRUTH, 0.1)
        np.testing.assert_allclose(model.noise.measurement, 0.1, rtol=0.25)
    assert sum(model.adequate for model in models) >= 4 and coverage(models, LV_TRUTH) >= 0.8


def test_random_forcing_is_told_from_errors_of_measurement():
    x, kicks = np.zeros((15_000, 2)), 0.1 * normal(15_000, 2)
    for k in range(len(x) - 1):
        x[k + 1] = x[k] + 0.01 * np.array([[-1, 2], [-2, -0.5]]) @ x[k] + kicks[k]
    model = fit_lv(x[::10] + 0.2 * normal(1500, 2, seed=1), 0.1, require={"y": ["y"]})
    assert_equations(model, [{"x": -1, "y": 2}, {"x": -2, "y": -0.5}], 0.4)
    np.testing.assert_allclose(model.noise.process, 1, rtol=0.15)
    np.testing.assert_allclose(model.noise.measurement, 0.2, rtol=0.2)
    assert model.adequate and not fit_lv().noise.process.any()


def test_a_missing_term_does_not_pass_for_noise():
    model = fit_lv(noisy(solve(lambda _, s: [s[1], -np.sin(s[0])], (2.8, 0), T)))
    assert mentions(model, "y_t is not adequate", "a term is missing")


def test_intervals_cover_the_truth_without_noise():
    assert coverage([fit_lv(lotka_volterra((x, 1))) for x in (2, 4, 6)], LV_TRUTH) == 1


def test_an_offset_changes_only_the_constant():
    model = slic.discover(noisy(293 + 2 * np.exp(-0.1 * T)), T)
    assert_equations(model, [{"1": 29.3, "x": -0.1}], 0.02)
    assert not mentions(model, "conserved")


def test_a_spiral_is_no_conserved_quantity():
    rates = lambda _, s: [s[0] * (1 - s[0]) - s[0] * s[1], 2 * s[0] * s[1] - s[1]]
    for seed in range(5):
        assert not mentions(fit_lv(noisy(solve(rates, (0.1, 0.1), T), 0.1, seed)), "conserved")


def test_a_dense_stand_in_is_called_one():
    rates = lambda _, s: [0.8 - 0.5 * s[0], 2 * s[0] ** 2 / (4 + s[0] ** 2) - 0.1 * s[1]]
    model = slic.discover(solve(rates, (1, 0), T * 5 / 3), T * 5 / 3, library=slic.Polynomial(3))
    assert mentions(model, "No sparse law", "y_t")


def test_tied_constants_and_the_place_of_a_jump():
    terms = slic.Terms("exp(-k*t)", "sign(t - s)", parameters={"k": (0.1, 2), "s": (1, 20)})
    fit = lambda x: slic.discover(x, T, library=slic.Polynomial(1) + terms, method="weak")
    tied = fit(4 * (np.exp(-0.3 * T) - np.exp(-0.8 * T)))
    assert mentions(tied, f"k = {1.1 - tied.parameters['k']:.4f} fits as well")
    jump = fit(noisy(solve(lambda t, x: np.sign(t - 6.3) - 0.3 * x, [0.0], T)))
    assert abs(jump.parameters["s"] - 6.3) < 3 * jump.parameter_errors["s"] < 0.1


@pytest.mark.usefixtures("datasets")
def test_short_measured_records_keep_their_rows_and_their_scale():
    def fit(name):
        table = np.loadtxt(Path(os.environ["SLIC_JAX_DATA"], name), delimiter=",", skiprows=1)
        return slic.discover(table[:, 1:], table[:, 0], library=QUADRATIC)

    prey = equations(fit("didinium.csv"))[0]
    assert prey == pytest.approx({"x": 0.79, "x*y": -0.071}, rel=0.8)
    assert not mentions(fit("gas_oil.csv"), "Spikes")
