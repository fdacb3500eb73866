"""Formula parsing, term expansion and design matrices."""
