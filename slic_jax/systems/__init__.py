"""Benchmark systems with known equations."""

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
