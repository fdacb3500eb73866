"""Fitting one model in many segments, for the `segments` and `experiment` operations."""
