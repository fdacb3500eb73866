"""Pydantic request and result models, from which the OpenAPI document and the CLI options are generated."""
