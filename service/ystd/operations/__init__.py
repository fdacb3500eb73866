"""The operations that all interfaces share, one module each. An operation maps a request to a result."""
