"""Parsing and validation of summary statistics: published coefficient tables and two-arm studies."""
