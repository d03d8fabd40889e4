"""Aggregation: the Smoluchowski equation, and the discovery of its kernel."""

from .discover import discover_kernel, regress_kernel
from .model import KernelModel
from .solver import smoluchowski

__all__ = ["KernelModel", "discover_kernel", "regress_kernel", "smoluchowski"]
