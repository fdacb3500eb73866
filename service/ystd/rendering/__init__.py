"""Rendering of results as tables, CSV, text, charts and reports. It imports only `schemas`, `limits` and `errors`."""
