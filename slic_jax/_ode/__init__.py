"""Ordinary differential equations: from runs of measurements to a model."""
