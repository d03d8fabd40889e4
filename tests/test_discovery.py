"""The right equations on simulated data, and an honest account of how sure they are."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import (
    LV,
    LV_CLEAN,
    LV_TIMES,
    LV_TRUTH,
    QUADRATIC,
    VDP_TIMES,
    assert_equations,
    fit_lv,
    lotka_volterra,
    mentions,
    noisy,
    solve,
    van_der_pol,
)

import slic_jax as slic
from slic_jax import metrics, systems


@pytest.mark.parametrize("name", systems.ODES)
def test_the_papers_systems_are_found_without_noise_and_with_it(name):
    system = systems.ODES[name]
    clean = system.simulate(jax.random.key(0))
    exact = slic.discover(clean, system.t, **system.options)
    np.testing.assert_allclose(exact.coefficients, system.coefficients, rtol=1e-5)
    model = slic.discover(
        systems.add_noise(jax.random.key(1), clean, 0.2), system.t, **system.options
    )
    assert metrics.exact_recovery(model.coefficients, system.coefficients)
    assert metrics.smae(model.coefficients, system.coefficients) < 0.05
    assert exact.adequate and model.adequate


@pytest.mark.parametrize("method", ["auto", "weak", "paper"])
@pytest.mark.parametrize(("x", "rtol"), [(LV, 0.01), (LV_CLEAN, 1e-5)], ids=["noisy", "clean"])
def test_every_method_finds_lotka_volterra(method, x, rtol):
    model = fit_lv(x, method=method)
    assert_equations(model, LV_TRUTH, rtol)
    assert model.adequate


def test_the_joint_fit_keeps_a_weak_term_that_the_weak_form_loses():
    system = dataclasses.replace(systems.lorenz, step=0.01, duration=9.99, library=QUADRATIC)
    clean = np.asarray(system.solve([-8, 8, 27]))
    right = {"auto": 0, "weak": 0}
    for seed in range(10):
        x = clean + 0.2 * clean.std() * np.random.default_rng(seed).standard_normal(clean.shape)
        for method in right:
            model = slic.discover(x, system.t, method=method, **system.options)
            right[method] += metrics.exact_recovery(model.coefficients, system.coefficients)
    assert right["auto"] >= 9 and right["weak"] <= 5


@pytest.mark.parametrize("method", ["auto", "weak"])
@given(st.lists(st.floats(-9, 9), min_size=3, max_size=3))
def test_units_transform_the_coefficients_exactly(method, exponents):
    a, b, s = 10.0 ** np.array(exponents)
    terms = np.array([1, a, b, a * a, a * b, b * b])[:, None]
    expected = fit_lv(method=method).coefficients * np.array([a, b]) / s / terms
    np.testing.assert_allclose(
        fit_lv(LV * [a, b], LV_TIMES * s, method=method).coefficients, expected, rtol=1e-8
    )


@given(st.permutations(range(3)))
def test_the_order_of_runs_does_not_matter(order):
    runs = [
        noisy(lotka_volterra((2 + i, 1), LV_TIMES[:n]), 0.05, i)
        for i, n in enumerate((500, 500, 400))
    ]
    np.testing.assert_array_equal(
        fit_lv([runs[i] for i in order], 0.02).coefficients, fit_lv(runs, 0.02).coefficients
    )


def test_a_threshold_is_in_the_users_units():
    search = slic.STLSQ(0.1)
    assert_equations(fit_lv(method="weak", search=search), LV_TRUTH, 0.01)
    assert not fit_lv(t=100 * LV_TIMES, method="weak", search=search).coefficients.any()


def test_the_order_of_terms_does_not_matter():
    backwards = fit_lv(library=slic.Terms(*fit_lv().terms[::-1]))
    np.testing.assert_allclose(backwards.coefficients[::-1], fit_lv().coefficients, rtol=1e-7)


def test_intervals_cover_the_truth_and_the_right_library_is_adequate():
    truth = metrics.coefficient_matrix(LV_TRUTH, fit_lv().terms)
    batch = slic.discover_batch(
        [noisy(LV_CLEAN, 0.1, seed) for seed in range(150)], LV_TIMES, library=QUADRATIC
    )
    covered = np.abs(batch.coefficients - truth) < 1.96 * batch.standard_errors
    assert 0.9 <= covered[:, truth != 0].mean() <= 0.99
    assert batch.adequate.mean() >= 0.9


def test_pure_noise_gives_the_empty_model():
    batch = slic.discover_batch(
        np.random.default_rng(0).standard_normal((60, 1500, 2)), 0.02, library=QUADRATIC
    )
    assert np.mean(~np.any(batch.coefficients, axis=(1, 2))) >= 0.95


@pytest.mark.parametrize("method", ["auto", "weak"])
def test_a_library_that_is_too_small_is_not_adequate(method):
    x = noisy(van_der_pol())[:1600]
    small = slic.discover(x, 0.01, library=QUADRATIC, method=method)
    assert not small.adequate and mentions(small, "y_t is not adequate")
    assert small.adequate_equations["x_t"]
    assert slic.discover(x, 0.01, method=method).adequate


def test_van_der_pol_from_both_states():
    model = slic.discover(noisy(van_der_pol())[:1600], 0.01)
    assert_equations(model, [{"y": 1}, {"x": -1, "y": 1.5, "x**2*y": -1.5}], 0.02)


def test_second_order_from_positions_alone():
    model = slic.discover(noisy(van_der_pol()[:, 0]), VDP_TIMES, order=2)
    assert_equations(model, [{"x": -1, "x_t": 1.5, "x**2*x_t": -1.5}], 0.03)
    np.testing.assert_allclose(model.simulate([0.5, 0], VDP_TIMES).states, van_der_pol(), atol=0.15)


def test_a_conserved_total_gives_the_sparsest_model_and_a_note():
    t = np.linspace(0, 160, 641)
    x = solve(
        lambda _, s: [-3e-7 * s[0] * s[1], 3e-7 * s[0] * s[1] - 0.1 * s[1], 0.1 * s[1]],
        (999900, 100, 0),
        t,
    )
    model = slic.discover(x, t, names=["S", "I", "R"], library=QUADRATIC)
    assert_equations(model, [{"S*I": -3e-7}, {"I": -0.1, "S*I": 3e-7}, {"I": 0.1}], 0.01)
    assert mentions(model, "1, S, I and R are linearly dependent")
    assert "-3.000e-07 S*I" in str(model)


def test_a_circle_gives_the_rotation():
    model = fit_lv(np.stack([np.sin(LV_TIMES), np.cos(LV_TIMES)], axis=1))
    assert_equations(model, [{"y": 1}, {"x": -1}], 1e-6)
    assert mentions(model, "1, x**2 and y**2")


def test_ten_samples_a_period_suffice():
    t = 0.75 * np.arange(60)
    assert_equations(fit_lv(noisy(lotka_volterra(t=t)), t), LV_TRUTH, 0.02)


def test_a_large_system_with_a_large_library():
    def lorenz_96(_, x):
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8

    t = 0.01 * np.arange(1600)
    model = slic.discover(
        noisy(solve(lorenz_96, np.random.default_rng(0).normal(2, 3, 10), t)), t, library=QUADRATIC
    )
    pair = lambda i, j: "*".join(f"x{k}" for k in sorted((i % 10, j % 10)))
    truth = [
        {"1": 8, f"x{i}": -1, pair(i + 1, i - 1): 1, pair(i - 2, i - 1): -1} for i in range(10)
    ]
    assert_equations(model, truth, 0.05)


def test_an_ensemble_is_repeatable_and_reports_its_majority():
    run = lambda seed: slic.discover_ensemble(
        noisy(LV_CLEAN, 0.05),
        LV_TIMES,
        key=jax.random.key(seed),
        members=12,
        library=QUADRATIC,
        progress=False,
    )
    ensemble = run(0)
    np.testing.assert_array_equal(ensemble.members.coefficients, run(0).members.coefficients)
    assert not np.array_equal(ensemble.members.coefficients, run(1).members.coefficients)
    np.testing.assert_array_equal(ensemble.coefficients != 0, ensemble.inclusion > 0.5)
    assert_equations(ensemble.model, LV_TRUTH, 0.02)
    assert 0 < ensemble.members.spread.max() < 0.02


@pytest.mark.slow
def test_a_long_noisy_record_gains_no_terms_from_its_length():
    system = dataclasses.replace(
        systems.lorenz, step=0.01, duration=100, library=slic.Polynomial(3)
    )
    on_attractor = system.solve(np.random.default_rng(0).uniform(5, 15, (24, 3)))[:, -1]
    clean = system.solve(on_attractor)
    x = clean + 5 * np.random.default_rng(1).standard_normal(clean.shape)
    model = slic.discover(x, system.step)
    assert metrics.exact_recovery(model.coefficients, system.coefficients) and model.adequate
