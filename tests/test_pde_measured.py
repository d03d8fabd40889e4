"""Fields as they are measured. All but the last few share the grid of the other tests."""

import json
import os

import numpy as np
import pytest
import xarray
from scipy.ndimage import gaussian_filter
from test_pde_discovery import BURGERS, T, U, X, burgers, found, noisy, reference

import slic_jax as slic
from slic_jax._pde.holes import boxes
from slic_jax._pde.mending import mend
from slic_jax._pde.reading import read

ROD = np.linspace(0, 1, len(X))


def heat(wave=np.sin, x=ROD, t=T / 2, shift=0.0):
    decay = lambda m: np.exp(-0.05 * (m * np.pi) ** 2 * t[:, None])
    modes = {1 - shift: 1, 2 - shift: 0.5, 3 - shift: 0.7, 5 - shift: 0.4}
    return sum(a * decay(m) * wave(m * np.pi * x) for m, a in modes.items())


def assert_unbiased(models, truth):
    assert all(found(model).keys() == truth.keys() for model in models)
    assert np.mean([model.adequate for model in models]) >= 0.9
    for term, value in truth.items():
        row = models[0].terms.index(term)
        scores = [(m.coefficients[row, 0] - value) / m.standard_errors[row, 0] for m in models]
        assert abs(np.mean(scores)) < 1.2 and 0.4 < np.std(scores) < 1.8


def spoilt(kind, seed):
    random, clean = np.random.default_rng(100 + seed), burgers()
    u, noise = noisy(clean, 0.05, seed), random.normal(size=U.shape)
    match kind:
        case "a fifth missing" | "half missing":
            return np.where(random.random(u.shape) < (0.5 if "half" in kind else 0.2), np.nan, u)
        case "dead columns":
            return np.where(random.random(len(X)) < 0.15, np.nan, u)
        case "blurred":
            noise = gaussian_filter(noise, 1.5)
            return clean + 0.05 * clean.std() * noise / noise.std()
        case "growing":
            return clean * (1 + 0.1 * noise)
        case "counted":
            return random.poisson(200 * (clean + 2)) / 200 - 2
    return u + (random.random(u.shape) < 0.01) * 5 * noise


@pytest.mark.parametrize(
    ("kind", "note"),
    [
        ("a fifth missing", "missing cells were filled"),
        ("half missing", "missing cells were filled"),
        ("dead columns", "missing cells were filled"),
        ("blurred", "The noise is correlated"),
        ("outliers", "Outliers"),
        ("growing", "u_t ="),
        ("counted", "u_t ="),
    ],
)
def test_spoilt_fields_give_the_law_with_honest_errors(kind, note):
    models = [slic.discover_pde(spoilt(kind, seed), T, (X,)) for seed in range(10)]
    assert_unbiased(models, BURGERS)
    assert all(note in str(model) for model in models)


def test_a_missing_term_is_not_taken_for_correlated_noise():
    for u in (burgers(), spoilt("blurred", 0)):
        assert not slic.discover_pde(u, T, (X,), forbid=["(u**2)_x"]).adequate


def test_fronts_and_lone_counts_are_no_outliers():
    front = noisy(np.sign(X - 1 - 2 * T[:, None]), 0.01)
    counts = np.random.default_rng(0).poisson(0.02, U.shape)
    for u in (front, counts, burgers()):
        assert not mend(read(u, T, (X,), None, None).runs, ["u"], (10, 15)).remarks


def test_a_masked_region_is_cut_around():
    u = np.roll(U, 32, axis=1)
    u[:, 56:72] = np.nan
    model = slic.discover_pde(u, T, (X,))
    assert found(model) == pytest.approx(BURGERS, rel=0.1) and model.adequate
    assert "The 2 boxes fitted beside them hold 100% of its values" in model.notes[0]


