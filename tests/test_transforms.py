"""jit, vmap, grad, precision and compilation."""

import contextlib
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import LV, LV_CLEAN, LV_TIMES, QUADRATIC, fit_lv, lotka_volterra, noisy

import slic_jax as slic

SHORT_TIMES = 0.1 * np.arange(200)
SHORT = noisy(lotka_volterra(t=SHORT_TIMES), 0.03)


def directional_difference(f, x, direction, step=1e-6):
    return (f(x + step * direction) - f(x - step * direction)) / (2 * step)


def test_vmap_under_jit_matches_single_calls_and_a_bad_member_fails_alone():
    holed = np.where(np.arange(1500)[:, None] % 40 == 3, np.nan, noisy(LV_CLEAN, 0.1))
    infinite = np.where(np.arange(1500)[:, None] == 3, np.inf, LV)
    models = jax.jit(jax.vmap(fit_lv))(np.stack([LV, holed, np.nan * LV, infinite]))
    np.testing.assert_allclose(
        models.coefficients[:2], [fit_lv().coefficients, fit_lv(holed).coefficients], rtol=1e-8
    )
    assert (
        models.ok.tolist() == [True, True, False, False] and np.isnan(models.coefficients[2:]).all()
    )


def test_the_default_methods_gradient_matches_finite_differences():
    total = lambda x: jnp.sum(fit_lv(x).coefficients * jnp.arange(12).reshape(6, 2))
    x = noisy(LV_CLEAN, 0.1)
    direction = np.random.default_rng(1).standard_normal(x.shape)
    expected = directional_difference(total, x, direction)
    assert float(np.vdot(jax.jit(jax.grad(total))(x), direction)) == pytest.approx(
        float(expected), rel=1e-5
    )


@pytest.mark.slow
def test_float32_gives_the_same_terms_and_a_finite_derivative():
    with jax.enable_x64(False):
        x = jnp.asarray(SHORT)
        coefficients = lambda x: fit_lv(x, 0.1).coefficients
        found, slope = jax.jit(lambda x: jax.jvp(coefficients, (x,), (x,)))(x)
    assert found.dtype == slope.dtype == np.float32
    np.testing.assert_allclose(found, fit_lv(SHORT, 0.1).coefficients, rtol=2e-3)
    # Scaling the states leaves linear coefficients alone and divides quadratic ones.
    np.testing.assert_allclose(slope, found * np.array([1, 0, 0, -1, -1, -1])[:, None], atol=5e-3)


@pytest.mark.newest
def test_both_modes_reach_times_and_a_librarys_own_constants():
    def total(operands):
        t, power = operands[:-1], operands[-1]
        library = slic.Polynomial(1) + slic.Function("meet", lambda x, y: x**power * y)
        return fit_lv(SHORT, t, library=library, method="weak").coefficients.sum()

    operands, rng = np.append(SHORT_TIMES, 1.0), np.random.default_rng(0)
    direction = rng.standard_normal(201)
    value_and_slope = jax.jit(lambda at: jax.jvp(total, (at,), (direction,)))
    expected = directional_difference(lambda at: value_and_slope(at)[0], operands, direction, 1e-7)
    assert float(value_and_slope(operands)[1]) == pytest.approx(float(expected), rel=1e-5)
    assert float(np.vdot(jax.grad(total)(operands), direction)) == pytest.approx(
        float(expected), rel=1e-5
    )


def test_both_modes_pass_through_simulation():
    model = fit_lv(method="weak")
    end = lambda start: model.simulate(start, np.linspace(0, 3, 4)).states[-1, 0]
    start, direction = np.array([5.0, 1.0]), np.array([1.0, -2.0])
    expected = directional_difference(end, start, direction, 1e-4)
    assert float(jax.jvp(end, (start,), (direction,))[1]) == pytest.approx(
        float(expected), rel=1e-5
    )
    assert float(jax.grad(end)(start) @ direction) == pytest.approx(float(expected), rel=1e-5)


def test_concrete_input_is_computed_in_float64_even_inside_a_32_bit_jit():
    x = LV_CLEAN + 1e4  # float32 could not tell these columns apart
    with jax.enable_x64(False):
        inside = jax.jit(lambda scale: scale * fit_lv(x, method="weak").coefficients)(1.0)
        beyond_range = fit_lv(1e-45 * LV, method="weak")
    assert inside.dtype == np.float32
    np.testing.assert_allclose(inside, fit_lv(x, method="weak").coefficients, rtol=1e-6)
    assert beyond_range.coefficients[4, 0] == pytest.approx(-0.5e45, rel=0.01)


@contextlib.contextmanager
def traces():
    seen = []

    def listen(event, _, **details):
        if "jaxpr_trace" in event or "backend_compile" in event:
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_similar_record_is_not_traced_again():
    fit_lv()
    with traces() as seen:
        for length in 1400, 1437, 1499:
            slic.discover(3 * LV[:length], 0.5, library=slic.Polynomial(2))
    assert seen == []


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_entry_points_lower_for_accelerators_at_full_precision_without_callbacks(platform):
    def everything(x):
        model = slic.discover(x, LV_TIMES, library=QUADRATIC)
        paper = slic.discover(x, LV_TIMES, library=QUADRATIC, method="paper")
        kernel = slic.discover_kernel(jnp.tile(x[:8], 3), 1.0)
        return model, paper, model.predict(x), slic.sparse_regression(x, x), kernel

    with jax.enable_x64(False):
        text = (
            jax.jit(everything)
            .trace(jnp.asarray(LV))
            .lower(lowering_platforms=(platform,))
            .as_text()
        )
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
    assert "callback" not in text and "f64" not in text


def test_no_lapack_call_is_batched_on_a_cpu():
    """Batched calls wait on XLA's own threads, and a few at once hang the process."""
    lowered = jax.jit(jax.vmap(fit_lv)).trace(np.stack([LV] * 4)).lower(lowering_platforms=("cpu",))
    batch_axes = re.findall(r'lapack_\w+.*num_batch_dims = "(\d)"', lowered.as_text())
    assert set(batch_axes) == {"0"}


def test_importing_is_light_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import slic_jax
assert all(jax.config.values[name] == value for name, value in before.items())
heavy = {"diffrax", "sympy", "optax", "pooch", "matplotlib", "pandas", "slic_jax.systems"}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
