"""How many bits weights and activations have."""
