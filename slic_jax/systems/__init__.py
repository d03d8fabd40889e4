"""Benchmark systems with known equations, and studies of how well they are found.

The paper's ODEs and PDEs are in `ODES` and `PDES`, and simulated aggregation experiments in
`KERNELS`. More PDEs are in `systems.pdes`.
"""

from . import pdes
from .kernels import KERNELS, AggregationSystem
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
    "KERNELS",
    "ODES",
    "AggregationSystem",
    "PDES",
    "NoiseStudy",
    "ODESystem",
    "PDESystem",
    "add_field_noise",
    "add_noise",
    "brusselator",
    "lorenz",
    "lotka_volterra",
    "noise_study",
    "pdes",
    "pendulum",
    "rossler",
    "van_der_pol",
]
