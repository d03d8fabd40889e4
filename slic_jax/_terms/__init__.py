"""Candidate terms: how they are written, combined into libraries and evaluated."""
