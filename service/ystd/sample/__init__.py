"""Sample construction: column selection, row filters, outcomes and weights."""
