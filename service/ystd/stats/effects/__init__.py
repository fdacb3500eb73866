"""Effects derived from a fit: standardized coefficients, predicted probabilities and marginal effects."""
