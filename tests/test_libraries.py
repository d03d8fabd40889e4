import jax.numpy as jnp
import numpy as np
import pytest

import slic_jax as slic
from slic_jax._terms.basis import bind
from slic_jax._terms.scope import Scope

SCOPE = Scope(("x", "y"), ("t",))


@pytest.mark.parametrize(
    ("library", "names"),
    [
        (slic.Polynomial(2), "1 x y x**2 x*y y**2"),
        (slic.Polynomial(2, constant=False, of=["y"]), "y y**2"),
        (slic.Polynomial(1, of=["t"]), "1 t"),
        (slic.Fourier(2, of=["x"]), "sin(x) cos(x) sin(2*x) cos(2*x)"),
        (slic.Polynomial(1) + slic.Terms("y*x", "x", "x**-2"), "1 x y x*y 1/x**2"),
        (slic.Polynomial(1, of="x") * slic.Fourier(1, of="y"), "sin(y) cos(y) x*sin(y) x*cos(y)"),
        (slic.Polynomial(1) * slic.Polynomial(1), "1 x y x**2 x*y y**2"),
        (slic.Function("drag", lambda y: y * jnp.abs(y)) * slic.Terms("x"), "x*drag"),
    ],
)
def test_terms_are_spelt_in_order_and_once(library, names):
    assert bind(library, SCOPE).names == tuple(names.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x*y/(1 + 2*x)", lambda x, y, t: x * y / (1 + 2 * x)),
        ("-x**2", lambda x, y, t: -(x**2)),
        ("(-x)**2", lambda x, y, t: x**2),
        ("x - (y - t)", lambda x, y, t: x - y + t),
        ("x/y/t", lambda x, y, t: x / y / t),
        ("x**1.5*exp(-y)", lambda x, y, t: x**1.5 * np.exp(-y)),
        ("(x**y)**t", lambda x, y, t: (x**y) ** t),
        ("cos(2*pi*t)/sqrt(x + y)**3", lambda x, y, t: np.cos(2 * np.pi * t) / (x + y) ** 1.5),
    ],
)
def test_text_and_its_spelling_both_mean_what_they_say(text, expected):
    values = dict(zip("xyt", np.random.default_rng(0).uniform(0.5, 2, (3, 7))))
    basis = bind(slic.Terms(text), SCOPE)
    for each in basis, bind(slic.Terms(*basis.names), SCOPE):
        np.testing.assert_allclose(each.evaluate(values)[0], expected(**values), rtol=1e-12)


def test_names_need_not_be_identifiers():
    basis = bind(slic.Terms("lambda*prey count**2"), Scope(("prey count", "lambda")))
    assert basis.names == ("prey count**2*lambda",)
    assert basis.evaluate({"prey count": 3.0, "lambda": 2.0})[0] == 18


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "only numbers"),
        ("x.real", "only numbers"),
        ("[x][0]", "only numbers"),
        ("open(x)", "not a known function"),
        ("sinn(x)", "Did you mean 'sin'"),
        ("x^2", r"\*\*"),
        ("2x", "not a formula"),
        ("a*x", "neither a variable nor a declared parameter"),
        ("x+" * 200 + "x", "characters"),
    ],
)
def test_anything_but_a_formula_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        bind(slic.Terms(text), SCOPE)


def test_bad_libraries_are_refused_at_once():
    with pytest.raises(ValueError, match="limit is 1,000"):
        bind(slic.Polynomial(10**6), SCOPE)
    with pytest.raises(ValueError, match="'z'"):
        bind(slic.Polynomial(2, of=["z"]), SCOPE)
    with pytest.raises(TypeError, match="whole number"):
        slic.Polynomial(2.5)
    with pytest.raises(TypeError, match="library must be"):
        bind(["x", "y"], SCOPE)
