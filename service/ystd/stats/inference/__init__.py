"""Model-independent standard errors, confidence intervals and p-values from estimates and scores."""