def test_boxes_in_a_round_dish_and_around_an_obstacle():
    radius = np.hypot(*np.meshgrid(*[np.arange(80) - 39.5] * 2))
    for blocked, share in ((radius > 40, 0.6), (radius < 12, 0.9)):
        blocked, covered = np.broadcast_to(blocked, (12, 80, 80)), np.zeros((12, 80, 80))
        for box in boxes(blocked, (10, 15, 15)):
            covered[box] += 1
        assert covered.max() == 1 and not covered[blocked].any()
        assert covered.sum() > share * np.sum(~blocked)


@pytest.mark.parametrize("level", [0.01, 0.05, 0.2])
def test_heat_between_walls(level):
    models = [slic.discover_pde(noisy(heat(), level, seed), T / 2, (ROD,)) for seed in range(20)]
    assert_unbiased(models, {"u_xx": 0.05})
    assert all(model.boundary == {"u": {"x": ("fixed", "fixed")}} for model in models)


@pytest.mark.parametrize(
    ("x", "u", "words"),
    [
        (ROD, heat() + 2 * ROD, "fixed at both ends of x"),
        (c := (np.arange(128) + 0.5) / 128, heat(np.cos, c), "no flux at both ends of x"),
        (ROD, heat(shift=0.5), "fixed at the low end of x and no flux at the high end"),
    ],
    ids=["fixed", "no flux", "mixed"],
)
def test_a_forecast_keeps_to_the_walls_that_were_read(x, u, words, tmp_path):
    model = slic.discover_pde(noisy(u, 0.01), T / 2, (x,))
    assert f"Boundaries: {words}." in model.notes
    model.save(tmp_path / "rod.json")
    forecast = slic.load(tmp_path / "rod.json").simulate(u[0], T / 2)
    np.testing.assert_allclose(forecast.states, u, atol=0.003 * np.abs(u).max())


def test_rings_are_read_and_never_assumed(tmp_path):
    assert reference().boundary == {"u": {"x": ("periodic", "periodic")}}
    closed = np.linspace(0, 2 * np.pi, len(X))
    u = burgers(x=closed + 1)
    forecast = slic.discover_pde(u, T, (closed,)).simulate(u[0], T)
    np.testing.assert_allclose(forecast.states, u, atol=1e-3)

    window = slic.discover_pde(heat(x=0.1 + 0.6 * ROD), T / 2, (0.6 * ROD,))
    assert "open at both ends of x" in window.notes[-1]
    with pytest.raises(ValueError, match="none is known at an end of x"):
        window.simulate(U[0], T)

    window.save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document | {"boundary": None}))
    with pytest.raises(ValueError, match="none is known at an end of x"):
        slic.load(path).simulate(ROD, T)
    document["boundary"][0][0][0]["kind"] = "sticky"
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="unknown kind"):
        slic.load(path)


def test_a_boundary_can_be_overridden():
    model = slic.discover_pde(noisy(heat(np.cos), 0.01), T / 2, (ROD,))
    forecast = model.simulate(heat()[0], T / 2, boundary={"x": "fixed"})
    np.testing.assert_allclose(forecast.states, heat(), atol=0.005)
    told = slic.discover_pde(U, T, (X,), boundary={"u": ("fixed", "no flux")})
    assert told.boundary == {"u": {"x": ("fixed", "no flux")}}


def test_labelled_axes_are_read_by_name():
    days = np.datetime64("2020-01-01") + np.timedelta64(1, "s") * np.arange(len(T))
    field = xarray.DataArray(U, {"when": days, "depth": X}, name="w")
    model = slic.discover_pde(field.T[::-1])
    expected = {k.replace("u", "w"): v * T[1] for k, v in found(reference()).items()}
    assert found(model) == pytest.approx(expected, rel=1e-6)
    assert model.notes == ("In the equations, x is depth.",)
    with pytest.raises(ValueError, match="no coordinates along 'depth'"):
        slic.discover_pde(field.drop_vars("depth"))
    with pytest.raises(TypeError, match="t is missing"):
        slic.discover_pde(U)


