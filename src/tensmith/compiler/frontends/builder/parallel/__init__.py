"""Sorts, scans and scatters in steps that each have work for very many threads, as GPUs need.

They do more work in all than the scalar code does, so each is only offered as an alternative to it.
"""
