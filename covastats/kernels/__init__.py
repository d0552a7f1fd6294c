"""Compiled loops over plain arrays. Checks, labels and threads belong to their callers."""

# The sources must be hashed before Python reads any of them.
from covastats.kernels import sources as sources
