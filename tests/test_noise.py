"""Systems that noise drives: the law of the noise, random paths, and the states behind a record."""

import jax
import numpy as np
import pytest
from matplotlib import pyplot as plt

import slic_jax as slic
from slic_jax import plot

STEP = 0.1


def euler(drift, diffusion, samples=3000, substeps=20):
    h, x, path = STEP / substeps, 1.0, []
    for kick in np.sqrt(h) * np.random.default_rng(0).standard_normal(samples * substeps):
        path.append(x)
        x += h * drift(x) + diffusion(x) * kick
    return np.array(path[::substeps])


@pytest.fixture(scope="module")
def growth():
    """dx = (1 − x) dt + 0.4 x dW, whose stationary mean is 1 and variance 0.16 / 1.84."""
    truth = euler(lambda x: 1 - x, lambda x: 0.4 * x)
    x = truth + 0.05 * np.random.default_rng(1).standard_normal(len(truth))
    return slic.discover(x, STEP, library=slic.Polynomial(2)), x, truth


def test_noise_that_grows_with_the_state_is_a_sparse_law(growth, tmp_path):
    model = growth[0]
    model.save(tmp_path / "model.json")
    assert str(slic.load(tmp_path / "model.json")) == str(model)
    np.testing.assert_allclose(model.coefficients.ravel(), [1, -1, 0], rtol=0.2)
    np.testing.assert_allclose(model.diffusion([0.5, 2.0]).ravel(), [0.2, 0.8], rtol=0.1)
    np.testing.assert_allclose(model.noise.measurement, 0.05, rtol=0.15)
    assert str(model).splitlines()[1].endswith(" x**2") and model.adequate


def test_random_paths_have_the_moments_of_itos_equation(growth):
    model, t = growth[0], np.linspace(0, 60, 61)
    (a, b, _), g = np.ravel(model.coefficients), float(model.diffusion(1.0)[0])
    paths = model.simulate(np.ones((400, 1)), t, key=jax.random.key(0))
    assert paths.ok.all() and np.unique(paths.states[:, -1]).size == 400
    late = np.asarray(paths.states[:, 10:])
    assert late.mean() == pytest.approx(-a / b, rel=0.01)
    assert late.var() == pytest.approx((a / b * g) ** 2 / (-2 * b - g**2), rel=0.07)
    with pytest.raises(TypeError, match="one JAX key"):
        model.simulate(1.0, t, key=0)


def test_estimates_beat_the_readings_and_know_their_errors(growth):
    model, x, truth = growth
    found = jax.tree.map(np.asarray, model.estimate(x, STEP))
    misses = found.states[:, 0] - truth
    assert misses.std() < 0.047 and np.std(misses / found.errors[:, 0]) == pytest.approx(
        1, abs=0.15
    )
    band = plot.states(model, x, STEP).collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() > found.states.max()
    assert np.mean(plot.spectrum(model, x, STEP).lines[0].get_ydata()) == pytest.approx(1, abs=0.15)
    plt.close("all")


def test_the_front_runs_from_sparse_to_rich(growth):
    model = growth[0]
    assert [np.count_nonzero(each.coefficients) for each in model.front] == [0, 1, 2, 3]
    empty, single, own, rich = (each.held_out_error for each in model.front)
    assert model.front[2] is model and own < min(empty, single) - 0.01 and abs(rich - own) < 0.002
    assert not model.front[1].adequate and len(plot.front(model).lines[0].get_xdata()) == 4
    plt.close("all")


def test_each_replicate_may_have_an_input_of_its_own():
    t, frequencies = np.linspace(0, 30, 1500), np.array([[1.0], [2.0], [3.0]])
    # x' = −x + u is solved by x = sin(ωt) + sin(ωt / 3) for this u.
    xs = np.sin(frequencies * t) + np.sin(frequencies * t / 3)
    us = xs + frequencies * (np.cos(frequencies * t) + np.cos(frequencies * t / 3) / 3)
    options = {"library": slic.Polynomial(1), "method": "weak"}
    for given, inputs in [(xs, us), (list(xs), list(us))]:
        batch = slic.discover_batch(given, t, inputs={"u": inputs}, **options)
        np.testing.assert_allclose(batch.coefficients[..., 0], [[0, -1, 1]] * 3, atol=1e-3)
