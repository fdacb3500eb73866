"""Delimited text: dialect detection, quote validation and column parsing."""
