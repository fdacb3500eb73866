"""Model specification and fitting, from request options and data rows."""
