"""PDEs with known equations: the five of the SLIC paper on its grids, and some others."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._pde.boundary import PERIODIC, everywhere
from .._pde.discover import scope_of
from .._pde.right_side import Equations
from .._pde.simulation import evolve
from .._runtime.precision import precision_for
from .._terms.basis import Basis, bind
from .._terms.derivatives import Derivatives
from .._terms.library import Fourier, Library, Polynomial, Terms
from ..metrics import coefficient_matrix


@dataclasses.dataclass(frozen=True)
class PDESystem:
    """Known equations on a periodic box. Vary any field with `dataclasses.replace`."""

    names: tuple[str, ...]
    equations: tuple[Mapping[str, float], ...]
    """The right side of each equation, as {term: coefficient}."""
    start: Callable[..., Any]
    """From the coordinates to the first frame of each field. For order 2 they start at rest."""
    box: tuple[tuple[float, float], ...]
    """The ends of each space axis. The grid leaves out the second, which repeats the first."""
    shape: tuple[int, ...]
    """The number of frames, and then of points along each space axis."""
    duration: float
    library: Library = Derivatives(Polynomial(3), order=4)
    """The candidate terms to search."""
    order: int = 1
    resolution: tuple[int, ...] | None = None
    """The points along each space axis on which to solve, if not those of `shape`."""
    dataset: str | None = None
    """The loader in `slic_jax.datasets` of a published solution, if there is one."""

    @property
    def t(self) -> np.ndarray:
        return np.linspace(0, self.duration, self.shape[0])

    @property
    def grid(self) -> tuple[np.ndarray, ...]:
        return self._grid(self.shape[1:])

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that tell `discover_pde` what to search. They hold nothing of the answer."""
        return {"library": self.library, "names": self.names, "order": self.order}

    @property
    def coefficients(self) -> np.ndarray:
        """The truth, laid out like the coefficients of a model found with `options`."""
        return coefficient_matrix(self.equations, self._bind(self.library).names)

    def simulate(self) -> Float[np.ndarray, "time ..."]:
        """The noise-free solution, of shape (time, *space) or (time, *space, fields)."""
        from scipy.signal import resample

        grid = self._grid(self.resolution or self.shape[1:])
        start = np.reshape(self.start(*np.meshgrid(*grid, indexing="ij")), (-1, *map(len, grid)))
        start = np.concatenate([start, *[0 * start] * (self.order - 1)])
        basis = self._bind(Terms(*(term for equation in self.equations for term in equation)))
        steps: Any = np.array([x[1] - x[0] for x in grid])
        truth = coefficient_matrix(self.equations, basis.names)
        with precision_for() as precision:
            equations = Equations(truth, np.zeros(0), grid, steps, basis)
            operands = precision.cast((equations, start, self.t, {}, np.zeros(())))
            ring = everywhere(PERIODIC, len(self.names), len(grid))
            u = np.asarray(evolve(*operands, ring).states)
        for axis, points in enumerate(self.shape[1:] if self.resolution else (), start=2):
            u = np.asarray(resample(u, points, axis=axis))
        return u[0] if len(u) == 1 else np.moveaxis(u, 0, -1)

    def data(self) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, ...]]:
        """A clean (u, t, grid): the published solution if there is one, or else a simulation."""
        if self.dataset is None:
            return self.simulate(), self.t, self.grid
        from .. import datasets

        u, t, grid = getattr(datasets, self.dataset)()
        return np.stack([u.real, u.imag], axis=-1) if np.iscomplexobj(u) else u, t, grid

    def _grid(self, points: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        return tuple(np.linspace(*ends, n, endpoint=False) for ends, n in zip(self.box, points))

    def _bind(self, library: Library) -> Basis:
        return bind(library, scope_of(self.names, len(self.box), self.order))


def add_field_noise(
    key: PRNGKeyArray, u: Float[ArrayLike, "time ..."], level: ArrayLike, dimensions: int
) -> Array:
    """Add noise of `level` times each field's standard deviation. Space has `dimensions` axes."""
    u = jnp.asarray(u)
    sigma = level * jnp.std(u, axis=tuple(range(dimensions + 1)))
    return u + sigma * jax.random.normal(key, u.shape, u.dtype)


def soliton(x: np.ndarray, speed: float) -> np.ndarray:
    """The solitary wave of u_t = −6 u u_x − u_xxx that moves at `speed`, centred on zero."""
    return speed / 2 / np.cosh(np.sqrt(speed) / 2 * x) ** 2


def _spiral(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    radius = np.hypot(x, y)
    # Fading out before the edges makes the start periodic.
    wave = np.tanh(radius) * np.exp(1j * (np.arctan2(y, x) - radius) - (radius / 8.5) ** 12)
    return [np.real(wave), np.imag(wave)]


def ripples(seed: int, highest: int, *angles: np.ndarray) -> np.ndarray:
    """A smooth random field of unit variance, with period 2π in each of `angles`."""
    random = np.random.default_rng(seed)
    waves = random.integers(-highest, highest + 1, (12, len(angles)))
    phases = np.stack(angles, axis=-1) @ waves.T + random.uniform(0, 2 * np.pi, len(waves))
    total = np.sum(np.cos(phases), axis=-1)
    return (total - np.mean(total)) / np.std(total)


_CIRCLE = (0.0, 2 * np.pi)

burgers = PDESystem(
    names=("u",),
    equations=({"(u**2)_x": -0.5, "u_xx": 0.1},),
    start=lambda x: np.exp(-((x + 2) ** 2)),
    box=((-8, 8),),
    shape=(101, 256),
    duration=10,
    dataset="burgers",
)
kdv = PDESystem(
    names=("u",),
    equations=({"(u**2)_x": -3, "u_xxx": -1},),
    start=lambda x: sum(
        soliton(x + 20 + lap, 1) + soliton(x - 5 + lap, 0.5) for lap in (-60, 0, 60)
    ),
    box=((-30, 30),),
    shape=(201, 512),
    duration=20,
    dataset="kdv",
)
kuramoto_sivashinsky = PDESystem(
    names=("u",),
    equations=({"(u**2)_x": -0.5, "u_xx": -1, "u_xxxx": -1},),
    start=lambda x: np.cos(x / 16) * (1 + np.sin(x / 16)),
    box=((np.pi / 8, 32 * np.pi + np.pi / 8),),
    shape=(301, 256),
    duration=150,
    dataset="kuramoto_sivashinsky",
)
nonlinear_schrodinger = PDESystem(
    names=("u", "v"),
    equations=({"v_xx": -0.5, "u**2*v": -1, "v**3": -1}, {"u_xx": 0.5, "u**3": 1, "u*v**2": 1}),
    start=lambda x: [2 / np.cosh(x), 0 * x],
    box=((-5, 5),),
    shape=(501, 512),
    duration=np.pi,
    dataset="nonlinear_schrodinger",
)
sine_gordon = PDESystem(
    names=("u",),
    equations=({"u_xx": 1, "u_yy": 1, "sin(u)": -1},),
    start=lambda x, y: sum(
        2 * np.pi * np.exp(-8 * (x - 0.5) ** 2 - 8 * (y + lap) ** 2) for lap in (-2, 0, 2)
    ),
    box=((-np.pi, np.pi), (-1, 1)),
    shape=(205, 403, 129),
    duration=5,
    library=Derivatives(Polynomial(2), order=2) + Fourier(1),
    order=2,
    resolution=(128, 40),
)
reaction_diffusion = PDESystem(
    names=("u", "v"),
    equations=(
        {"u_xx": 0.1, "u_yy": 0.1, "u": 1, "u**3": -1, "u*v**2": -1, "u**2*v": 1, "v**3": 1},
        {"v_xx": 0.1, "v_yy": 0.1, "v": 1, "u**3": -1, "u*v**2": -1, "u**2*v": -1, "v**3": -1},
    ),
    start=_spiral,
    box=((-10, 10), (-10, 10)),
    shape=(101, 128, 128),
    duration=10,
    library=Derivatives(Polynomial(3), order=2),
)

allen_cahn = PDESystem(
    names=("u",),
    equations=({"u_xx": 0.01, "u": 1, "u**3": -1},),
    start=lambda x: 0.4 * ripples(0, 8, x),
    box=(_CIRCLE,),
    shape=(101, 256),
    duration=5,
)
fisher = PDESystem(
    names=("u",),
    equations=({"u_xx": 0.1, "u": 1, "u**2": -1},),
    start=lambda x: 0.6 * np.exp(-4 * (x + 4) ** 2) + 1.5 * np.exp(-2 * (x - 4) ** 2),
    box=((-10, 10),),
    shape=(121, 256),
    duration=6,
)
swift_hohenberg = PDESystem(
    names=("u",),
    equations=({"u": -0.5, "u_xx": -2, "u_xxxx": -1, "u**3": -1},),
    start=lambda x: 0.6 * ripples(1, 12, x / 8),
    box=((0, 16 * np.pi),),
    shape=(201, 256),
    duration=10,
)
modified_kdv = PDESystem(
    names=("u",),
    equations=({"(u**3)_x": -2, "u_xxx": -1},),
    start=lambda x: 0.6 * ripples(10, 5, x / 5),
    box=((0, 10 * np.pi),),
    shape=(201, 256),
    duration=8,
)
klein_gordon = PDESystem(
    names=("u",),
    equations=({"u_xx": 1, "u_t": -0.2, "u**3": -1},),
    start=lambda x: 1.5 * ripples(2, 4, x),
    box=(_CIRCLE,),
    shape=(201, 128),
    duration=10,
    order=2,
)
fitzhugh_nagumo = PDESystem(
    names=("u", "v"),
    equations=({"u_xx": 0.02, "u": 1, "u**3": -1, "v": -1}, {"v_xx": 0.05, "u": 0.5, "v": -0.2}),
    start=lambda x: [0.8 * ripples(3, 5, x), 0.4 * ripples(4, 5, x)],
    box=(_CIRCLE,),
    shape=(201, 192),
    duration=15,
)
porous_medium = PDESystem(
    names=("u",),
    equations=({"(u**2)_xx": 0.03, "(u**2)_xy": -0.02, "(u**2)_yy": 0.05},),
    start=lambda x, y: np.exp(0.4 * ripples(5, 3, x, y)),
    box=(_CIRCLE, _CIRCLE),
    shape=(51, 64, 64),
    duration=2,
    library=Derivatives(Polynomial(3), order=2),
)
vector_burgers = PDESystem(
    names=("u", "v"),
    equations=(
        {"u*u_x": -1, "v*u_y": -1, "u_xx": 0.1, "u_yy": 0.1},
        {"u*v_x": -1, "v*v_y": -1, "v_xx": 0.1, "v_yy": 0.1},
    ),
    start=lambda x, y: [0.5 * ripples(6, 2, x, y), 0.5 * ripples(7, 2, x, y)],
    box=(_CIRCLE, _CIRCLE),
    shape=(51, 64, 64),
    duration=2,
    library=Polynomial(1) * Derivatives(Polynomial(1), order=1)
    + Derivatives(Polynomial(1), order=2),
)
advection_diffusion = PDESystem(
    names=("u",),
    equations=({"u_x": -1, "u_z": 0.5, "u_xx": 0.1, "u_yy": 0.2, "u_zz": 0.05},),
    start=lambda x, y, z: ripples(8, 3, x, y, z),
    box=(_CIRCLE, _CIRCLE, _CIRCLE),
    shape=(32, 32, 30, 24),
    duration=1.5,
    library=Derivatives(Polynomial(2), order=2),
)

PDES = {
    "Burgers": burgers,
    "KdV": kdv,
    "Kuramoto–Sivashinsky": kuramoto_sivashinsky,
    "Nonlinear Schrödinger": nonlinear_schrodinger,
    "Sine-Gordon": sine_gordon,
}
