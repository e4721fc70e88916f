"""MLIR's textual form: reading it, writing it, and the ops' custom syntax."""
