"""Using a result: simulation, prediction, compilation and export."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sympy
from problems import (
    LV,
    LV_CLEAN,
    LV_TIMES,
    fit_lv,
    lotka_volterra,
    noisy,
    written,
)

import slic_jax as slic


@pytest.fixture(scope="module")
def model():
    return fit_lv(LV_CLEAN, method="weak")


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
    latex = written({f"{name}_t": {f"`{name}`": 2.0}}).to_latex()
    assert r"\input" not in latex and r"\backslash input\{a\}\ 5\%\ \$\_\#" in latex
    assert model._repr_latex_().startswith("$$")


def test_a_fresh_model_saves_exactly(model, tmp_path):
    model.save(tmp_path / "model.json")
    same = slic.load(tmp_path / "model.json")
    assert jax.tree.structure(same) == jax.tree.structure(model)
    jax.tree.map(np.testing.assert_array_equal, same, model)


def test_a_model_and_its_methods_can_be_jitted():
    slow, fast = (written({"x_t": {"x": -rate}}) for rate in (1, 2))
    x, t = np.array([3.0]), np.linspace(0, 1, 3)
    both = lambda x: [jax.jit(each.predict)(x) for each in (slow, fast, slow)]
    np.testing.assert_allclose([both(x), jax.jit(both)(x)], [[[-3], [-6], [-3]]] * 2)
    field = jax.jit(fast)
    np.testing.assert_allclose(jax.jit(lambda x: field(0.0, x) + jax.jit(fast)(0.0, x))(x), [-12])
    np.testing.assert_allclose(jax.jit(slow.simulate)(x, t).states[:, 0], 3 * np.exp(-t), 1e-7)
    halving = written({"x_next": {"x": 0.5}}, kind="map")
    np.testing.assert_allclose(jax.jit(halving.simulate)(x, np.arange(2)).states, [[3], [1.5]])
    with pytest.raises(TypeError, match="static_argnums=1"):
        jax.jit(halving.simulate)(x, 2)


def test_prediction_aligns_a_series_with_the_frame():
    model = written({"x_t": {"x": 1, "u": 10}}, inputs=["u"])
    frame, u = pd.DataFrame({"x": [1.0, 2.0]}), pd.Series([4.0, 3.0], [1, 0])
    np.testing.assert_allclose(model.predict(frame, inputs={"u": u}), [[31], [42]])


@pytest.mark.parametrize("name", ["gamma", "sin", "Abs", "asin", "x", "my drag"])
def test_a_users_function_stays_the_users_in_sympy(name):
    model = written({"x_t": {f"`{name}`(x)": 2, "sin(x)": 1}}, {name: lambda x: x**2 + 1})
    right, x = model.to_sympy()[0].rhs, sympy.Symbol("x")
    assert float(right.subs(x, 3)) == pytest.approx(20 + np.sin(3))
    if name in ("gamma", "Abs", "asin"):
        assert sympy.lambdify(x, right)(3.0) == pytest.approx(20 + np.sin(3))
    assert r"\mathrm{" in model.to_latex()


def test_fields_are_sympy_functions_of_their_axes():
    right = {"(u**2)_x": -0.5, "u_xx": 0.25, "v*u_x": 2, "u_t": 3}
    model = written({"u_tt": right}, kind="pde", order=2, inputs=["v"], grid=[[0, 1]], steps=[1])
    (equation,), (t, x) = model.to_sympy(), sympy.symbols("t x")
    u, v = (sympy.Function(name)(t, x) for name in "uv")
    expected = (2 * v - u) * u.diff(x) + u.diff(x, 2) / 4 + 3 * u.diff(t)
    assert equation.lhs == u.diff(t, 2) and sympy.expand(equation.rhs.doit() - expected) == 0
    assert r"0.25 u_{xx}" in model.to_latex() and r"\left(u^{2}\right)_{x}" in model.to_latex()
