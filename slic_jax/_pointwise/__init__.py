"""Targets that were measured, so that each sample is a row: maps, functions, known derivatives."""
