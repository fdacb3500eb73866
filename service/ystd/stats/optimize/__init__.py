"""Likelihood maximization and detection of separation."""
