"""Kernel discovery, on data from closed forms and from SciPy."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import slic_jax as slic
from slic_jax.systems import KERNELS

SIZES, FRAMES = 50, 28
ROW, COLUMN = np.indices((SIZES, SIZES)) + 1
DURATIONS = {"constant": 8.0, "brownian": 8.0, "shear": 1.5, "sedimentation": 1.5}


def table(name, df):
    a, b = ROW ** (1 / df), COLUMN ** (1 / df)
    values = {
        "constant": a**0,
        "brownian": (a + b) * (1 / a + 1 / b),
        "shear": (a + b) ** 3,
        "sedimentation": (a + b) ** 2 * np.abs(a**2 - b**2),
    }[name]
    return values / values[0, 1]


def simulate(kernel, t, start=(1.0, 0.3, 0.1)):
    def rates(_, n):
        mergers = kernel * np.outer(n, n) * (ROW + COLUMN <= SIZES)
        made = np.bincount((ROW + COLUMN).ravel(), mergers.ravel())[1 : SIZES + 1]
        return made / 2 - mergers.sum(axis=1)

    n0 = np.pad(start, (0, SIZES - len(start)))
    return solve_ivp(rates, t[[0, -1]], n0, "LSODA", t_eval=t, rtol=1e-9, atol=1e-15).y.T


def noisy(n, level=0.05, seed=0):
    return n * (1 + level * np.random.default_rng(seed).normal(size=n.shape))


@functools.cache
def experiment(name, df=2.0):
    t = np.linspace(0, DURATIONS[name], FRAMES)
    return simulate(table(name, df), t), t


def assert_kernel(model, truth, rtol):
    found = np.asarray(model.kernel(ROW, COLUMN))
    np.testing.assert_array_equal(found, found.T)
    assert found.min() >= 0
    np.testing.assert_allclose(found[:15, :15], truth[:15, :15], rtol=rtol)


@pytest.mark.parametrize(
    ("name", "df"), [("brownian", 1.8), ("shear", 1.7), ("shear", 2.7), ("sedimentation", 2.3)]
)
def test_mechanism_and_fractal_dimension(name, df):
    n, t = experiment(name, df)
    model = slic.discover_kernel(noisy(n), t)
    assert model.chosen == (name,) and model.adequate
    assert f"The mechanism is {name}" in str(model)
    assert abs(model.parameters["df"] - df) < 3 * model.parameter_errors["df"]
    assert model.parameter_errors["df"] < (0.1 if name == "brownian" else 0.01)
    assert_kernel(model, table(name, df), 0.05)


@pytest.mark.parametrize("name", ["brownian", "sedimentation"])
def test_missing_values_and_frames(name):
    n, t = experiment(name, 2.3)
    n = np.where(np.random.default_rng(1).random(n.shape) < 0.2, np.nan, noisy(n))
    n[[0, 9]], n[:, 6] = np.nan, np.nan
    model = slic.discover_kernel(n, t)
    assert model.chosen == (name,) and model.adequate
    assert f"Missing values: {np.isnan(n).sum()}." in model.notes
    assert_kernel(model, table(name, 2.3), 0.05)


@pytest.mark.parametrize(("name", "first"), [("shear", 0), ("sedimentation", 4)])
def test_twelve_bins_of_sizes(name, first):
    """A later first frame has clusters in the wide bins, whose sizes are then unknown."""
    t = np.linspace(0, DURATIONS[name], first + FRAMES)
    edges = np.array([1, 2, 3, 4, 5, 7, 9, 12, 16, 21, 28, 38, 51])
    sums = np.add.reduceat(simulate(table(name, 2.3), t), edges[:-1] - 1, axis=1)
    model = slic.discover_kernel(noisy(sums[first:]), t[first:], bins=edges)
    assert model.chosen == (name,) and model.sizes == SIZES
    assert_kernel(model, table(name, 2.3), 0.1)


def test_exact_data_gives_the_exact_kernel():
    model = slic.discover_kernel(*experiment("sedimentation", 2.3))
    assert model.chosen == ("sedimentation",) and model.adequate
    assert_kernel(model, table("sedimentation", 2.3), 1e-4)


@pytest.mark.parametrize("level", [0, 0.05])
def test_clusters_that_outgrow_the_observed_sizes(level):
    t, size = np.linspace(0, 1500, FRAMES), np.arange(1, SIZES + 1)
    tau = 0.032 * t[:, None] / 2
    model = slic.discover_kernel(noisy(tau ** (size - 1) / (1 + tau) ** (size + 1), level), t)
    assert model.chosen == ("constant",) and model.adequate
    assert model.kernel(3, 7) == pytest.approx(0.032, rel=0.01)
    assert np.isnan(model.parameters["df"])
    assert any("of the mass left" in note for note in model.notes)
    assert any("df is undetermined" in note for note in model.notes)


@pytest.mark.parametrize("name", ["shear", "sedimentation"])
def test_nearly_all_of_the_mass_leaves_within_a_few_frames(name):
    system = dataclasses.replace(KERNELS[name], df=1.6, hidden=100, growth=25.0)
    model = slic.discover_kernel(system.measure(seed=0), system.t)
    assert model.escaped > 0.9 and model.chosen == (name,)
    assert model.parameters["df"] == pytest.approx(1.6, abs=0.03)


def test_a_dimension_beyond_its_bounds_gets_a_note():
    system = dataclasses.replace(KERNELS["shear"], df=3.1)
    model = slic.discover_kernel(system.measure(seed=0), system.t)
    assert any(note.startswith("df lies at one of its bounds") for note in model.notes)


def test_a_mixture_from_monomers():
    truth = table("constant", 2) + 0.3 * table("sedimentation", 2)
    t = np.linspace(0, 3, FRAMES)
    model = slic.discover_kernel(noisy(simulate(truth, t, [1.0])), t)
    assert model.chosen == ("constant", "sedimentation")
    assert_kernel(model, truth, 0.05)


def test_counting_noise_with_empty_bins():
    n, t = experiment("shear")
    counts = np.random.default_rng(0).poisson(5000 * np.maximum(n, 0))
    assert np.mean(counts == 0) > 0.2
    model = slic.discover_kernel(counts, t)
    assert model.chosen == ("shear",) and model.adequate
    assert_kernel(model, table("shear", 2) / 5000, 0.1)


def test_too_little_data_to_tell_brownian_from_constant_gets_a_note():
    t = np.linspace(0, 0.3, FRAMES)
    counts = np.random.default_rng(1).poisson(500 * simulate(table("brownian", 2.5), t).clip(0))
    model = slic.discover_kernel(counts, t)
    assert model.chosen == ("constant",)
    assert ("brownian",) in [alternative.terms for alternative in model.alternatives]
    assert any("does not rule out a brownian kernel" in note for note in model.notes)


def test_a_kernel_outside_the_library_is_not_adequate():
    t = np.linspace(0, 4, FRAMES)
    even = (ROW + COLUMN) % 2 == 0
    assert not slic.discover_kernel(noisy(simulate(1 + 2 * even, t), 0.01), t).adequate


@settings(max_examples=4)
@given(st.integers(-15, 15), st.integers(-6, 6))
def test_units_do_not_matter(amount, time):
    n, t = experiment("shear")
    base = slic.discover_kernel(noisy(n), t)
    scaled = slic.discover_kernel(10.0**amount * noisy(n), 10.0**time * t)
    np.testing.assert_allclose(
        scaled.coefficients * 10.0 ** (amount + time), base.coefficients, 1e-5
    )


@pytest.mark.slow
def test_runs_of_any_length_order_and_timing():
    truth = table("brownian", 1.9)
    times = [np.append(0, np.geomspace(0.1, 10, 14)), np.array([0, 3, 4, 9, 20, 22, 40.0])]
    runs = [noisy(simulate(truth, t, [c]), 0.02, 1) for t, c in zip(times, (1.0, 0.2))]
    forward, backward = (slic.discover_kernel(runs[::s], times[::s]) for s in (1, -1))
    assert forward.chosen == ("brownian",)
    assert_kernel(forward, truth, 0.03)
    np.testing.assert_allclose(backward.coefficients, forward.coefficients, rtol=1e-4)


@pytest.mark.slow
def test_a_float32_batch_matches_single_calls_and_a_bad_member_fails_alone():
    n, t = experiment("shear")
    members = np.stack([noisy(n), np.where(ROW[:FRAMES] == 3, np.nan, n), noisy(n, seed=1)])
    discover = jax.jit(jax.vmap(lambda n: slic.discover_kernel(1e15 * n, t)))
    batch = discover(members.astype(np.float32))
    assert list(batch.ok) == [True, False, True] and np.isnan(batch.coefficients[1]).all()
    for i in (0, 2):
        single = slic.discover_kernel(1e15 * members[i], t)
        np.testing.assert_allclose(batch.coefficients[i], single.coefficients, rtol=3e-3)


def test_the_derivative_matches_finite_differences():
    n, t = experiment("shear")

    def summary(step):
        model = slic.discover_kernel(noisy(n) + step * noisy(n, 1, 1), t + step * t**2)
        return jnp.log(model.kernel(2, 5)) + model.parameters["df"]

    expected = (summary(1e-5) - summary(-1e-5)) / 2e-5
    found = jax.jit(jax.jacfwd(summary))(0.0)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_prediction_and_export():
    model = slic.discover_kernel(*experiment("brownian", 1.8))
    t, n0 = np.linspace(0, 8, 5), np.pad([0.25], (0, SIZES - 1))
    expected = simulate(table("brownian", 1.8), t, [0.25])
    np.testing.assert_allclose(model.simulate(n0, t).states, expected, atol=1e-6)
    formula = model.to_sympy()[0].rhs
    assert float(formula.subs({"i": 2, "j": 9})) == pytest.approx(float(model.kernel(2, 9)))


@pytest.mark.parametrize(
    ("method", "name"),
    [("weak", "shear"), pytest.param("paper", "constant", marks=pytest.mark.slow)],
)
def test_the_other_methods(method, name):
    n, t = experiment(name)
    model = slic.discover_kernel(noisy(n, 0.02), t, method=method)
    assert model.chosen == (name,)
    assert_kernel(model, table(name, 2), 0.05)


@pytest.mark.parametrize("name", DURATIONS)
def test_a_table_with_unknown_rates(name):
    truth = table(name, 2.4)
    model = slic.regress_kernel(np.where(ROW + COLUMN <= SIZES, noisy(truth), np.nan))
    assert model.chosen == (name,) and model.adequate
    assert_kernel(model, truth, 0.02)


def test_a_kernel_is_not_negative_where_a_table_is_unknown():
    falling = 1 - 0.2 * np.abs(ROW**0.5 - COLUMN**0.5)
    model = slic.regress_kernel(np.where(ROW + COLUMN <= 20, falling, np.nan))
    formula = model.to_sympy()[0].rhs
    assert falling[0, -1] < 0 <= formula.subs({"i": 1, "j": SIZES})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fractal_dimension": (3, 1.5)}, "fractal_dimension.*order"),
        ({"n": np.ones((2, 9))}, "n has too few frames"),
        ({"n": np.ones(9)}, r"shape \(time, sizes\)"),
        ({"n": -np.ones((5, 9))}, "negative"),
        ({"n": np.zeros((5, 9))}, "zero throughout"),
        ({"n": np.full((5, 9), np.inf)}, "not finite"),
        ({"n": np.full((5, 9), np.nan)}, "0 frames that are not all NaN"),
        ({"bins": np.arange(1, 10)}, "10 edges for the 9 columns"),
        ({"bins": np.arange(2, 12)}, "from an edge of at most 1"),
        ({"bins": np.geomspace(1, 12, 10)}, "bin 1 holds no whole size"),
        ({"bins": np.arange(1, 11), "method": "weak"}, "bins needs method"),
        ({"n": [np.ones((5, 9)), np.ones((5, 8))]}, r"n\[1\] has 8 sizes"),
        ({"n": np.ones((5000, 50))}, "limit"),
        ({"t": [0, 1, 2]}, "3 times for 5"),
        ({"library": slic.Terms("(i*j)**w")}, "'w' is neither"),
        ({"library": slic.Terms("(i*j)**w", parameters={"w": (0, 1)})}, "only unknown constant"),
        ({"method": "papre"}, "Did you mean 'paper'"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        slic.discover_kernel(**({"n": np.ones((5, 9)), "t": 1.0} | changes))
