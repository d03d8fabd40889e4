"""Grow the default library: screen families of terms, and offer the best to the full fit.

Only concrete data can change its terms. So this package is NumPy, in which a new term compiles
nothing.
"""
