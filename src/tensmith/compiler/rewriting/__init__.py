"""Rewrites that several stages need."""
