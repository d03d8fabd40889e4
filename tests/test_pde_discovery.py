"""Discovery of PDEs. Most cases use one grid and sixteen terms, to share compiled code."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ive

import slic_jax as slic
from slic_jax.metrics import exact_recovery
from slic_jax.systems import pdes

T, X = np.linspace(0, 2, 100), np.linspace(0, 2 * np.pi, 128, endpoint=False)
BURGERS = {"(u**2)_x": -0.5, "u_xx": 0.1}


def burgers(t=T, x=X, strength=5.0):
    """An exact solution, by the Cole–Hopf transform of exp(strength · cos x)."""
    k = np.arange(1, 40)[:, None, None]
    waves = 2 * ive(k, strength) * np.exp(-0.1 * k**2 * t[:, None])
    heat = ive(0, strength) + np.sum(waves * np.cos(k * x), axis=0)
    return 0.2 * np.sum(k * waves * np.sin(k * x), axis=0) / heat


def noisy(u, level, seed=0):
    return u + level * u.std() * np.random.default_rng(seed).normal(size=u.shape)


def found(model, equation=0):
    column = np.asarray(model.coefficients)[:, equation]
    return {term: value for term, value in zip(model.terms, column) if value}


U = noisy(burgers(), 0.05)


@functools.cache
def reference():
    return slic.discover_pde(U, T, (X,))


def test_clean_data_gives_exact_coefficients():
    model = slic.discover_pde(burgers(), T, (X,))
    assert found(model) == pytest.approx(BURGERS, rel=1e-4)
    assert model.adequate
    assert str(model) == "u_t = -0.5000 (u**2)_x + 0.1000 u_xx"


def test_a_term_on_the_edge_of_detection_is_named_as_a_doubt():
    k = np.arange(1, 7)[:, None, None]

    def verdict(diffusion):
        waves = np.exp(-diffusion * k**2 * T[:, None]) * np.sin(k * (X - T[:, None]) + k**2)
        model = slic.discover_pde(noisy(waves.sum(axis=0), 0.2), T, (X,))
        assert model.adequate and "u_x" in found(model)
        doubted = any(each.added == "u_xx" for each in model.alternatives)
        return 2 if "u_xx" in found(model) else int(doubted)

    verdicts = [verdict(diffusion) for diffusion in np.geomspace(1e-4, 1e-2, 20)]
    assert verdicts == sorted(verdicts) and set(verdicts) == {0, 1, 2}


def test_noise_leaves_no_bias_and_errors_match_the_scatter():
    models = [slic.discover_pde(noisy(burgers(), 0.2, seed), T, (X,)) for seed in range(40)]
    assert all(found(model).keys() == BURGERS.keys() and model.adequate for model in models)
    for term, truth in BURGERS.items():
        row = models[0].terms.index(term)
        values = np.array([model.coefficients[row, 0] for model in models])
        claimed = np.mean([model.standard_errors[row, 0] for model in models])
        assert abs(values.mean() - truth) < 0.6 * values.std()
        assert 0.5 < values.std() / claimed < 1.5


@given(*[st.floats(-6, 6)] * 3, st.floats(-1e3, 1e3))
def test_units_do_not_matter(field, time, length, origin):
    a, b, c = 10.0**field, 10.0**time, 10.0**length
    model = slic.discover_pde(a * U, b * (T + origin), (c * (X - origin),))
    factors = {"(u**2)_x": c / (a * b), "u_xx": c**2 / b}
    expected = {term: value * factors[term] for term, value in found(reference()).items()}
    assert found(model) == pytest.approx(expected, rel=1e-6, abs=0)


def test_rounded_axes_a_step_and_lists_give_the_same_answer():
    model = slic.discover_pde(U.tolist(), T[1], np.round(X, 3))
    assert found(model) == pytest.approx(found(reference()), rel=1e-4)


def test_a_rare_sharp_peak_is_not_smoothed_away():
    """Two solitons meet once, and the cubic term lives on that peak."""
    system = pdes.modified_kdv
    u = system.simulate()
    for seed in range(5):
        model = slic.discover_pde(noisy(u, 0.2, seed), system.t, system.grid)
        assert found(model) == pytest.approx(system.equations[0], rel=0.03)


def test_nothing_to_find():
    noise = np.random.default_rng(1).normal(size=U.shape)
    for u in (noise, 0 * noise, 0 * noise + 3):
        model = slic.discover_pde(u, T, (X,))
        assert found(model) == {}
        assert model.adequate


def test_a_missing_term_is_reported():
    model = slic.discover_pde(U, T, (X,), forbid=["(u**2)_x"])
    assert not model.adequate
    assert any("not adequate" in note for note in model.notes)


def test_prior_knowledge():
    model = slic.discover_pde(U, T, (X,), fix={"u": {"u_xx": 0.1}}, require=["u_x"])
    assert found(model) == pytest.approx(BURGERS | {"u_x": 0}, abs=0.01)
    assert found(model)["u_xx"] == 0.1


def test_uneven_axes():
    t = T + 0.4 * T[1] * np.random.default_rng(3).uniform(-1, 1, len(T)) + T[1]
    x = X + 0.2 * np.sin(X)
    model = slic.discover_pde(noisy(burgers(t, x), 0.02), t, (x,))
    assert found(model) == pytest.approx(BURGERS, rel=0.02)
    assert sum("uneven" in note for note in model.notes) == 2
    with pytest.raises(ValueError, match="simulate needs even steps"):
        model.simulate(U[0], T)


@given(st.permutations(range(3)))
def test_runs_of_any_size_in_any_order(order):
    times = [T, 0.5 * T, T[:60]]
    runs = [noisy(burgers(t, X, 3.0 + i), 0.1, i) for i, t in enumerate(times)]
    model = slic.discover_pde(runs, times, (X,))
    assert found(model) == pytest.approx(BURGERS, rel=0.03)
    order = sorted(order, key=lambda i: i == 2)
    shuffled = slic.discover_pde([runs[i] for i in order], [times[i] for i in order], (X,))
    assert found(shuffled) == pytest.approx(found(model), rel=1e-8)


def heat(modes):
    t, x = np.linspace(0, 1, len(T)), np.linspace(0, 1, len(X))
    decay = lambda m: np.exp(-0.05 * (m * np.pi) ** 2 * t[:, None])
    return noisy(sum(a * decay(m) * np.sin(m * np.pi * x) for m, a in modes.items()), 0.05), t, (x,)


def test_heat():
    u, t, grid = heat({1: 1, 2: 0.6, 3: 0.8, 5: 0.4})
    assert found(slic.discover_pde(u, t, grid)) == pytest.approx({"u_xx": 0.05}, rel=0.02)
    with pytest.raises(ValueError, match="does not match the grid.*swapped"):
        slic.discover_pde(u.T, t, grid)


def test_one_mode_of_heat_makes_twins():
    notes = slic.discover_pde(*heat({1: 1})).notes
    assert sum(note.startswith("u and u_xx are twins") for note in notes) == 1


def test_given_field():
    """Each parcel's mass is conserved, and its path is solved backwards with SciPy."""
    from scipy.integrate import solve_ivp

    velocity = lambda t, x: 1 + 0.3 * np.sin(x) * np.cos(t)
    t = np.linspace(0, 6, 100)[:, None]

    def back(s, state):
        x, now = state.reshape(2, *U.shape)[0], t * (1 - s)
        return np.ravel([-t * velocity(now, x), -t * 0.3 * np.cos(x) * np.cos(now)])

    solution = solve_ivp(back, (0, 1), np.ravel([X + 0 * t, 0 * U]), rtol=1e-9, atol=1e-9)
    origin, growth = solution.y[:, -1].reshape(2, *U.shape)
    rho = np.exp(0.5 * np.cos(origin) + 0.3 * np.sin(2 * origin) + growth)
    library = slic.Derivatives(slic.Polynomial(2), order=2)
    model = slic.discover_pde(
        noisy(rho, 0.05), t, (X,), library=library, names="rho", inputs={"v": velocity(t, X)}
    )
    assert model.equations == ("rho_t",)
    assert found(model) == pytest.approx({"(rho*v)_x": -1}, rel=0.02)
    forecast = model.simulate(rho[0], t[:, 0], inputs={"v": velocity(t, X)})
    np.testing.assert_allclose(forecast.states, rho, atol=0.03)
    with pytest.raises(ValueError, match="hold v, so it must be given in inputs"):
        model.simulate(rho[0], t[:, 0])


