"""An ahead-of-time compiler and runtime for machine-learning models."""
