"""Vega-Lite charts. User text appears only in data values and titles, never in a field name or an expression."""