def test_second_order_with_damping_in_two_dimensions():
    t, x, y = np.linspace(0, 6, 60), np.linspace(0, 5, 40), np.linspace(0, 3, 32)
    tt, xx, yy = np.ix_(t, x, y)
    frequency = lambda k, m: np.sqrt(k**2 + 0.6 * k * m + 0.5 * m**2 - 0.15**2)
    waves = [(1, 0), (0, 2), (2, 1), (-1, 3), (3, -1), (2, 2)]
    u = np.exp(-0.15 * tt) * sum(np.cos(k * xx + m * yy - frequency(k, m) * tt) for k, m in waves)
    library = slic.Derivatives(slic.Polynomial(2), order=2) + slic.Fourier(1)
    model = slic.discover_pde(noisy(u, 0.1), t, (x, y), library=library, order=2)
    truth = {"u_t": -0.3, "u_xx": 1, "u_xy": 0.6, "u_yy": 0.5}
    assert model.equations == ("u_tt",)
    assert found(model) == pytest.approx(truth, rel=0.03)


def test_complex_field_with_the_weak_method():
    """The exact breather that starts from 2 sech x."""
    t, x = np.linspace(0, 1.5, 150)[:, None], np.linspace(-4, 4, 160)
    above = 4 * np.exp(0.5j * t) * (np.cosh(3 * x) + 3 * np.exp(4j * t) * np.cosh(x))
    psi = above / (np.cosh(4 * x) + 4 * np.cosh(2 * x) + 3 * np.cos(4 * t))
    psi = noisy(psi.real, 0.05) + 1j * noisy(psi.imag, 0.05, seed=1)
    library = slic.Polynomial(3) + slic.Derivatives(slic.Polynomial(1), order=2)
    model = slic.discover_pde(psi, t, (x,), library=library, method="weak")
    for i, truth in enumerate(pdes.nonlinear_schrodinger.equations):
        assert found(model, i) == pytest.approx(truth, rel=0.02)


