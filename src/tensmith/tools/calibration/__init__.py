"""Chooses each layer's precision, by what the compiled model does on sample inputs."""
