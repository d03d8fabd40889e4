"""Simulating and evaluating PDEs, against exact solutions, invariants and published data."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from slic_jax import PDEModel, Terms
from slic_jax._pde.discover import scope_of
from slic_jax._select.result import Fit
from slic_jax._terms.basis import bind
from slic_jax.metrics import coefficient_matrix
from slic_jax.systems import pdes

X = np.linspace(0, 2 * np.pi, 64, endpoint=False)
T = np.linspace(0, 1, 6)


def model_of(*equations, x=X, inputs=(), order=1):
    names = ("u", "v")[: len(equations)]
    basis = bind(
        Terms(*(term for e in equations for term in e)), scope_of(names + inputs, 1, order)
    )
    fit = Fit(**dict.fromkeys(Fit._fields)).replace(
        coefficients=jnp.array(coefficient_matrix(equations, basis.names), float),
        parameters=jnp.zeros(0),
    )
    grid, steps = (jnp.array(x),), jnp.array([x[1] - x[0]])
    return PDEModel(fit, basis, names, (), names, order, grid, steps, (len(x),))


def test_a_stiff_forced_equation():
    """An explicit solver would need 10⁸ steps for the sixth derivative."""
    model = model_of({"u_xxxxxx": 1, "f": 1}, inputs=("f",))
    force = lambda t, x: (jnp.cos(t) + 64 * jnp.sin(t)) * jnp.sin(2 * x)
    result = model.simulate(np.cos(X), T, inputs={"f": force})
    exact = np.exp(-T[:, None]) * np.cos(X) + np.sin(T[:, None]) * np.sin(2 * X)
    assert result.ok
    np.testing.assert_allclose(result.states, exact, atol=1e-5)


def test_second_order_with_a_rate():
    model = model_of({"u_xx": 1, "u_txx": 0.1}, order=2)
    wave = np.exp((-0.2 + 1j * np.sqrt(3.96)) * T[:, None] + 2j * X)
    rate = ((-0.2 + 1j * np.sqrt(3.96)) * wave).real
    result = model.simulate(wave[0].real, T, rate=rate[0])
    np.testing.assert_allclose(result.states, wave.real, atol=1e-6)
    side = model.predict(wave.real, rate=rate, periodic=True)
    np.testing.assert_allclose(side, -4 * wave.real - 0.4 * rate, atol=1e-9)
    with pytest.raises(ValueError, match="hold u_t, so it must be given in rate"):
        model.predict(wave.real)


def test_a_complex_soliton_keeps_its_shape():
    x = np.linspace(-20, 20, 192, endpoint=False)
    model = model_of(*pdes.nonlinear_schrodinger.equations, x=x)
    exact = np.exp(0.5j * T[:, None]) / np.cosh(x)
    np.testing.assert_allclose(model.simulate(exact[0], T).states, exact, atol=1e-5)
    np.testing.assert_allclose(model.predict(exact[1]), 0.5j * exact[1], atol=1e-4)


def test_blow_up_is_reported_and_earlier_frames_are_kept():
    result = model_of({"u**2": 1, "u_xx": 1}).simulate(np.ones(64), 1.5 * T)
    assert not result.ok
    np.testing.assert_allclose(result.states[:4, 0], 1 / (1 - 1.5 * T[:4]), rtol=1e-5)
    assert np.isnan(result.states[4:]).all()


def test_a_step_that_ends_a_rounding_error_before_a_frame_is_no_failure():
    x = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    model = model_of(
        {"1": 1, "u": -4, "u**2*v": 1, "u_xx": 0.02}, {"u": 3, "u**2*v": -1, "v_xx": 0.04}, x=x
    )
    start = [1.2 * np.exp(0.3 * pdes.ripples(15, 4, x)), 2.5 + 0.5 * pdes.ripples(16, 4, x)]
    assert model.simulate(np.stack(start, axis=-1), np.linspace(0, 15, 301)).ok


def test_predict_assumes_nothing_of_the_boundaries():
    model = model_of({"u*u_x": -1, "(u**2)_xx": 0.5, "t*x": 2})
    u = np.exp(0.3 * X) * (1 + T[:, None])
    exact = -0.3 * u**2 + 0.18 * u**2 + 2 * X * T[:, None]
    np.testing.assert_allclose(model.predict(u, T), exact, atol=1e-5)
    slope = jax.grad(lambda a: model.predict(a * u[0], 0.0)[10])(1.0)
    assert float(slope) == pytest.approx(2 * exact[0, 10])
    with pytest.raises(ValueError, match="does not match the grid"):
        model.predict(u[:, 1:], T)


@pytest.mark.parametrize(
    ("system", "frames"),
    [
        (pdes.burgers, 101),
        (pdes.kdv, 20),
        (pdes.kuramoto_sivashinsky, 101),
        (pdes.nonlinear_schrodinger, 20),
    ],
    ids=lambda value: getattr(value, "dataset", None),
)
def test_simulators_reproduce_the_published_solutions(datasets, system, frames):
    start = dataclasses.replace(
        system, shape=(frames, *system.shape[1:]), duration=system.t[frames - 1]
    )
    u, t, grid = system.data()
    np.testing.assert_allclose(start.t, t[:frames])
    np.testing.assert_allclose(start.grid, grid, atol=1e-12)
    np.testing.assert_allclose(start.simulate(), u[:frames], atol=2e-4)


def test_sine_gordon_conserves_energy():
    system = dataclasses.replace(pdes.sine_gordon, shape=(201, 140, 48), duration=0.4)
    u = system.simulate()
    waves = np.ix_(*(2 * np.pi * np.fft.fftfreq(len(x), x[1] - x[0]) for x in system.grid))
    slopes = [np.fft.ifft2(1j * k * np.fft.fft2(u)).real for k in waves]
    kinetic = np.gradient(u, system.t, axis=0)[1:-1] ** 2 / 2
    energy = np.mean(kinetic + (sum(s**2 for s in slopes) / 2 + 1 - np.cos(u))[1:-1], axis=(1, 2))
    assert kinetic[-1].mean() > 0.3 * energy[0]
    assert np.ptp(energy) < 2e-4 * energy[0]


def test_reaction_diffusion_carries_its_exact_plane_wave():
    k, m = 0.2 * np.pi, 0.1 * np.pi
    square = 1 - 0.1 * (k**2 + m**2)
    wave = lambda t, x, y: np.sqrt(square) * np.exp(1j * (k * x + m * y - square * t))
    parts = lambda z: [z.real, z.imag]
    system = dataclasses.replace(
        pdes.reaction_diffusion, shape=(5, 16, 16), start=lambda x, y: parts(wave(0, x, y))
    )
    exact = np.stack(parts(wave(*np.ix_(system.t, *system.grid))), axis=-1)
    np.testing.assert_allclose(system.simulate(), exact, atol=1e-5)