def test_the_published_pipeline():
    model = slic.discover_pde(U, T, (X,), method="paper")
    assert found(model) == pytest.approx(BURGERS, rel=0.05)


def test_a_threshold_is_in_the_users_units():
    """In millimetres the true coefficients are 0.5 and 10⁵, so this drops only the first."""
    options = {"method": "weak", "forbid": set(reference().terms) - BURGERS.keys()}
    model = slic.discover_pde(1e3 * U, T, (1e3 * X,), search=slic.STLSQ(10.0), **options)
    assert found(model).keys() == {"u_xx"}


def test_a_batch_in_float32_matches_single_calls_and_a_bad_member_fails_alone():
    batch = np.stack([U, U, 1e-4 * U]).astype(np.float32)
    batch[1, 3, 4] = np.nan
    with jax.enable_x64(False):
        models = jax.vmap(lambda u: slic.discover_pde(u, T, (X,)))(batch)
    assert models.coefficients.dtype == jnp.float32
    assert models.ok.tolist() == [True, False, True]
    assert np.isnan(models.coefficients[1]).all()
    np.testing.assert_allclose(models.coefficients[0], reference().coefficients, rtol=1e-3)
    factors = np.where(np.array(models.terms) == "(u**2)_x", 1e4, 1)[:, None]
    np.testing.assert_allclose(
        models.coefficients[2], factors * reference().coefficients, rtol=1e-3
    )


