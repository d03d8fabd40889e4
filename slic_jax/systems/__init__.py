"""Benchmark systems with known equations, and studies of how well they are found.

The paper's ODEs and PDEs are in `ODES` and `PDES`. More PDEs are in `systems.pdes`, and simulated
aggregation experiments in `systems.kernels`.
"""

from . import kernels, pdes
from .odes import (
    ODES,
    ODESystem,
    add_noise,
    brusselator,
    lorenz,
    lotka_volterra,
    pendulum,
    rossler,
    van_der_pol,
)
from .pdes import PDES, PDESystem, add_field_noise
from .study import NoiseStudy, noise_study

__all__ = [
    "ODES",
    "PDES",
    "NoiseStudy",
    "ODESystem",
    "PDESystem",
    "add_field_noise",
    "add_noise",
    "brusselator",
    "kernels",
    "lorenz",
    "lotka_volterra",
    "noise_study",
    "pdes",
    "pendulum",
    "rossler",
    "van_der_pol",
]
