"""Aggregation: the Smoluchowski equation, and the discovery of its kernel."""
