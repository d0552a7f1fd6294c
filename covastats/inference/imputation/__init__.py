"""Fits to several completed data sets, pooled by Rubin's rules."""
