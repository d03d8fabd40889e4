"""Records with known equations, integrated by SciPy so that they are independent of the package."""

import json
import tempfile
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

import slic_jax as slic

QUADRATIC = slic.Polynomial(2)
LV_TRUTH = [{"x": 1.0, "x*y": -0.5}, {"y": -0.75, "x*y": 0.25}]
LV_TIMES = 0.02 * np.arange(1500)
VDP_TIMES = 0.01 * np.arange(2000)


def solve(field, start, t):
    return solve_ivp(
        field, (t[0], t[-1]), start, t_eval=t, method="DOP853", rtol=1e-11, atol=1e-13
    ).y.T


def noisy(x, level=0.01, seed=0):
    return x + level * x.std(axis=0) * np.random.default_rng(seed).standard_normal(x.shape)


def lotka_volterra(start=(5, 1), t=LV_TIMES):
    return solve(
        lambda _, s: [s[0] - 0.5 * s[0] * s[1], -0.75 * s[1] + 0.25 * s[0] * s[1]], start, t
    )


def van_der_pol():
    return solve(lambda _, s: [s[1], 1.5 * (1 - s[0] ** 2) * s[1] - s[0]], (0.5, 0), VDP_TIMES)


LV_CLEAN = lotka_volterra()
LV = noisy(LV_CLEAN)


def fit_lv(x=LV, t=LV_TIMES, **options):
    return slic.discover(x, t, **{"library": QUADRATIC} | options)


def equations(model):
    return [
        {t: float(c) for t, c in zip(model.terms, column) if c}
        for column in np.asarray(model.coefficients).T
    ]


def assert_equations(model, truth, rtol):
    found = equations(model)
    assert [set(each) for each in found] == [set(each) for each in truth], str(model)
    for own, true in zip(found, truth):
        np.testing.assert_allclose([own[term] for term in true], list(true.values()), rtol=rtol)


def mentions(model, *words):
    return any(all(word in note for word in words) for note in model.notes)


def written(coefficients, functions=None, kind="ode", **keys):
    """A model with the given equations, from a file, which costs no fit."""
    document = {
        "format": "slic_jax model",
        "version": 2,
        "kind": kind,
        "names": [left.rsplit("_", 1)[0] for left in coefficients],
        "equations": list(coefficients),
        "terms": list(dict.fromkeys(term for side in coefficients.values() for term in side)),
        "coefficients": coefficients,
    }
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.json")).write_text(json.dumps(document | keys))
        return slic.load(path, functions)
