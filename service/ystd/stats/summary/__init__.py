"""Effect sizes and meta-analytic pooling from summary statistics."""
