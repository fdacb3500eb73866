"""Goodness-of-fit statistics, hypothesis tests and profile likelihoods of fitted models."""