def test_gradients_match_differences():
    row = reference().terms.index("u_xx")
    viscosity = lambda u, step: slic.discover_pde(u, step, (X,)).coefficients[row, 0]
    by_field, by_step = jax.grad(viscosity, (0, 1))(U, T[1])
    change = 1e-7 * np.random.default_rng(4).normal(size=U.shape)
    difference = (viscosity(U + change, T[1]) - viscosity(U - change, T[1])) / 2
    assert float(np.sum(by_field * change)) == pytest.approx(float(difference), rel=1e-3)
    assert float(by_step) == pytest.approx(-found(reference())["u_xx"] / T[1], rel=1e-6)


def test_lowers_for_accelerators_at_full_precision_without_callbacks():
    traced = jax.jit(lambda u: slic.discover_pde(u, T, (X,)).coefficients).trace(np.float32(U))
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
    assert "callback" not in text


def test_published_kuramoto_sivashinsky_with_as_much_noise_as_signal(datasets):
    u, t, grid = datasets.kuramoto_sivashinsky()
    system = pdes.kuramoto_sivashinsky
    for seed in range(5):
        model = slic.discover_pde(noisy(u, 1.0, seed), t, grid, **system.options)
        assert exact_recovery(model.coefficients, system.coefficients)
        np.testing.assert_allclose(model.coefficients, system.coefficients, rtol=0.1)


def with_cells(index, value):
    u = U.copy()
    u[index] = value
    return u


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"t": T[:-1]}, "t has 99 times for 100 samples"),
        ({"grid": (X[::-1],)}, r"grid\[0\] must increase"),
        ({"grid": (X[:-1],)}, "does not match the grid"),
        ({"grid": np.meshgrid(X, X)}, r"grid\[0\] must be a vector"),
        ({"grid": (0.1,)}, r"grid\[0\] must be a vector"),
        ({"u": np.stack([U, U])}, "several runs as a list"),
        ({"u": U[:, :12], "grid": (X[:12],)}, "12 points along x.*order 4 need at least 15"),
        ({"u": U[:5], "t": T[:5], "method": "weak"}, "5 points along t"),
        ({"u": U[:2], "t": T[:2]}, "u has 2 frames, and the least is 3"),
        ({"u": U[:5], "t": T[:5], "grid": (X**1.1,)}, "by simulation.*evenly spaced"),
        ({"t": T + (T > 1)}, "t has a gap before index 50"),
        ({"u": with_cells((3, 4), np.inf)}, r"u\[3, 4\] is inf"),
        ({"u": with_cells(np.s_[:, 10:120], np.nan)}, r"u\[0, 10\] lies in a hole.*10 × 15"),
        ({"u": with_cells(np.arange(100) % 4 > 0, np.nan)}, "75% of the cells are missing"),
        ({"boundary": "noflux"}, "Did you mean 'no flux'"),
        ({"boundary": {"y": "fixed"}}, "'y' is neither an axis nor a field"),
        ({"boundary": ("periodic", "fixed")}, "periodic at both ends"),
        ({"u": [U, U], "t": [T, T, T]}, "t has 3 entries for 2 runs"),
        ({"u": [U, np.stack([U, U], -1)]}, "every run must have the same fields"),
        ({"inputs": {"v": U.T}}, r"inputs\['v'\] has shape \(128, 100\)"),
        ({"names": ["u", "v"]}, "names has 2 entries"),
        ({"names": "x"}, "'x' already stands for a coordinate"),
        ({"library": slic.Terms("(u**2)_y")}, "derivatives may be along x"),
        ({"library": slic.Terms("u_tx", "(u)_tt"), "order": 2}, "u_tt is of as high an order"),
        ({"method": "week"}, "Did you mean 'weak'"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        slic.discover_pde(**{"u": U, "t": T, "grid": (X,)} | changes)
