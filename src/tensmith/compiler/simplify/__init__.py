"""Simplification that knows no device."""
