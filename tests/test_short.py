"""Short records, hidden states, and what the user knows of a flow."""

import os

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import slic_jax as slic

T = np.linspace(0, 12, 20)
QUADRATIC = slic.Polynomial(2)


def solved(rates, start, t):
    return solve_ivp(
        lambda _, s: rates(*s), t[[0, -1]], start, t_eval=t, rtol=1e-10, atol=1e-12
    ).y.T


def noisy(x, level, seed=0):
    return x + level * x.std(axis=0) * np.random.default_rng(seed).standard_normal(x.shape)


def terms(model):
    return [{model.terms[i] for i in np.flatnonzero(own)} for own in model.coefficients.T]


def predation(x, y):
    return [x - x * y / 2, x * y / 4 - 0.75 * y]


def epidemic(s, i, b=1.5, g=0.4):
    return [-b * s * i, b * s * i - g * i]


def test_twenty_samples_give_the_law_and_its_errors():
    model = slic.discover(noisy(solved(predation, [5, 1], T), 0.03), T, library=QUADRATIC)
    assert terms(model) == [{"x", "x*y"}, {"y", "x*y"}] and model.adequate
    chosen = model.coefficients != 0
    misses = (
        model.coefficients[chosen] - np.array([1, -0.75, -0.5, 0.25])
    ) / model.standard_errors[chosen]
    assert np.abs(misses).max() < 3 and model.standard_errors.max() < 0.03


def test_channels_that_were_measured_at_different_times():
    t = np.sort(np.random.default_rng(1).uniform(0, 7, 22))
    x = noisy(solved(lambda a, b: [-a, a - 0.4 * b], [1, 0], t), 0.01)
    x[::2, 0] = x[1::2, 1] = np.nan
    assert terms(slic.discover(x, t, library=QUADRATIC)) == [{"x"}, {"x", "y"}]


def test_a_record_that_cannot_decide_names_the_rival():
    t = np.linspace(0, 1, 6)
    model = slic.discover(
        noisy(solved(lambda x, y: [-x / 5, y / 5], [1, 1], t), 0.1), t, library=QUADRATIC
    )
    assert model.alternatives and "does not rule out" in " ".join(model.notes)


@given(st.floats(-6, 6), st.floats(-6, 6), st.floats(-6, 6))
def test_units_play_no_part(first, second, time):
    x, units = noisy(solved(predation, [5, 1], T), 0.03), 10.0 ** np.array([first, second])
    plain = slic.discover(x, T, library=QUADRATIC)
    scaled = slic.discover(x * units, T * 10.0**time, library=QUADRATIC)
    np.testing.assert_allclose(
        scaled.predict(x * units) * 10.0**time / units, plain.predict(x), 1e-3, 1e-3
    )


def test_constraints_hold_exactly_and_false_ones_get_a_note():
    x = solved(epidemic, [0.98, 0.02], T)
    x = np.column_stack([x, 1 - x.sum(axis=1)])
    known = {
        "names": list("SIR"),
        "library": QUADRATIC,
        "conserved": ["S + I + R"],
        "nonnegative": True,
    }
    model = slic.discover(noisy(x, 0.02), T, **known)
    assert terms(model) == [{"S*I"}, {"I", "S*I"}, {"I"}]
    np.testing.assert_array_equal(model.coefficients.sum(axis=1), 0)
    infection = model.standard_errors[model.terms.index("S*I")]
    assert infection[0] == infection[1] > 0 and "contradicts" not in " ".join(model.notes)

    wrong = slic.discover(noisy(x, 0.02) * [1, 1, -1], T, initial={"S": 0.5}, **known)
    for word in ("nonnegative", "conserved", "initial"):
        assert f"The data contradicts {word}" in " ".join(wrong.notes)
    assert (wrong.predict(np.random.default_rng(0).random((9, 3)) * [1, 1, 0])[:, 2] >= 0).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"known": {"x": "-y"}, "nonnegative": True}, "would fall where it is zero"),
        ({"known": {"x": "-x", "y": "2*x"}, "conserved": ["x + y"]}, "changes the sum"),
        ({"conserved": ["x*y"]}, "weighted sum"),
        ({"initial": {"x": -1}, "nonnegative": True}, "contradicts nonnegative"),
        ({"initial": {"q": 1}}, "not a state"),
        ({"hidden": ["x"]}, "is measured"),
        ({"hidden": 9}, "at most 3"),
        ({"hidden": 1, "method": "weak"}, 'need method="auto"'),
        ({"hidden": 1, "library": slic.Terms("x", "y")}, "act on a measured state"),
        ({"known": {"x": "-x"}, "parameters": {"b": (0, 1)}}, "no term uses it"),
    ],
)
def test_knowledge_that_cannot_hold_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        slic.discover(solved(predation, [5, 1], T), T, **options)


