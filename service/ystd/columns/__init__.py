"""Column types and type inference."""
