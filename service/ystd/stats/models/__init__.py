"""Likelihood models, with their links, outcome families and predictors."""
