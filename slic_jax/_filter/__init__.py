"""Fit a flow or a map by its innovations: the errors of a Kalman filter's forecasts."""
