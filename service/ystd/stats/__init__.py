"""Statistical routines that take arrays and return frozen dataclasses.

Arrays may have a leading axis of independent samples (see `batch`).
"""
