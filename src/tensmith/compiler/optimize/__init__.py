"""Passes on tensors: simplification, layouts and fusion into dispatches."""
