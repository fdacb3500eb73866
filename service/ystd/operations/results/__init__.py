"""Builders of the sections, tables and warnings of a result."""