def test_a_dataset_gives_runs_fields_and_inputs():
    u = np.random.default_rng(0).normal(size=(2, 5, 4, 3))
    axes = {"time": np.arange(5.0), "y": np.arange(4.0)[::-1], "x": np.arange(3.0)}
    dims = ("run", "time", "y", "x")
    data = xarray.Dataset({"a": (dims, u), "b": (dims, -u), "K": (("y", "x"), u[0, 0])}, axes)
    given = read(data, None, None, None, {"f": data.time**2})
    assert (given.names, given.inputs, len(given.runs)) == (("a", "b"), ("K", "f"), 2)
    expected = np.broadcast_arrays(u[1], -u[1], u[0, 0], axes["time"][:, None, None] ** 2)
    np.testing.assert_array_equal(given.runs[1].values, np.array(expected)[:, :, ::-1].mT)


def test_labelled_series():
    from slic_jax._data.reading import read

    x, t = np.random.default_rng(0).normal(size=(2, 2, 30)), 0.1 * np.arange(30)
    array = xarray.DataArray(x, {"run": [7, 8], "kind": ["hare", "lynx"], "time": t})
    for labelled in (array, array.to_dataset("kind"), [array[0], array[1]]):
        data = read(labelled, None, None, None, None)
        assert data.names == ("hare", "lynx") and len(data.runs) == 2
        np.testing.assert_array_equal(data.runs[1].values, x[1].T)
        np.testing.assert_allclose(data.runs[1].times, t)


def test_a_given_diffusivity_in_a_channel_with_its_picture():
    """u_t = K(x)∇²u, solved for each cosine in y by a matrix exponential."""
    from scipy.linalg import expm

    from slic_jax import plot

    t, x, y = np.linspace(0, 6, 24), X[::4], np.linspace(0, np.pi, 24)
    k, given = np.fft.fftfreq(32, 1 / 32), 0.03 + 0.02 * np.sin(x)
    bend = np.fft.ifft(-(k**2) * np.fft.fft(np.eye(32))).real
    u = 0
    for m, start in enumerate([np.sin(2 * x), np.cos(3 * x), np.sin(x + 1), np.cos(2 * x) + 0.5]):
        paths = expm(t[:, None, None] * (given[:, None] * (bend - m**2 * np.eye(32)))) @ start
        u = u + paths[..., None] * np.cos(m * y)
    variables = {"u": (("time", "x", "y"), noisy(u, 0.003)), "K": ("x", given)}
    data = xarray.Dataset(variables, {"time": t, "x": x, "y": y}).transpose("time", "y", "x")
    model = slic.discover_pde(data)
    assert found(model) == pytest.approx({"K*u_xx": 1, "(u*K)_yy": 1}, rel=0.01)
    assert model.boundary == {"u": {"x": ("periodic",) * 2, "y": ("no flux",) * 2}}
    panels = [ax.collections[0].get_array() for ax in plot.comparison(model, data, start=u[0])]
    np.testing.assert_allclose(panels[1], u[-1].T, atol=0.01)
    np.testing.assert_allclose(panels[2], data.u[-1] - panels[1])


def test_three_frames_with_holes_are_fitted_by_simulation():
    t = np.array([0, 0.7, 2])
    u = noisy(burgers(t, X[::2] + 1), 0.02)
    u[1:, 5::7] = np.nan
    model = slic.discover_pde(u, t, (X[::2],), boundary="periodic")
    assert found(model) == pytest.approx(BURGERS, rel=0.03) and model.adequate
    assert "fitted by simulation" in model.notes[0]


def test_the_scratch_assay(datasets):
    table = np.loadtxt(
        os.environ["SLIC_JAX_DATA"] + "/scratch_assay.csv", delimiter=",", skiprows=1
    )
    _, t, x, u = table.T.reshape(4, 6, 5, 37)
    library = slic.Polynomial(2) + slic.Terms("u_xx", "(u**2)_xx")
    model = slic.discover_pde(list(u), t[0, :, 0], (x[0, 0],), library=library, boundary="no flux")
    assert len(found(model)) == 3 and found(model)["u"] > 0
    assert any(term.endswith("_xx") and value > 0 for term, value in found(model).items())
    errors = [model.simulate(run[0], t[0, :, 0]).states - run for run in u]
    assert np.sqrt(np.mean(np.square(errors))) < 140
