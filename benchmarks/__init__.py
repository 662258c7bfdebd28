"""Timings of each feature beside its peer."""
