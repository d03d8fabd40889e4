"""Using a result: simulation, prediction, export and storage."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy
from problems import (
    LV,
    LV_CLEAN,
    LV_TIMES,
    LV_TRUTH,
    QUADRATIC,
    assert_equations,
    fit_lv,
    lotka_volterra,
    noisy,
)

import slic_jax as slic

SAVED = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def model():
    return fit_lv(LV_CLEAN, method="weak")


def declared(equation, **options):
    """A model whose one equation is given."""
    x = np.linspace(1, 2, 20)
    return slic.discover(
        x, 1.0, derivatives=x, known={options.get("names", ["x"])[0]: equation}, **options
    )


def test_printing(model):
    assert str(model) == "x_t = 1.000 x - 0.5000 x*y\ny_t = -0.7500 y + 0.2500 x*y"


def test_simulation_matches_scipy_from_one_start_or_several(model):
    result = model.simulate([[5, 1], [2, 2]], LV_TIMES)
    np.testing.assert_allclose(result.states, [LV_CLEAN, lotka_volterra((2, 2))], rtol=1e-5)
    assert result.ok.all()


def test_a_model_is_a_vector_field_for_diffrax(model):
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(model), diffrax.Tsit5(), 0, 2, 0.02, jnp.array([5.0, 1.0])
    )
    np.testing.assert_allclose(solution.ys[0], LV_CLEAN[100], rtol=1e-6)


def test_a_blow_up_keeps_the_values_before_it():
    t = np.linspace(0, 2, 21)
    result = declared("x**2").simulate(1.0, t)
    assert not result.ok and np.isnan(result.states[11:]).all()
    np.testing.assert_allclose(result.states[:10, 0], 1 / (1 - t[:10]), rtol=1e-6)


def test_inputs_in_every_form():
    model = declared("-0.5*x + 2*u", inputs={"u": np.sin(np.arange(20))})
    t = np.linspace(100, 101, 11)
    ramp = 4 * (t - 102) + 8 * np.exp(-(t - 100) / 2)
    for u in t - 100, lambda s: s - 100, ([90, 110], [-10, 10]), (np.nextafter(t, 0), t - 100):
        np.testing.assert_allclose(model.simulate(0, t, {"u": u}).states[:, 0], ramp, atol=1e-7)
    np.testing.assert_allclose(model.simulate(4, t, {"u": 1}).states, 4)
    for inputs, message in (
        ({"u": ([0, 100.5], [0, 1])}, "covers"),
        ({}, "lacks 'u'"),
        ({"u": [1, 2]}, "11 times"),
    ):
        with pytest.raises(ValueError, match=message):
            model.simulate(0, t, inputs)


def test_prediction_and_held_out_score(model):
    np.testing.assert_allclose(model.predict([[2, 4]]), [[-2, -1]], rtol=1e-6)
    assert model.score(noisy(lotka_volterra((2, 3)), 0.05), 0.02) > 0.99
    assert model.score(LV[::-1], 0.02) < 0


def test_sympy_export_evaluates_like_the_model(model):
    rates = sympy.lambdify(sympy.symbols("x y"), [equation.rhs for equation in model.to_sympy()])
    np.testing.assert_allclose(rates(1.3, 0.7), model.predict([1.3, 0.7]), rtol=1e-13)
    assert [str(equation.lhs) for equation in model.to_sympy()] == ["x_t", "y_t"]


def test_latex_escapes_names(model):
    assert r"x_{t} &= - 0.5 x y + 1.0 x" in model.to_latex()
    name = r"\input{a} 5% $_#"
    latex = declared({name: 2.0}, names=[name]).to_latex()
    assert r"\input" not in latex and r"\backslash input\{a\}\ 5\%\ \$\_\#" in latex
    assert model._repr_latex_().startswith("$$")


def assert_identical(a, b):
    assert type(a) is type(b) and str(a) == str(b)
    assert jax.tree.structure(a) == jax.tree.structure(b)
    jax.tree.map(np.testing.assert_array_equal, a, b)


def test_every_kind_of_model_saves_and_pickles(model, tmp_path):
    for each in (
        model,
        slic.discover_batch(
            np.stack([LV, np.nan * LV]), LV_TIMES, library=QUADRATIC, method="weak"
        ),
        slic.discover_map(LV[:20]),
        slic.discover_function(LV[:20], LV[:20] ** 2),
        slic.sparse_regression(np.tile(LV[:120], 5), LV[:120]),
    ):
        each.save(tmp_path / "model.json")
        assert_identical(slic.load(tmp_path / "model.json"), each)
        assert_identical(pickle.loads(pickle.dumps(each)), each)
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]


def test_a_users_function_must_be_handed_back_in_a_new_process(tmp_path):
    path = tmp_path / "model.json"
    declared({"drag": -2.0}, library=slic.Function("drag", lambda x: x * abs(x))).save(path)
    with pytest.raises(ValueError, match="your own function 'drag'"):
        slic.load(path)
    script = (
        "import sys, slic_jax as s; print(s.load(sys.argv[1], "
        "{'drag': lambda x: x * abs(x)}).predict(-3.0))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "[18.]"
    )


def test_damaged_and_newer_files_are_refused(model, tmp_path):
    path = tmp_path / "model.json"
    model.save(path)
    text = path.read_text()
    for damaged in text[:-40], "", "[]", text.replace('"x_t"', '"z_t"'):
        path.write_text(damaged)
        with pytest.raises(ValueError, match="damaged"):
            slic.load(path)
    path.write_text(json.dumps(json.loads(text) | {"version": 2}))
    with pytest.raises(ValueError, match="version 2, newer"):
        slic.load(path)


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    path.write_text("old")

    def full(_):
        raise OSError("No space left")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError):
        model.save(path)
    assert path.read_text() == "old" and len(list(tmp_path.iterdir())) == 1


def test_version_one_files_still_open():
    ode = slic.load(SAVED / "ode-1.json")
    assert_equations(ode, LV_TRUTH, 0.01)
    np.testing.assert_allclose(ode.simulate([5, 1], LV_TIMES).states, LV_CLEAN, rtol=0.02)
    for path in SAVED.glob("*-1.json"):
        assert str(slic.load(path)) == path.with_suffix(".txt").read_text().rstrip("\n")
