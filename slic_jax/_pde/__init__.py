"""Partial differential equations: from fields on a grid to rows, and back to fields."""
