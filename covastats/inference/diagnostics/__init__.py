"""Checks of a fit that need no refit: score tests of what its formula lacks, and the influence of its rows."""
