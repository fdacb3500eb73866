"""The HTTP interface: transport, admission control and observability. It contains no statistical code."""
