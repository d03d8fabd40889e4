"""Partial differential equations: from fields on a grid to rows, and back to fields."""

from .derivatives import Derivatives
from .discover import discover_pde
from .model import PDEModel

__all__ = ["Derivatives", "PDEModel", "discover_pde"]
