"""The examples find what is true, and the code in the README and the docs runs."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from problems import LV_TRUTH, assert_equations, equations

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]
SLOW = """fish_school influenza kepler kinetics motor noise_study pde_kuramoto_sivashinsky planets
predator_prey rosenzweig_macarthur"""
EXAMPLES = [
    pytest.param(path, marks=[pytest.mark.slow] * (path.stem in SLOW.split()))
    for path in sorted(ROOT.glob("examples/*.py"))
]


def printed(text, left):
    """The terms of the first equation for `left` in the text."""
    right = re.search(rf"(?m)^{left} = (.*)", text)[1].replace("- ", "-").replace("+ ", "")
    return {term: float(value) for value, term in re.findall(r"(-?\d\S*) (\S+)", right)}


def numbers(pattern, text):
    return np.array(re.findall(pattern, text), float)


def aggregation(run, out):
    assert_equations(run.model, [{"constant": 0.032}], 0.02)
    # Under a constant kernel the mean size is 1 + K·n₀·t / 2.
    expected = 1 + 0.032 * run.t[-1] / (2 * np.array([1, 2, 4]))
    np.testing.assert_allclose(numbers(r"final mean size ([\d.]+)", out), expected, rtol=0.02)


def calibrate_sensor(run, out):
    assert run.saturation == pytest.approx(0.15, abs=0.002)
    learnt = out.split("Learnt")[1]
    for left, truth in zip(("x_t", "y_t"), LV_TRUTH):
        assert printed(learnt, left) == pytest.approx(truth, rel=0.02)


def fish_school(run, out):
    for left, own in ("x_t", "x"), ("y_t", "y"):
        assert printed(out, left)[own] < 0
    resting, polarised = run.model.diffusion([[0, 0], [0.9, 0]]).mean(axis=1)
    assert polarised < resting / 2 and run.simulated == pytest.approx(run.measured, abs=0.05)


def influenza(run, out):
    rates = {name: float(value) for name, value in run.model.parameters.items()}
    assert rates == pytest.approx({"b": 1.67, "g": 0.44}, rel=0.03)
    assert np.count_nonzero(run.free.coefficients) <= 4 and numbers(r"RMSE: (\S+)", out) < 18


def kinetics(run, out):
    assert run.squares < 30 and np.abs(run.model.coefficients.sum(axis=1)).max() < 1e-10


def motor(run, out):
    found = -run.mass * np.array([-1, run.found["x_t"], run.found["sign(x_t)"]])
    np.testing.assert_allclose(found, [95.11, 203.5, 20.39], rtol=0.05)


def kepler(run, out):
    truth = [{"rho": 1}, {"1/r**2": -1, "1/r**3": 1}, {"1/r**2": 1}]
    assert_equations(run.models["The same, from three orbits"], truth, 1e-3)


def lynx_hare(run, out):
    first, second = out.split("The default:")[1:]
    hare, lynx = printed(first, "hare_t"), printed(first, "lynx_t")
    assert hare["hare"] > 0 > hare["hare*lynx"] and lynx["lynx"] < 0 < lynx["hare*lynx"]
    # Small cycles last 2π / √(αγ), and the pelts peak about every ten years.
    assert 2 * np.pi / np.sqrt(-hare["hare"] * lynx["lynx"]) == pytest.approx(10, rel=0.2)
    assert "lynx_t is not adequate" in second


def noise_study(run, out):
    assert_equations(run.model, [{"x": 1, "x*y": -0.05}, {"y": -1, "x*y": 0.05}], 0.05)
    for method, least in ("auto", 0.8), ("paper", 0.6):
        shares = re.search(method + r" \{'slic': \[(.*?)\]", out)[1].split(",")
        assert len(shares) == 4 and min(map(float, shares)) >= least


def pde_kuramoto_sivashinsky(run, out):
    assert_equations(run.model, [{"(u**2)_x": -0.5, "u_xx": -1, "u_xxxx": -1}], 0.1)
    assert np.std(run.forecast) == pytest.approx(np.std(run.clean), rel=0.15)


def pde_spiral(run, out):
    u = {"u": 1, "u**3": -1, "u**2*v": 1, "u*v**2": -1, "v**3": 1, "u_xx": 0.1, "u_yy": 0.1}
    v = {"v": 1, "u**3": -1, "u**2*v": -1, "u*v**2": -1, "v**3": -1, "v_xx": 0.1, "v_yy": 0.1}
    assert_equations(run.model, [u, v], 0.05)


def pendulum(run, out):
    (found,) = equations(run.model)
    assert found["sin(x)"] == pytest.approx(64.22, rel=0.01)
    assert found["x_t"] == pytest.approx(-0.067, rel=0.25)


def planets(run, out):
    for title, gravity in ("AU and years", 4 * np.pi**2), ("The same in metres", 1.327e20):
        for planet in "AB":
            found = printed(out.split(title)[1], f"rho{planet}_t")
            assert set(found) == {f"1/r{planet}**2", f"1/r{planet}**3"}
            assert found[f"1/r{planet}**2"] == pytest.approx(-gravity, rel=2e-3)


def predator_prey(run, out):
    assert printed(out, "x_t") == pytest.approx({"x": 2 / 3, "x*y": -4 / 3}, rel=2e-3)
    assert printed(out, "y_t") == pytest.approx({"y": -1, "x*y": 1}, rel=2e-3)
    plain, default = numbers(r"right terms in (\d+)%", out)
    assert plain < 60 and default >= 85


def quickstart(run, out):
    truth = [{"x": -10, "y": 10}, {"x": 28, "y": -1, "x*z": -1}, {"z": -8 / 3, "x*y": 1}]
    assert_equations(run.model, truth, 0.1)


def rosenzweig_macarthur(run, out):
    assert numbers(r"\na = ([\d.]+)", out) == pytest.approx([0.6], abs=0.03)
    prey = printed(out.split("With a rational term")[1], "x_t")
    assert prey["x*y/(1"] == pytest.approx(-0.75, rel=0.05)


def sloshing(run, out):
    for terms in run.terms.values():
        assert terms["x"] == pytest.approx(run.PAPER["x"], rel=0.01)
    assert run.terms["default"]["x_t"] == pytest.approx(run.PAPER["x_t"], rel=0.15)
    assert run.terms["default"]["x**3"] > 0
    # Against the measured response to a drive, where the paper's own model has 3.1% and 4.9°.
    amplitude, phase = run.median_errors(run.terms["default"])
    assert amplitude < 6 and phase < 6


@pytest.fixture(autouse=True)
def like_a_new_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example"])
    plt.switch_backend("Agg")
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)
    plt.close("all")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, request, capsys, tmp_path):
    if "datasets" in path.read_text():
        request.getfixturevalue("datasets")
    run = SimpleNamespace(**runpy.run_path(str(path), run_name="__main__"))
    out, err = capsys.readouterr()
    globals()[path.stem](run, out)
    assert "fit/s" not in err and "s/fit" not in err
    assert "savefig" not in path.read_text() or list(tmp_path.glob("*.png"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, request, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "datasets" in code:
        request.getfixturevalue("datasets")
    (script := tmp_path / "page.py").write_text(code)
    assert "slic" in runpy.run_path(str(script))