def test_a_known_law_with_a_hidden_state_is_scipys_fit_with_its_gradient(tmp_path):
    truth = solved(epidemic, [0.98, 0.02], T)
    sick = noisy(truth[:, 1], 0.03)
    options = {
        "names": ["I"], "hidden": ["S"], "initial": {"S": 0.98},
        "known": {"S": "-b*S*I", "I": "b*S*I - g*I"}, "parameters": {"b": (0, 9), "g": (0, 9)},
    }  # fmt: skip
    slic.discover(sick, T, **options).save(tmp_path / "model.json")
    model = slic.load(tmp_path / "model.json")
    residual = lambda p: solved(lambda s, i: epidemic(s, i, *p[:2]), [0.98, p[2]], T)[:, 1] - sick
    best = least_squares(residual, [1.5, 0.4, 0.02], diff_step=1e-5)
    inverse = np.linalg.pinv(best.jac)
    errors = np.linalg.norm(inverse, axis=1) * np.sqrt(2 * best.cost / (len(T) - 3))
    np.testing.assert_allclose(model.fit.parameters, best.x[:2], rtol=2e-3)
    # Student's t for 17 degrees of freedom is 1.077 times the normal's.
    np.testing.assert_allclose(model.fit.parameter_errors, 1.077 * errors[:2], rtol=0.05)

    found = model.estimate(sick, T)
    assert (
        model.hidden == ("S",) and np.abs((found.states - truth[:, ::-1]) / found.errors).max() < 5
    )
    slope = jax.jit(jax.grad(lambda x: slic.discover(x, T, **options).parameters["b"]))(sick)
    np.testing.assert_allclose(slope, inverse[0], atol=0.1 * np.abs(inverse[0]).max())


def test_predators_are_found_from_their_prey():
    t = np.linspace(0, 30, 1000)
    prey = noisy(solved(predation, [5, 1], t)[:, 0], 0.02)
    model = slic.discover(np.column_stack([prey, np.nan * prey]), t, library=QUADRATIC)
    assert terms(model) == [{"x", "x*y"}, {"y", "x*y"}] and model.hidden == ("y",)
    # The scale makes the predators' toll on the prey one.
    np.testing.assert_allclose(
        model.coefficients[model.coefficients != 0], [1, -0.75, 1, 0.25], 0.02
    )
    assert "scale of y" in " ".join(model.notes)
    assert "hidden=1" in " ".join(slic.discover(prey, t, library=QUADRATIC).notes)


def test_pinenes_textbook_network_has_the_published_optimum(datasets):
    table = np.loadtxt(f"{os.environ['SLIC_JAX_DATA']}/pinene.csv", delimiter=",", skiprows=1)
    t, x = table[:, 0], table[:, 1:]
    network = {
        "A": "-(k1 + k2)*A", "B": "k1*A", "C": "k2*A - (k3 + k4)*C + k5*E", "D": "k3*C",
        "E": "k4*C - k5*E",
    }  # fmt: skip
    rates = {f"k{i}": (0, 1) for i in range(1, 6)}
    start = dict(zip(network, x[0]))
    model = slic.discover(x, t, names=list(network), known=network, parameters=rates, initial=start)
    assert np.sum((x - np.asarray(model.simulate(x[0], t).states)) ** 2) == pytest.approx(
        19.872, abs=0.01
    )
