"""How work and tensors are arranged: orders in memory, packing and splitting."""
